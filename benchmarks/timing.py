"""Timing workloads in turns, so that a machine's slow minutes fall on all of them alike."""

import shlex
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from ocuflow.inference.listing import find_files

GENERATED_PHOTOGRAPHS = 16

Workload = Callable[[], object]


def time_once(workload: Workload) -> float:
    start = time.perf_counter()
    workload()
    return time.perf_counter() - start


def time_in_turns(workloads: dict[str, Workload], rounds: int) -> dict[str, list[float]]:
    """Return each workload's seconds in every round."""
    times: dict[str, list[float]] = {name: [] for name in workloads}
    for _ in range(rounds):
        for name, workload in workloads.items():
            times[name].append(time_once(workload))
    return times


def print_seconds(title: str, times: dict[str, list[float]]) -> None:
    print(f"\n{title}, in seconds")
    for name, seconds in times.items():
        print(_median_and_range(name, seconds), flush=True)


def print_throughput(title: str, times: dict[str, list[float]], images: int) -> None:
    """Print images a second, and each workload's speed as a multiple of the first one's."""
    print(f"\n{title}, in images a second ({images:,} a round)")
    baseline = statistics.median(next(iter(times.values())))
    for name, seconds in times.items():
        rates = [images / value for value in seconds]
        speedup = baseline / statistics.median(seconds)
        print(f"{_median_and_range(name, rates)} {speedup:6.2f}x", flush=True)


def _median_and_range(name: str, values: list[float]) -> str:
    return f"  {name:42}{statistics.median(values):9.2f} ({min(values):.2f} to {max(values):.2f})"


def command(*arguments: object, cwd: Path | None = None) -> Workload:
    """Return a function that runs a command, and shows its output only if it fails."""
    words = list(map(str, arguments))

    def run() -> None:
        done = subprocess.run(words, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{shlex.join(words)} failed:\n{done.stdout}{done.stderr}")

    return run


def ocuflow(*arguments: object, cwd: Path | None = None) -> Workload:
    return command(sys.executable, "-m", "ocuflow", *arguments, cwd=cwd)


def link_photographs(source: Path | None, count: int, size: tuple[int, int], folder: Path) -> list[Path]:
    """Return `count` new links in `folder`, to the images in `source` or else to generated ones of `size`."""
    folder.mkdir(parents=True)
    if source is None:
        source = folder.with_suffix(".drawn")
        source.mkdir()
        for seed in range(GENERATED_PHOTOGRAPHS):
            draw_photograph(seed, size).save(source / f"{seed}.jpg", quality=85)
    photographs = find_files(source.resolve()).files
    links = []
    for index in range(count):
        eye = "right" if index % 2 else "left"
        link = folder / f"{index // 2}_{eye}.jpg"
        link.symlink_to(photographs[index % len(photographs)])
        links.append(link)
    return links


def draw_photograph(seed: int, size: tuple[int, int]) -> Image.Image:
    from ocuflow.data.sample import draw_eye

    width, height = size
    pixels, _ = draw_eye(np.random.default_rng(seed), "left", [])
    eye = Image.fromarray(pixels).resize((height, height), Image.Resampling.BICUBIC)
    photograph = Image.new("RGB", size)
    photograph.paste(eye, ((width - height) // 2, 0))
    return photograph

"""Timing contenders in turns, so that a machine's slow minutes fall on all of them alike."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from ocuflow.inference.files import list_images

Work = Callable[[], object]


def seconds(work: Work) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def take_turns(contenders: dict[str, Work], rounds: int) -> dict[str, list[float]]:
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, work in contenders.items():
            times[name].append(seconds(work))
    return times


def show(title: str, times: dict[str, list[float]], images: int | None = None) -> None:
    """Medians and ranges. With `images`, as images a second, and as a multiple of the first contender."""
    print(f"\n{title}" + (f", in images a second ({images:,} a round)" if images else ", in seconds"))
    first = statistics.median(next(iter(times.values())))
    for name, found in times.items():
        values = [images / value for value in found] if images else found
        ratio = f"{first / statistics.median(found):6.2f}x" if images else ""
        print(
            f"  {name:42}{statistics.median(values):9.2f} ({min(values):.2f} to {max(values):.2f}) {ratio}", flush=True
        )


def command(*words: object, cwd: Path | None = None) -> Work:
    return lambda: subprocess.run(list(map(str, words)), cwd=cwd, check=True, capture_output=True)


def ocuflow(*words: object, cwd: Path | None = None) -> Work:
    return command(sys.executable, "-m", "ocuflow", *words, cwd=cwd)


def photographs(source: Path | None, count: int, size: tuple[int, int], folder: Path) -> list[Path]:
    """`count` links to the images in `source`, or else to generated ones of `size`."""
    folder.mkdir(parents=True)
    if source is None:
        (source := folder.with_suffix(".drawn")).mkdir()
        for seed in range(16):
            _draw(seed, size).save(source / f"{seed}.jpg", quality=85)
    names, paths = list_images(source), [folder / f"{i // 2}_{('left', 'right')[i % 2]}.jpg" for i in range(count)]
    for place, path in enumerate(paths):
        path.symlink_to(source.resolve() / names[place % len(names)])
    return paths


def _draw(seed: int, size: tuple[int, int]) -> Image.Image:
    from ocuflow.data.sample import draw_eye

    eye, picture = Image.fromarray(draw_eye(np.random.default_rng(seed), "left", [])[0]), Image.new("RGB", size)
    picture.paste(eye.resize((size[1], size[1]), Image.Resampling.BICUBIC), ((size[0] - size[1]) // 2, 0))
    return picture

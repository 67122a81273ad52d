"""Validating and preprocessing as a dataset grows: python benchmarks/intake.py IMAGES [IMAGES ...]

For each size, on generated photographs: the first time, and again after 1% more. Imports are not timed.
"""

import argparse
import contextlib
import io
import multiprocessing
import resource
import tempfile
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np
from timing import seconds, show

from ocuflow.data.sample import draw_eye
from ocuflow.pipeline.stages import preprocess, validate
from ocuflow.pipeline.workspace import Workspace

PARAMS = "datasets: {eyes: {format: table, path: data, modality: fundus, preprocess: {size: 128}}}"


def draw(job: tuple[Path, int]) -> None:
    folder, number = job
    cv2.imwrite(str(folder / f"{number}.jpg"), draw_eye(np.random.default_rng(number), "left", [])[0][..., ::-1])


def fill(folder: Path, drawn: Path, count: int) -> None:
    for number in range(count):
        if not (path := folder / f"{number}.jpg").exists():
            path.hardlink_to(drawn / path.name)
    rows = (f"{number},{number // 2},{('normal', 'sick')[number % 2]}\n" for number in range(count))
    (folder / "labels.csv").write_text("image,patient,label\n" + "".join(rows))


def take_in(root: Path) -> None:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        validate.run(Workspace(root), "eyes")
        preprocess.run(Workspace(root), "eyes")


def first_and_again(drawn: Path, count: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        (data := Path(folder) / "data").mkdir()
        (data.parent / "params.yaml").write_text(PARAMS)
        times = {}
        for name, images in (f"{count:,} images", count), (f"{count:,}, again with 1% more", count + count // 100):
            fill(data, drawn, images)
            times[name] = seconds(lambda: take_in(data.parent))
    return times


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="+", type=int)
    parser.add_argument("--rounds", type=int, default=3)
    options, times = parser.parse_args(), defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        with multiprocessing.get_context("spawn").Pool() as pool:
            pool.map(draw, [(Path(folder), number) for number in range(max(options.images) * 101 // 100)], 50)
        first_and_again(Path(folder), 200)  # what happens once in a process would flatter the larger size
        for count in options.images * options.rounds:
            for name, taken in first_and_again(Path(folder), count).items():
                times[name].append(taken)
    show("Validating and preprocessing", times)
    print(f"  Peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB")

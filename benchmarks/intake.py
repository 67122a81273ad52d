"""Validating and preprocessing as a dataset grows: python benchmarks/intake.py IMAGES [IMAGES ...]

For each size, on generated photographs: the first time, and again after 1% more. Imports are not timed.
"""

import contextlib
import io
import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from ocuflow.data.sample import draw_eye
from ocuflow.steps import preprocess, validate
from ocuflow.workspace import Workspace

PARAMS = "datasets: {eyes: {format: table, path: data, modality: fundus, preprocess: {size: 128}}}"


def draw(job: tuple[Path, int]) -> None:
    folder, number = job
    cv2.imwrite(str(folder / f"{number}.jpg"), draw_eye(np.random.default_rng(number), "left", [])[0][..., ::-1])


def grow(folder: Path, start: int, stop: int) -> None:
    with multiprocessing.get_context("spawn").Pool() as pool:
        pool.map(draw, [(folder, number) for number in range(start, stop)], chunksize=50)
    rows = (f"{number},{number // 2},{('normal', 'sick')[number % 2]}\n" for number in range(stop))
    (folder / "labels.csv").write_text("image,patient,label\n" + "".join(rows))


def timed(root: Path) -> float:
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        validate.run(Workspace(root), "eyes")
        preprocess.run(Workspace(root), "eyes")
    return time.perf_counter() - start


if __name__ == "__main__":
    for count in map(int, sys.argv[1:]):
        with tempfile.TemporaryDirectory() as folder:
            (data := Path(folder) / "data").mkdir()
            (data.parent / "params.yaml").write_text(PARAMS)
            grow(data, 0, count)
            first = timed(data.parent)
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
            grow(data, count, count + count // 100)
            again = timed(data.parent)
        print(f"{count:,} images: {first:.1f} s, peak {peak:.2f} GB; with 1% more {again:.1f} s ({again / first:.0%})")

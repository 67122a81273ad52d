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
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from timing import print_seconds, time_once

from ocuflow.data.sample import draw_eye
from ocuflow.pipeline.stages import preprocess, validate
from ocuflow.pipeline.workspace import Workspace

PARAMS = "datasets: {eyes: {format: table, path: data, modality: fundus, preprocess: {size: 128}}}"
WARM_UP_IMAGES = 200


def draw(folder: Path, number: int) -> None:
    pixels, _ = draw_eye(np.random.default_rng(number), "left", [])
    cv2.imwrite(str(folder / f"{number}.jpg"), pixels[..., ::-1])


def fill_dataset(folder: Path, drawn: Path, count: int) -> None:
    """Bring the dataset in `folder` up to `count` labelled images, linked from `drawn`."""
    lines = ["image,patient,label\n"]
    for number in range(count):
        path = folder / f"{number}.jpg"
        if not path.exists():
            path.hardlink_to(drawn / path.name)
        label = "sick" if number % 2 else "normal"
        lines.append(f"{number},{number // 2},{label}\n")
    (folder / "labels.csv").write_text("".join(lines))


def ingest(root: Path) -> None:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        validate.run(Workspace(root), "eyes")
        preprocess.run(Workspace(root), "eyes")


def time_first_and_again(drawn: Path, count: int) -> dict[str, float]:
    """Return the seconds to ingest `count` images, and then to do so again with 1% more."""
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        (root / "data").mkdir()
        (root / "params.yaml").write_text(PARAMS)
        fill_dataset(root / "data", drawn, count)
        first = time_once(lambda: ingest(root))
        fill_dataset(root / "data", drawn, count + count // 100)
        again = time_once(lambda: ingest(root))
    return {f"{count:,} images": first, f"{count:,}, again with 1% more": again}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="+", type=int)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    times = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        drawn = Path(folder)
        needed = max(WARM_UP_IMAGES, *options.images) * 101 // 100
        with multiprocessing.get_context("spawn").Pool() as pool:
            pool.map(partial(draw, drawn), range(needed), chunksize=50)
        # What happens only once in a process would flatter the larger size.
        time_first_and_again(drawn, WARM_UP_IMAGES)
        for _ in range(options.rounds):
            for count in options.images:
                for name, seconds in time_first_and_again(drawn, count).items():
                    times[name].append(seconds)
    print_seconds("Validating and preprocessing", times)
    print(f"  Peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB")


if __name__ == "__main__":
    main()

"""Heatmap methods by their scores: python benchmarks/heatmaps.py WORKSPACE MODEL [--idrid FOLDER] [--methods ...]

Scores are on validation images, since the default is chosen by them. With IDRiD's photographs and their YOLO boxes,
also how often the peak for diabetes lies near an exudate or a haemorrhage.
"""

import argparse
import contextlib
import time
from pathlib import Path

import numpy as np

from ocuflow import load
from ocuflow.data.store import open_store
from ocuflow.data.task import TaskData
from ocuflow.explain.explained_images import ExplainedImages
from ocuflow.explain.explainer import Explainer
from ocuflow.explain.heatmaps import peak_and_boxes
from ocuflow.explain.scores import score_heatmaps
from ocuflow.pipeline.image_sets import split_images
from ocuflow.pipeline.scoring import predict_images
from ocuflow.pipeline.workspace import Workspace

MAX_DISTANCE = 100  # in pixels, from a peak to a lesion's box
LESION_CLASSES = (1, 2)  # of IDRiD's boxes; 0 is the optic disc


def peaks_near_lesions(explainer: Explainer, folder: Path) -> list[bool]:
    """Return, for each photograph with a lesion, whether the peak for diabetes is near one."""
    model = explainer.model
    diabetes = model.card.spec.findings.index("diabetes")
    hits = []
    for path in sorted(folder.glob("*.jpg")):
        rows = np.loadtxt(path.with_suffix(".txt"), ndmin=2)
        lesions = rows[np.isin(rows[:, 0], LESION_CLASSES)]
        if not len(lesions):
            continue
        framed = model.frame(path)
        centres = lesions[:, 1:3] * framed.size
        sizes = lesions[:, 3:5] * framed.size
        peak, _ = peak_and_boxes(explainer(model.network_input(framed))[diabetes], framed)
        if peak is None:
            hits.append(False)
            continue
        gaps = (np.abs(centres - peak) - sizes / 2).clip(min=0)
        hits.append(np.linalg.norm(gaps, axis=1).min() <= MAX_DISTANCE)
    return hits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("model")
    parser.add_argument("--idrid", type=Path)
    parser.add_argument("--methods", nargs="+", default=["grad-cam", "hirescam", "grad-cam++", "score-cam"])
    options = parser.parse_args()
    with contextlib.chdir(options.workspace):
        workspace = Workspace.here()
        model = load(options.model)
    data = TaskData.read(workspace.task(model.card.task))
    predictions = predict_images(model, split_images(workspace, data, "val"), workspace.cache)
    images = open_store(workspace.images(data.info.dataset), data.info.store, data.split("val").digest)
    for method in options.methods:
        start = time.perf_counter()
        explainer = Explainer(model, method)
        scores = score_heatmaps(ExplainedImages(explainer, images, predictions), {})
        results = [f"{name} {value:.3f}" for name, value in scores.metrics.items() if "/" not in name]
        if options.idrid:
            hits = peaks_near_lesions(explainer, options.idrid)
            results.append(f"IDRiD {sum(hits)} of {len(hits)}")
        print(f"{method:12}{', '.join(results)} ({time.perf_counter() - start:.0f} s)", flush=True)


if __name__ == "__main__":
    main()

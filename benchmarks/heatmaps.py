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
from ocuflow.pipeline.scoring import predict_images, split_images
from ocuflow.pipeline.workspace import Workspace

NEAR = 100  # pixels
LESIONS = (1, 2)  # of the boxes' classes; 0 is the optic disc


def near_lesions(explainer: Explainer, folder: Path) -> str:
    model, hits = explainer.model, []
    for path in sorted(folder.glob("*.jpg")):
        boxes, framed = np.loadtxt(path.with_suffix(".txt"), ndmin=2), model.frame(path)
        if len(boxes := boxes[np.isin(boxes[:, 0], LESIONS), 1:] * np.tile(framed.size, 2)):
            heat = explainer(model.network_input(framed))[model.card.spec.findings.index("diabetes")]
            gaps = (np.abs(boxes[:, :2] - (peak_and_boxes(heat, framed)[0] or np.inf)) - boxes[:, 2:] / 2).clip(min=0)
            hits.append(np.hypot(*gaps.T).min() <= NEAR)
    return f"{sum(hits)} of {len(hits)}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("model")
    parser.add_argument("--idrid", type=lambda text: Path(text).resolve())
    parser.add_argument("--methods", nargs="+", default=["grad-cam", "hirescam", "grad-cam++", "score-cam"])
    options = parser.parse_args()
    with contextlib.chdir(options.workspace):
        workspace, model = Workspace.here(), load(options.model)
    data = TaskData.read(workspace.task(model.card.task))
    val = data.split("val")
    predictions = predict_images(model, split_images(workspace, data, "val"), workspace.cache)
    images = open_store(workspace.images(data.info.dataset), data.info.store, val.digest)
    for method in options.methods:
        start, explainer = time.perf_counter(), Explainer(model, method)
        figures = score_heatmaps(ExplainedImages(explainer, images, predictions), {}).figures
        shown = [f"{name} {value:.3f}" for name, value in figures.items() if "/" not in name]
        shown += [f"IDRiD {near_lesions(explainer, options.idrid)}"] if options.idrid else []
        print(f"{method:12}{', '.join(shown)} ({time.perf_counter() - start:.0f} s)", flush=True)

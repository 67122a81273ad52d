"""Heatmap methods by their scores.

python benchmarks/heatmaps.py WORKSPACE MODEL [--idrid FOLDER BOXES.csv] [--methods ...]

Scores are on validation images, since the default is chosen by them. With IDRiD's photographs and a table of boxes,
also how often the peak for diabetes lies near an exudate or a haemorrhage.
"""

import argparse
import contextlib
import time
from pathlib import Path

import numpy as np
import pandas as pd

from ocuflow import load
from ocuflow.data.task import TaskData
from ocuflow.explain.explained_images import ExplainedImages
from ocuflow.explain.explainer import Explainer
from ocuflow.explain.heatmaps import peak_and_boxes
from ocuflow.explain.scores import score_heatmaps
from ocuflow.features.graphs import with_feature_cache
from ocuflow.pipeline.image_sets import split_images
from ocuflow.pipeline.scoring import predict_images
from ocuflow.pipeline.workspace import Workspace

MAX_DISTANCE = 25  # in pixels, from a peak to a lesion's box, in photographs 1072 px wide


def peaks_near_lesions(explainer: Explainer, folder: Path, boxes: pd.DataFrame) -> list[bool]:
    """Return, for each photograph with a lesion's box, whether the peak for diabetes is near one."""
    model = explainer.model
    diabetes = model.card.spec.findings.index("diabetes")
    paths = {path.stem: path for path in folder.rglob("*.jpg")}
    hits = []
    for image, lesions in boxes[boxes.finding != "disc"].groupby("image"):
        framed = model.frame(paths[image])
        peak, _ = peak_and_boxes(explainer(model.network_input(framed))[diabetes], framed)
        if peak is None:
            hits.append(False)
            continue
        nearest = np.clip(peak, lesions[["left", "top"]].to_numpy(), lesions[["right", "bottom"]].to_numpy())
        hits.append(np.linalg.norm(nearest - peak, axis=1).min() <= MAX_DISTANCE)
    return hits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("model")
    parser.add_argument("--idrid", type=Path, nargs=2)
    parser.add_argument("--methods", nargs="+", default=["grad-cam", "hirescam", "grad-cam++", "score-cam"])
    options = parser.parse_args()
    with contextlib.chdir(options.workspace):
        workspace = Workspace.here()
        model = load(options.model)
    data = TaskData.read(workspace.task(model.card.task))
    model = with_feature_cache(model, workspace.cache, save=False)
    predictions = predict_images(model, split_images(workspace, data, "val"), workspace.cache)
    images = data.open_images(workspace.image_stores, data.split("val"))
    for method in options.methods:
        start = time.perf_counter()
        explainer = Explainer(model, method)
        scores = score_heatmaps(ExplainedImages(explainer, images, predictions), {})
        results = [f"{name} {value:.3f}" for name, value in scores.metrics.items() if "/" not in name]
        if options.idrid:
            folder, boxes = options.idrid
            hits = peaks_near_lesions(explainer, folder, pd.read_csv(boxes))
            results.append(f"IDRiD {sum(hits)} of {len(hits)}")
        print(f"{method:12}{', '.join(results)} ({time.perf_counter() - start:.0f} s)", flush=True)


if __name__ == "__main__":
    main()

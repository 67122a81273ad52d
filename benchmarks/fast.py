"""The `fast` recipe beside a linear probe of DINOv2-small: python benchmarks/fast.py WORKSPACE RUN

RUN is a foundation run, and its task is multi-label and labelled. Both are timed from the original files to validation
predictions, then scored on the test split.
"""

import sys
import time
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from stock import StockDataset, create_loader

from ocuflow.core.parallel import parallel_map
from ocuflow.data.task import TaskData
from ocuflow.evaluation.calibration import calibrate, fit_calibration
from ocuflow.evaluation.metrics import estimate
from ocuflow.evaluation.predictions import Predictions
from ocuflow.models.pretrained import create_pretrained, weights_file
from ocuflow.pipeline.fitting import train_run
from ocuflow.pipeline.image_sets import split_images
from ocuflow.pipeline.jobs import create_job
from ocuflow.pipeline.scoring import predict_images
from ocuflow.pipeline.workspace import Workspace
from ocuflow.studies.trained_model import TrainedModel

PROBE_SIZE = 224
CHECKPOINT_NAME = "benchmark-fast"


@torch.no_grad()
def probe_features(vit: torch.nn.Module, paths: list[Path]) -> np.ndarray:
    """Return each image's class token, joined to the mean of its patch tokens."""
    features = []
    for images, _ in create_loader(StockDataset(paths, PROBE_SIZE)):
        tokens = vit.forward_features(images)
        features.append(torch.cat([tokens[:, 0], tokens[:, 1:].mean(dim=1)], dim=1))
    return torch.cat(features).numpy()


def linear_probe(root: Path, data: TaskData) -> tuple[float, Predictions]:
    """Return the seconds and test predictions of a logistic regression per finding, on all twelve blocks."""
    start = time.perf_counter()
    weights = weights_file("facebook/dinov2-small")
    vit = create_pretrained("foundation", 1, PROBE_SIZE, {"blocks": 12, "windows": 1}, weights).frozen.vit.eval()

    def features(split: str) -> np.ndarray:
        return probe_features(vit, [root / image for image in data.split(split).image])

    train_features = features("train")
    classifiers = []
    for y_true in data.targets("train").T:
        classifier = make_pipeline(StandardScaler(), LogisticRegression(C=0.01))
        classifiers.append(classifier.fit(train_features, y_true))

    def logits(split: str) -> np.ndarray:
        x = features(split)
        return np.column_stack([classifier.decision_function(x) for classifier in classifiers])

    spec = data.info.spec
    calibration = calibrate(spec, logits("val"), data.targets("val"))
    seconds = time.perf_counter() - start
    return seconds, Predictions.from_logits(spec, calibration, data.split("test"), data.targets("test"), logits("test"))


def fast_recipe(root: Path, workspace: Workspace, data: TaskData, run: str) -> tuple[float, Predictions]:
    """Return the seconds and test predictions of `run` with the `fast` recipe."""
    start = time.perf_counter()
    # The pipeline has stored these already, but the probe has to read them, and so must this.
    paths = [root / image for image in data.images.query("split != 'test'").image]
    for _ in parallel_map(data.info.preprocessing, paths):
        pass
    fast_run = workspace.config.runs[run].model_copy(update={"recipe": "fast"})
    config = workspace.config.model_copy(update={"runs": {run: fast_run}})
    job = create_job(workspace, data, config, run)
    network = train_run(job, CHECKPOINT_NAME).network
    seconds = time.perf_counter() - start
    job.checkpoint_path(CHECKPOINT_NAME).unlink()

    model = TrainedModel(job, network, run)
    val = predict_images(model, split_images(workspace, data, "val"), cache=None)
    test = predict_images(model, split_images(workspace, data, "test"), cache=None)
    return seconds, test.with_calibration(fit_calibration(val))


def print_result(name: str, metric: str, seconds: float, test: Predictions) -> None:
    print(f"{name}: {seconds:.0f} s, test {metric} {estimate(test)[metric]:.3f}", flush=True)


def main() -> None:
    workspace = Workspace(Path(sys.argv[1]).resolve())
    run = sys.argv[2]
    data = TaskData.read(workspace.task(workspace.config.runs[run].task))
    root = workspace.root / workspace.config.datasets[data.info.dataset].path
    print_result("probe", data.info.metric, *linear_probe(root, data))
    print_result("fast", data.info.metric, *fast_recipe(root, workspace, data, run))


if __name__ == "__main__":
    main()

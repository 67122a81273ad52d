"""The `fast` recipe beside a linear probe of DINOv2-small: python benchmarks/fast.py WORKSPACE RUN

RUN is a foundation run, and its task must have been labelled. Both are timed from the original files to validation
answers, then scored on the test split.
"""

import sys
import time
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from stock import Pictures, loader

from ocuflow.core.parallel import parallel_map
from ocuflow.data.task import TaskData
from ocuflow.evaluation.calibration import calibrate, fit_calibration
from ocuflow.evaluation.metrics import estimate
from ocuflow.evaluation.predictions import Predictions
from ocuflow.models.pretrained import create_pretrained, weights_file
from ocuflow.pipeline.jobs import create_job
from ocuflow.pipeline.scoring import predict_images, split_images
from ocuflow.pipeline.workspace import Workspace
from ocuflow.studies.trained_model import TrainedModel


def probe(root: Path, data: TaskData) -> tuple[float, Predictions]:
    """The class token and the patches' mean of all twelve blocks at 224 px, and a logistic regression per finding."""
    start = time.perf_counter()
    vit = create_pretrained("foundation", 1, 224, {"blocks": 12}, weights_file("facebook/dinov2-small")).frozen.vit

    @torch.no_grad()
    def features(split: str) -> np.ndarray:
        batches = loader(Pictures([root / image for image in data.split(split).image], 224))
        tokens = (vit.eval().forward_features(images) for images, _ in batches)
        return torch.cat([torch.cat([x[:, 0], x[:, 1:].mean(dim=1)], dim=1) for x in tokens]).numpy()

    def logits(x: np.ndarray) -> np.ndarray:
        return np.column_stack([model.decision_function(x) for model in models])

    train = features("train")
    models = [
        make_pipeline(StandardScaler(), LogisticRegression(C=0.01)).fit(train, y) for y in data.targets("train").T
    ]
    calibration = calibrate(data.info.spec, logits(features("val")), data.targets("val"))
    seconds = time.perf_counter() - start
    test_logits = logits(features("test"))
    return seconds, Predictions.from_logits(
        data.info.spec, calibration, data.split("test"), data.targets("test"), test_logits
    )


def fast(root: Path, workspace: Workspace, data: TaskData, run: str) -> tuple[float, Predictions]:
    start, config = time.perf_counter(), workspace.config
    # The pipeline has stored them already, but the probe has to read them, and so must this.
    sum(
        1 for _ in parallel_map(data.info.preprocessing, (root / i for i in data.images.query("split != 'test'").image))
    )
    config = config.model_copy(update={"runs": {run: config.runs[run].model_copy(update={"recipe": "fast"})}})
    job = create_job(workspace, data, config, run)
    network, _ = job.train(name := "benchmark-fast")
    seconds = time.perf_counter() - start
    (workspace.cache / "checkpoints" / f"{name}.pt").unlink()
    model = TrainedModel(job, network, run)
    val = predict_images(model, split_images(workspace, data, "val"), cache=None)
    test = predict_images(model, split_images(workspace, data, "test"), cache=None)
    return seconds, test.with_calibration(fit_calibration(val))


if __name__ == "__main__":
    workspace, run = Workspace(Path(sys.argv[1]).resolve()), sys.argv[2]
    data = TaskData.read(workspace.task(workspace.config.runs[run].task))
    root = workspace.root / workspace.config.datasets[data.info.dataset].path
    for name, work in ("probe", lambda: probe(root, data)), ("fast", lambda: fast(root, workspace, data, run)):
        seconds, predictions = work()
        print(
            f"{name}: {seconds:.0f} s, test {data.info.metric} {estimate(predictions)[data.info.metric]:.3f}",
            flush=True,
        )

"""How much a leaky protocol inflates the ODIR paper's Table 4. In a workspace with the task `odir`:

    python benchmarks/leakage.py [KEY=VALUE ...]     (keys of a run, as `ocuflow study --set` takes them)

Diseased eyes are augmented until they are as many as the normal ones, and only then are images split, 73/17/10.
Copies of one photograph land on both sides. Never report a model this way; the pipeline cannot.
"""

import contextlib
import io
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from ocuflow.evaluation.calibration import calibrate
from ocuflow.evaluation.metrics import estimate
from ocuflow.evaluation.predictions import Predictions
from ocuflow.pipeline.config import read_yaml
from ocuflow.pipeline.jobs import Job
from ocuflow.pipeline.workspace import Workspace
from ocuflow.studies.cells import plan
from ocuflow.studies.settings import SHIPPED, Study
from ocuflow.training.augmentation import Augmentation
from ocuflow.training.batches import ImageDataset
from ocuflow.training.checkpoint import Checkpoint
from ocuflow.training.hardware import choose_hardware
from ocuflow.training.loop import fit
from ocuflow.training.trainer import predict_logits

METRICS = ["auc", "balanced_accuracy"]


def leaky(job: Job) -> dict[str, float]:
    spec, recipe, rng = job.data.info.spec, job.recipe, np.random.default_rng(job.recipe.seed)
    splits = [job.examples(split) for split in ("train", "val", "test")]
    pixels = [examples.pixels(row) for examples in splits for row in range(len(examples))]
    targets = np.concatenate([examples.targets for examples in splits])
    diseased, augment = np.flatnonzero(targets), Augmentation(recipe.augment)
    copied = np.resize(diseased, len(targets) - 2 * len(diseased))
    pixels += [augment(pixels[row], (recipe.seed, number)) for number, row in enumerate(copied)]
    targets = np.concatenate([targets, targets[copied]])
    parts = np.split(rng.permutation(len(targets)), [int(share * len(targets)) for share in (0.73, 0.9)])
    train, val, test = (ImageDataset([pixels[row] for row in part], targets[part], job.size) for part in parts)

    def predictions(examples: ImageDataset, logits: np.ndarray, val_logits: np.ndarray) -> dict[str, float]:
        calibration = calibrate(spec, val_logits, val.targets)
        images = pd.DataFrame({"group": np.arange(len(logits))})
        return estimate(Predictions.from_logits(spec, calibration, images, examples.targets, logits), METRICS)

    epochs = max(1, round(recipe.epochs * len(splits[0]) / len(train)))  # as many steps as the honest run
    network, recipe = job.network(), recipe.model_copy(update={"balance": False, "augment": {}, "epochs": epochs})
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        checkpoint = Checkpoint(Path(folder) / "checkpoint.pt", "")
        fit(network, spec, train, val, recipe, lambda logits: predictions(val, logits, logits)["auc"], checkpoint)
    return predictions(
        test, *(predict_logits(network, part, choose_hardware(precision="fp32")) for part in (test, val))
    )


if __name__ == "__main__":
    overrides = {key: read_yaml(value) for key, _, value in (pair.partition("=") for pair in sys.argv[1:])}
    cells = plan(Workspace.here(), Study(**read_yaml(SHIPPED / "odir-table4.yaml")), "odir", overrides)
    figures = pd.DataFrame({"row": cell.row, **leaky(cell.job)} for cell in cells)
    print(figures.groupby("row")[METRICS].agg(["mean", "std"]).round(3))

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
SPLIT_POINTS = (0.73, 0.9)


def augment_then_split(job: Job) -> list[ImageDataset]:
    """Return training, validation and test sets, drawn by image after the diseased eyes have been multiplied."""
    pixels = []
    targets_by_split = []
    for split in "train", "val", "test":
        dataset = job.examples(split)
        pixels += [dataset.pixels(row) for row in range(len(dataset))]
        targets_by_split.append(dataset.targets)
    targets = np.concatenate(targets_by_split)

    seed = job.recipe.seed
    augment = Augmentation(job.recipe.augment)
    diseased = np.flatnonzero(targets)
    copied = np.resize(diseased, len(targets) - 2 * len(diseased))
    pixels += [augment(pixels[row], (seed, number)) for number, row in enumerate(copied)]
    targets = np.concatenate([targets, targets[copied]])

    shuffled = np.random.default_rng(seed).permutation(len(targets))
    datasets = []
    for rows in np.split(shuffled, [int(share * len(targets)) for share in SPLIT_POINTS]):
        datasets.append(ImageDataset([pixels[row] for row in rows], targets[rows], job.size))
    return datasets


def leaky_metrics(job: Job) -> dict[str, float]:
    """Return the test metrics of `job` under the leaky protocol."""
    spec = job.data.info.spec
    train, val, test = augment_then_split(job)

    def metrics(dataset: ImageDataset, logits: np.ndarray, val_logits: np.ndarray) -> dict[str, float]:
        calibration = calibrate(spec, val_logits, val.targets)
        images = pd.DataFrame({"group": np.arange(len(logits))})
        return estimate(Predictions.from_logits(spec, calibration, images, dataset.targets, logits), METRICS)

    # It takes as many steps as the honest run.
    epochs = max(1, round(job.recipe.epochs * len(job.data.split("train")) / len(train)))
    recipe = job.recipe.model_copy(update={"balance": False, "augment": {}, "epochs": epochs})
    network = job.network()
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        checkpoint = Checkpoint(Path(folder) / "checkpoint.pt", "")
        fit(network, spec, train, val, recipe, lambda logits: metrics(val, logits, logits)["auc"], checkpoint)
    hardware = choose_hardware(recipe.device, "fp32")
    return metrics(test, predict_logits(network, test, hardware), predict_logits(network, val, hardware))


def main() -> None:
    overrides = {}
    for argument in sys.argv[1:]:
        key, _, value = argument.partition("=")
        overrides[key] = read_yaml(value)
    study = Study(**read_yaml(SHIPPED / "odir-table4.yaml"))
    cells = plan(Workspace.here(), study, "odir", overrides)
    results = pd.DataFrame({"row": cell.row, **leaky_metrics(cell.job)} for cell in cells)
    print(results.groupby("row")[METRICS].agg(["mean", "std"]).round(3))


if __name__ == "__main__":
    main()

"""What a study will cost, from timing a few steps of each network."""

import time
from collections.abc import Sequence

import numpy as np
import torch

from ocuflow.fitting import Job
from ocuflow.models import CLASSICAL
from ocuflow.storage import fingerprint
from ocuflow.studies.cells import Cell
from ocuflow.training.batches import Batches
from ocuflow.training.hardware import choose_hardware
from ocuflow.training.losses import Loss
from ocuflow.training.trainer import Trainer

FORWARD_SHARE = 1 / 3  # of a training step


def estimate_seconds(cells: Sequence[Cell]) -> float:
    """If no run stops early. Classical learners take little, and count as nothing."""
    speeds: dict[str, float] = {}
    total = 0.0
    for job in (cell.job for cell in cells if cell.job.parameters["model"] not in CLASSICAL):
        key = fingerprint([job.parameters[name] for name in ("model", "options", "image_size", "batch_size", "freeze")])
        if key not in speeds:
            speeds[key] = _seconds_per_image(job)
        images = job.data.images.split.value_counts()
        total += speeds[key] * job.recipe.epochs * (images["train"] + FORWARD_SHARE * images["val"])
        total += speeds[key] * (images["val"] + images["test"])  # scored in fp32
    return total


def _seconds_per_image(job: Job) -> float:
    recipe, examples = job.recipe, job.examples("train")
    hardware = choose_hardware(recipe.device, recipe.precision)
    trainer = Trainer(job.network(), recipe, hardware, steps=100)
    loss = Loss(job.data.info.question, torch.from_numpy(examples.targets)).to(hardware.device)
    order = np.arange(recipe.batch_size) % len(examples)
    batch = list(Batches(examples, order, recipe.batch_size).on(hardware.device))
    trainer.train_on(batch, loss)  # the first step also picks kernels and allocates
    start = time.perf_counter()
    trainer.train_on(2 * batch, loss)
    return (time.perf_counter() - start) / (2 * recipe.batch_size)

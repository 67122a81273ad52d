"""What a study will cost, from timing a few steps of each network."""

import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from ocuflow.core.storage import fingerprint
from ocuflow.models import CLASSICAL
from ocuflow.pipeline.jobs import Job
from ocuflow.studies.cells import Cell
from ocuflow.training.augmentation import Augmentation
from ocuflow.training.batches import Batches
from ocuflow.training.hardware import choose_hardware
from ocuflow.training.input_cache import cache_inputs
from ocuflow.training.losses import Loss
from ocuflow.training.schedules import grown_size
from ocuflow.training.trainer import Trainer

FORWARD_SHARE = 1 / 3  # of a training step
COSTLY = ("model", "options", "image_size", "batch_size", "freeze", "augment")


def estimate_seconds(cells: Sequence[Cell]) -> float:
    """If no run stops early. Classical learners take little, and count as nothing."""
    speeds: dict[str, tuple[float, float]] = {}
    total = 0.0
    for job in (cell.job for cell in cells if cell.job.parameters["model"] not in CLASSICAL):
        key = fingerprint([job.parameters[name] for name in COSTLY])
        if key not in speeds:
            speeds[key] = _seconds_per_image(job)
        (once, step), recipe, images = speeds[key], job.recipe, job.data.images.split.value_counts()
        sizes = (grown_size(recipe.start_size, job.size, epoch, recipe.epochs) for epoch in range(recipe.epochs))
        passes = sum((size / job.size) ** 2 for size in sizes)
        total += step * passes * (images["train"] + FORWARD_SHARE * images["val"])
        total += once * (images["train"] + images["val"])
        total += (2 * once + step) * (images["val"] + images["test"])  # scored in fp32
    return total


def _seconds_per_image(job: Job) -> tuple[float, float]:
    """To be held, which for a foundation model is most of its cost; and in each epoch."""
    recipe, network, train = job.recipe, job.network(), job.examples("train")
    hardware = choose_hardware(recipe.device, recipe.precision)
    augment = Augmentation(recipe.augment) if recipe.augment else None
    start = time.perf_counter()
    examples = cache_inputs(
        network, replace(train, targets=train.targets[: recipe.batch_size]), augment, hardware, None
    )
    once = (time.perf_counter() - start) / len(examples)
    trainer = Trainer(network, recipe, hardware, steps=100, encoded=examples.encoded)
    loss = Loss(job.data.info.spec, torch.from_numpy(train.targets)).to(hardware.device)
    batch = list(Batches(examples, np.arange(len(examples)), recipe.batch_size).on(hardware.device))
    trainer.train_on(batch, loss)  # the first step also picks kernels and allocates
    start = time.perf_counter()
    trainer.train_on(2 * batch, loss)
    return once, (time.perf_counter() - start) / (2 * len(examples))

"""How long a study will take, from timing a few steps of each network."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ocuflow.core.storage import fingerprint
from ocuflow.features.encoders import packaged_encoder
from ocuflow.models import CLASSICAL
from ocuflow.models.foundation import Foundation
from ocuflow.pipeline.jobs import Job
from ocuflow.studies.cells import Cell
from ocuflow.training.hardware import choose_hardware
from ocuflow.training.schedules import image_size_schedule
from ocuflow.training.setup import set_up_training

FORWARD_SHARE = 1 / 3  # of a training step
TIMED_STEPS = 2
# Runs that agree in these are timed once.
SPEED_PARAMETERS = ("model", "options", "image_size", "batch_size", "freeze", "augment")


@dataclass(frozen=True)
class SecondsPerImage:
    caching: float  # paid once, and most of a foundation model's cost
    training: float  # paid in each epoch


def estimate_seconds(cells: Sequence[Cell]) -> float:
    """Return the time that `cells` take if no run stops early. Classical learners and teachers count as zero."""
    speeds: dict[str, SecondsPerImage] = {}
    total = 0.0
    for cell in cells:
        job = cell.job
        if job.parameters["model"] in CLASSICAL:
            continue
        key = fingerprint([job.parameters[name] for name in SPEED_PARAMETERS])
        if key not in speeds:
            speeds[key] = _time_one_batch(job)
        total += _run_seconds(job, speeds[key])
        if job.parameters["model"] == "foundation" and not job.recipe.augment:
            speeds[key] = replace(speeds[key], caching=0)  # later cells find the features in the cache
    return total


def _run_seconds(job: Job, speed: SecondsPerImage) -> float:
    counts = job.data.images.split.value_counts()
    image_sizes = image_size_schedule(job.recipe.start_size, job.size, job.recipe.epochs)
    full_size_epochs = sum((size / job.size) ** 2 for size in image_sizes)
    caching = speed.caching * (counts["train"] + counts["val"])
    folds = job.recipe.folds or 1
    training_images = max(1, folds - 1) * counts["train"]  # over all folds
    training = speed.training * full_size_epochs * (training_images + folds * FORWARD_SHARE * counts["val"])
    # The trained network is scored in fp32, where a forward pass takes about as long as a tuned step.
    scoring = (2 * speed.caching + speed.training) * (counts["val"] + counts["test"])
    return caching + training + scoring


def _time_one_batch(job: Job) -> SecondsPerImage:
    recipe = job.recipe
    hardware = choose_hardware(recipe.device, recipe.precision)
    job.cache.mkdir(parents=True, exist_ok=True)
    train = job.examples("train")
    one_batch = train.subset(np.arange(len(train))[: recipe.batch_size])
    network = job.network()
    if isinstance(network, Foundation):
        packaged_encoder(network.frozen, job.cache)  # exported once, which is no cost of each image
    setup = set_up_training(network, job.data.info.spec, one_batch, recipe, hardware, scratch=job.cache)
    [batch] = setup.batches(epoch=0).on(hardware.device)
    setup.trainer.train_on([batch])  # the first step also picks kernels and allocates memory
    start = time.perf_counter()
    setup.trainer.train_on([batch] * TIMED_STEPS)
    step_seconds = (time.perf_counter() - start) / TIMED_STEPS
    return SecondsPerImage(setup.caching_seconds / len(one_batch), step_seconds / len(one_batch))

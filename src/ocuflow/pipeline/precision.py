"""Choosing the precision in which a trained network is packaged."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from torch import nn

from ocuflow.core.console import out
from ocuflow.evaluation.calibration import fit_calibration
from ocuflow.evaluation.metrics import selection_score
from ocuflow.evaluation.predictions import Predictions
from ocuflow.inference.card import Card
from ocuflow.inference.package import NETWORK
from ocuflow.models.cost import count_parameters_and_macs
from ocuflow.packaging.assembly import write_and_open
from ocuflow.pipeline.image_sets import ImageSet
from ocuflow.pipeline.jobs import Job
from ocuflow.pipeline.scoring import predict_images

MIN_MULTIPLY_ADDS = 4e8  # below this, reading an image takes as long as the network
RANGE_IMAGES = 16  # from which the ranges of activations are taken
MAX_LOSS = 0.003  # in the task's metric
MAX_SHIFT = 0.01  # of a probability, on average


def is_worth_quantising(network: nn.Module, image_size: int) -> bool:
    size = count_parameters_and_macs(network, image_size)
    if size is None:
        return False
    _, multiply_adds = size
    return multiply_adds >= MIN_MULTIPLY_ADDS


def try_int8(job: Job, card: Card, package: Path, val: ImageSet) -> Card:
    """Replace the package's network by the quickest int8 one that does as well on validation data, if any does.

    Return the card, with the precision that the package now has.
    """
    from ocuflow.packaging.int8 import quantised  # slow to import

    train = job.examples("train")
    rows = np.random.default_rng(0).permutation(len(train))[:RANGE_IMAGES]
    range_images = [train.pixels(row) for row in rows]
    fp32 = predict_images(write_and_open(card, package), val, job.cache)

    with tempfile.TemporaryDirectory() as folder:
        trial = Path(folder)
        try:
            for network in quantised(package / NETWORK, trial / NETWORK, range_images):
                int8 = predict_images(write_and_open(card, trial), val, job.cache)
                loss, shift = quantisation_error(fp32, int8, job.data.info.metric)
                out.print(f"An int8 form loses {loss:.4f} on validation, and moves probabilities by {shift:.4f}.")
                if loss <= MAX_LOSS and shift <= MAX_SHIFT:
                    shutil.copyfile(network, package / NETWORK)
                    return replace(card, precision="int8")
        except OSError:
            raise
        except Exception as error:  # a user's network may hold any operator, and each fails in its own way
            out.print(f"This network has no int8 form ({type(error).__name__}).")
    return card


def quantisation_error(fp32: Predictions, int8: Predictions, metric: str) -> tuple[float, float]:
    """Return the loss in a metric and the mean shift of a probability, each network with its own calibration."""
    fp32 = fp32.with_calibration(fit_calibration(fp32))
    int8 = int8.with_calibration(fit_calibration(int8))
    loss = selection_score(fp32, metric) - selection_score(int8, metric)
    shift = np.abs(fp32.probabilities - int8.probabilities)[fp32.answered].mean()
    return loss, float(shift)

"""Packaging a trained network in the quickest precision that loses nothing."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from torch import nn

from ocuflow.core.console import out
from ocuflow.evaluation.calibration import Readout, fit_calibration
from ocuflow.evaluation.metrics import selection_score
from ocuflow.evaluation.predictions import Predictions
from ocuflow.features.encoders import packaged_encoder
from ocuflow.inference.card import Card
from ocuflow.inference.network import Network
from ocuflow.inference.package import HEATMAPS, NETWORK, WEIGHTS
from ocuflow.models import restore_model
from ocuflow.models.cost import count_parameters_and_macs
from ocuflow.models.foundation import Foundation
from ocuflow.packaging.assembly import write_and_open
from ocuflow.packaging.backward_graph import export_backward_graph, needs_backward_graph
from ocuflow.packaging.graphs import export_foundation, export_onnx
from ocuflow.pipeline.image_sets import ImageSet
from ocuflow.pipeline.jobs import Job
from ocuflow.pipeline.scoring import predict_images

MIN_MULTIPLY_ADDS = 4e8  # below this, reading an image takes as long as the network
RANGE_IMAGES = 16  # from which the ranges of activations are taken
MAX_LOSS = 0.003  # in the task's metric
MAX_SHIFT = 0.01  # of a probability, on average


Int8Forms = Callable[[Path], Iterator[Path]]  # writes each form of a network to a path in turn, the quickest first


def package_network(job: Job, card: Card, package: Path, val: ImageSet, int8: bool) -> Card:
    """Write the ONNX graph of the package's weights, and return the card with the precision that it has."""
    network = restore_model(card.architecture, card.outputs, card.image_size, card.options, package / WEIGHTS)
    if isinstance(network, Foundation):
        if int8 and _learned_from_int8_features(job, card):
            export_foundation(network, packaged_encoder(network.frozen, job.cache), package / NETWORK)
            return replace(card, precision="int8")
        export_foundation(network, packaged_encoder(network.frozen, job.cache, int8=False), package / NETWORK)
        forms = partial(_foundation_forms, network, job.cache)
    else:
        export_onnx(network, card.image_size, package / NETWORK)
        _package_heatmaps(network, card.image_size, package)
        forms = partial(_quantised_forms, package / NETWORK, job)
    if int8 and is_worth_quantising(network, card.image_size):
        return try_int8(job, card, package, val, forms)
    return card


def _package_heatmaps(network: nn.Module, image_size: int, package: Path) -> None:
    """Give the package a graph for its heatmaps, if they take a backward pass that ONNX can hold."""
    if not needs_backward_graph(network, image_size):
        return
    try:
        export_backward_graph(network, image_size, package / HEATMAPS)
        Network(package / HEATMAPS)(np.zeros((image_size, image_size, 3), np.uint8))
    except OSError:
        raise
    except Exception as error:  # a block's attention may hold any operator
        (package / HEATMAPS).unlink(missing_ok=True)
        out.print(f"This network's heatmaps will need PyTorch ({type(error).__name__}).")


def _learned_from_int8_features(job: Job, card: Card) -> bool:
    """Return whether a head trained on the int8 encoder's own output, so that there is no loss to look for."""
    return card.lineage["hardware"].startswith("cpu") and not job.recipe.augment


def _foundation_forms(network: Foundation, cache: Path, target: Path) -> Iterator[Path]:
    export_foundation(network, packaged_encoder(network.frozen, cache), target)
    yield target


def _quantised_forms(source: Path, job: Job, target: Path) -> Iterator[Path]:
    from ocuflow.packaging.int8 import quantised  # slow to import

    train = job.examples("train")
    rows = np.random.default_rng(0).permutation(len(train))[:RANGE_IMAGES]
    return quantised(source, target, [train.pixels(row) for row in rows])


def is_worth_quantising(network: nn.Module, image_size: int) -> bool:
    size = count_parameters_and_macs(network, image_size)
    if size is None:
        return False
    _, multiply_adds = size
    return multiply_adds >= MIN_MULTIPLY_ADDS


def try_int8(job: Job, card: Card, package: Path, val: ImageSet, forms: Int8Forms) -> Card:
    """Replace the package's network by the quickest int8 one that does as well on validation data, if any does.

    Return the card, with the precision that the package now has.
    """
    fp32 = predict_images(write_and_open(card, package), val, job.cache)

    with tempfile.TemporaryDirectory() as folder:
        trial = Path(folder)
        try:
            for network in forms(trial / NETWORK):
                int8 = predict_images(write_and_open(card, trial), val, job.cache)
                loss, shift = quantisation_error(fp32, int8, job.data.info.metric, card.calibration.readout)
                out.print(f"An int8 form loses {loss:.4f} on validation, and moves probabilities by {shift:.4f}.")
                if loss <= MAX_LOSS and shift <= MAX_SHIFT:
                    shutil.copyfile(network, package / NETWORK)
                    return replace(card, precision="int8")
        except OSError:
            raise
        except Exception as error:  # a user's network may hold any operator, and each fails in its own way
            out.print(f"This network has no int8 form ({type(error).__name__}).")
    return card


def quantisation_error(
    fp32: Predictions, int8: Predictions, metric: str, readout: Readout | None
) -> tuple[float, float]:
    """Return the loss in a metric and the mean shift of a probability, each network with its own calibration."""
    fp32 = fp32.with_calibration(fit_calibration(fp32, readout=readout))
    int8 = int8.with_calibration(fit_calibration(int8, readout=readout))
    loss = selection_score(fp32, metric) - selection_score(int8, metric)
    shift = np.abs(fp32.probabilities - int8.probabilities)[fp32.answered].mean()
    return loss, float(shift)

"""Putting a network, its weights and its card into a package's folder. Nothing in a package is pickled."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ocuflow.data.task import TaskInfo
from ocuflow.evaluation.calibration import Readout, uncalibrated
from ocuflow.inference.card import Card
from ocuflow.inference.model import Model
from ocuflow.inference.package import HEATMAPS, NETWORK, WEIGHTS

# The share of the healthy logit that counts against each disease. Most screened eyes are healthy, and that logit has
# learned from all of them. More of it would confuse diseases with each other.
HEALTHY_WEIGHT = 0.25


def uncalibrated_card(
    info: TaskInfo,
    *,
    task: str,
    run: str,
    architecture: str,
    options: dict[str, Any],
    image_size: int,
    lineage: dict[str, Any],
    precision: str = "fp32",
    readout: Readout | None = None,
) -> Card:
    """Return the card of a model that reads images as the finished one will, but judges no finding yet."""
    return Card(
        task=task,
        run=run,
        spec=info.spec,
        preprocessing=info.preprocessing,
        image_size=image_size,
        traits=info.traits,
        calibration=uncalibrated(info.spec, readout or own_readout(info)),
        architecture=architecture,
        options=options,
        caveats=info.caveats,
        lineage=lineage,
        precision=precision,
    )


def own_readout(info: TaskInfo) -> Readout | None:
    """Return the matrix from the logits of a task's own network to its answers, or None if they are the same."""
    spec = info.spec
    matrix = np.eye(info.outputs, spec.outputs)  # auxiliary logits come last, and are not answered
    if spec.kind == "multilabel" and spec.healthy is not None:
        matrix[spec.healthy, spec.diseases] = -HEALTHY_WEIGHT
    elif not info.auxiliary:
        return None
    return tuple(matrix.tolist())


def write_and_open(card: Card, package: Path) -> Model:
    """Write the card beside the network in `package`, and return the model that `predict` would load from there."""
    card.write(package)
    return Model(package)


def copy_network(source: Path, package: Path) -> None:
    """Give `package` the network and weights of the package `source`."""
    package.mkdir(parents=True, exist_ok=True)
    for name in NETWORK, WEIGHTS:
        shutil.copyfile(source / name, package / name)
    if (source / HEATMAPS).is_file():
        shutil.copyfile(source / HEATMAPS, package / HEATMAPS)


def blend_networks(members: Sequence[Path], package: Path) -> None:
    """Give `package` one network whose logits are the mean of those of the packages `members`."""
    # Both import PyTorch, which the other steps can do without.
    from safetensors.torch import load_file, save_file

    from ocuflow.packaging.graphs import average_onnx

    package.mkdir(parents=True, exist_ok=True)
    average_onnx([member / NETWORK for member in members], package / NETWORK)
    with_maps = [member / HEATMAPS if (member / HEATMAPS).exists() else member / NETWORK for member in members]
    if any(graph.name == HEATMAPS for graph in with_maps):
        average_onnx(with_maps, package / HEATMAPS)
    weights = {}
    for index, member in enumerate(members):
        for key, tensor in load_file(member / WEIGHTS).items():
            weights[f"members.{index}.network.{key}"] = tensor
    save_file(weights, package / WEIGHTS)

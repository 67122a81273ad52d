"""Putting a network, its weights and its card into a package's folder. Nothing in a package is pickled."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.torch import load_file, save_file

from ocuflow.data.task import TaskInfo
from ocuflow.evaluation.calibration import Readout, uncalibrated
from ocuflow.inference.card import Card
from ocuflow.inference.model import Model
from ocuflow.inference.package import NETWORK, WEIGHTS
from ocuflow.packaging.graphs import average_onnx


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
    if info.auxiliary and not readout:  # their logits come last, and are not answered
        readout = tuple(np.eye(info.outputs, info.spec.outputs).tolist())
    return Card(
        task=task,
        run=run,
        spec=info.spec,
        preprocessing=info.preprocessing,
        image_size=image_size,
        traits=info.traits,
        calibration=uncalibrated(info.spec, readout),
        architecture=architecture,
        options=options,
        caveats=info.caveats,
        lineage=lineage,
        precision=precision,
    )


def write_and_open(card: Card, package: Path) -> Model:
    """Write the card beside the network in `package`, and return the model that `predict` would load from there."""
    card.write(package)
    return Model(package)


def copy_network(source: Path, package: Path) -> None:
    """Give `package` the network and weights of the package `source`."""
    package.mkdir(parents=True, exist_ok=True)
    for name in NETWORK, WEIGHTS:
        shutil.copyfile(source / name, package / name)


def blend_networks(members: Sequence[Path], package: Path) -> None:
    """Give `package` one network whose logits are the mean of those of the packages `members`."""
    package.mkdir(parents=True, exist_ok=True)
    average_onnx([member / NETWORK for member in members], package / NETWORK)
    weights = {}
    for index, member in enumerate(members):
        for key, tensor in load_file(member / WEIGHTS).items():
            weights[f"members.{index}.network.{key}"] = tensor
    save_file(weights, package / WEIGHTS)

"""Package the mean of two runs."""

import numpy as np
from safetensors.torch import load_file, save_file

from ocuflow.data.task import TaskData
from ocuflow.inference.card import Card
from ocuflow.models import BLEND
from ocuflow.packaging.graphs import average_onnx
from ocuflow.packaging.seen_images import SeenImages
from ocuflow.pipeline.lineage import lineage
from ocuflow.pipeline.packages import NETWORK, WEIGHTS, Candidate, complete, new_package
from ocuflow.pipeline.workspace import Workspace
from ocuflow.training.gpus import claim_gpus


@claim_gpus(1, "auto")
def run(workspace: Workspace, name: str) -> None:
    blend, package = workspace.config.blends[name], new_package(workspace, name)
    data, members = TaskData.read(workspace.task(blend.task)), [workspace.model(run) / "package" for run in blend.runs]
    cards, networks = [Card.read(member) for member in members], tuple(member / NETWORK for member in members)
    average_onnx(networks, package / NETWORK)
    weights = {
        f"members.{place}.network.{key}": tensor
        for place, member in enumerate(members)
        for key, tensor in load_file(member / WEIGHTS).items()
    }
    save_file(weights, package / WEIGHTS)
    candidate = Candidate(
        BLEND,
        {"members": [{"name": c.architecture, "image_size": c.image_size, "options": c.options} for c in cards]},
        data.info.preprocessing.size,  # from which each member's input is made, as in its training
        "int8" if any(card.precision == "int8" for card in cards) else "fp32",
        lineage(workspace.root, data, {c.run: c.lineage["parameters"] for c in cards}, cards[0].lineage["hardware"]),
        np.unique(np.concatenate([SeenImages.read(member).seen for member in members])),
        members=networks,
    )
    complete(workspace, name, data, candidate)

"""Package a multi-label task's best model as the answer to a binary task."""

import shutil

import numpy as np

from ocuflow.core.task_spec import TaskSpec
from ocuflow.data.task import TaskData
from ocuflow.evaluation.summary import best_on_validation
from ocuflow.inference.card import Card
from ocuflow.packaging.seen_images import SeenImages
from ocuflow.pipeline.lineage import lineage
from ocuflow.pipeline.packages import NETWORK, WEIGHTS, Candidate, complete, new_package
from ocuflow.pipeline.workspace import Workspace
from ocuflow.training.gpus import claim_gpus

# How much the healthy logit counts against the finding's. All of it separates the two no better, and flags more
# eyes that have some other disease.
HEALTHY_WEIGHT = 0.5


@claim_gpus(1, "auto")
def run(workspace: Workspace, name: str) -> None:
    share, package = workspace.config.shares[name], new_package(workspace, name)
    source = best_on_validation([workspace.model(run) / "package" for run in workspace.config.runs_of(share.source)])
    data, card = TaskData.read(workspace.task(share.task)), Card.read(source)
    for file in NETWORK, WEIGHTS:
        shutil.copyfile(source / file, package / file)
    parameters = {"source": f"{card.task}@{card.run}", **card.lineage["parameters"]}
    candidate = Candidate(
        card.architecture,
        card.options,
        card.image_size,
        card.precision,
        lineage(workspace.root, data, parameters, card.lineage["hardware"]),
        SeenImages.read(source).seen,
        readout=readout(card.spec, data.info.spec),
    )
    complete(workspace, name, data, candidate)


def readout(source: TaskSpec, binary: TaskSpec) -> np.ndarray:
    """The matrix from the source's logits to the binary task's two: without its finding, and with it."""
    matrix = np.zeros((source.outputs, 2))
    matrix[source.findings.index(binary.findings[0]), 1] = 1
    if binary.against in source.findings:
        matrix[source.findings.index(binary.against), 0] = HEALTHY_WEIGHT
    return matrix

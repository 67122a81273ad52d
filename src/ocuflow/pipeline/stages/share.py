"""Package a task's best model as the answer to a binary task whose finding it has learned too."""

from collections.abc import Collection

import numpy as np

from ocuflow.core.devices import trained_model_device
from ocuflow.core.errors import OcuflowError
from ocuflow.core.task_spec import TaskSpec
from ocuflow.data.sketches import sketches_of
from ocuflow.data.task import TaskData
from ocuflow.evaluation.calibration import Readout
from ocuflow.evaluation.summary import best_on_validation
from ocuflow.inference.card import Card
from ocuflow.packaging.assembly import copy_network, uncalibrated_card
from ocuflow.packaging.seen_images import joined, seen_sketches
from ocuflow.pipeline.datasets.records import read_record
from ocuflow.pipeline.image_sets import shows_same_people
from ocuflow.pipeline.lineage import lineage
from ocuflow.pipeline.packages import evaluate_package
from ocuflow.pipeline.stages.label import require_two_classes
from ocuflow.pipeline.workspace import Workspace
from ocuflow.training.gpus import claim_gpus

# How much the healthy logit counts against the finding's. All of it separates the two no better, and flags more
# eyes that have some other disease. Against all other eyes it costs a little at home, and gains on other cameras.
HEALTHY_WEIGHT = 0.5


def run(workspace: Workspace, name: str) -> None:
    share = workspace.config.shares[name]
    data = TaskData.read(workspace.task(share.task))
    source = best_on_validation([workspace.model(run) / "package" for run in workspace.config.runs_of(share.source)])
    source_card = Card.read(source)
    seen = seen_sketches(source)
    if data.info.sources or workspace.config.sources_of(share.source):  # with one dataset, both have the same splits
        data, leaked = _without_leaks(workspace, data, TaskData.read(workspace.task(share.source)), seen)
        require_two_classes(data, share.task)
        seen = joined(seen, sketches_of(read_record(workspace), leaked))
    parameters = {"source": f"{source_card.task}@{source_card.run}", **source_card.lineage["parameters"]}
    card = uncalibrated_card(
        data.info,
        task=share.task,
        run=workspace.config.alias(name),
        architecture=source_card.architecture,
        options=source_card.options,
        image_size=source_card.image_size,
        lineage=lineage(workspace.root, data, parameters, source_card.lineage["hardware"]),
        precision=source_card.precision,
        readout=binary_readout(source_card, data.info.spec),
    )

    copy_network(source, workspace.model(name) / "package")
    with claim_gpus(1, trained_model_device(card.lineage)):
        evaluate_package(workspace, name, data, card, seen)


def _without_leaks(
    workspace: Workspace, data: TaskData, source: TaskData, seen: Collection[str]
) -> tuple[TaskData, list[str]]:
    """Return the data less the held-out patients whom the source has nearer to training, and those images' digests."""
    images = data.images
    is_trained_on = shows_same_people(workspace, images, source.split("train").digest.tolist())
    is_seen = shows_same_people(workspace, images, seen)
    leaks = ((images.split == "val") & is_trained_on) | ((images.split == "test") & is_seen)
    return TaskData(data.info, images[~leaks].reset_index(drop=True)), images.digest[leaks].tolist()


def binary_readout(source: Card, binary: TaskSpec) -> Readout:
    """Return the matrix from the source network's logits to the binary task's two: without its finding, and with it."""
    weights = _weights_by_label(source)
    [finding] = binary.findings
    if finding not in weights:
        raise OcuflowError(f"{source.task}@{source.run} has not learned {finding!r}; run `dvc repro`")
    healthy = weights.get(binary.against or source.spec.against or "", np.zeros(source.outputs))
    taken_off_already = -weights[finding] @ healthy  # by the source's own readout
    return tuple(np.column_stack([(HEALTHY_WEIGHT - taken_off_already) * healthy, weights[finding]]).tolist())


def _weights_by_label(card: Card) -> dict[str, np.ndarray]:
    """Return, for each label that a network has learned by itself, the weights of the logits that give its score."""
    identity = np.eye(card.outputs)
    auxiliary = card.lineage["parameters"].get("auxiliary", [])
    weights = dict(zip(auxiliary, identity[card.outputs - len(auxiliary) :], strict=True))
    if card.spec.kind == "multilabel":
        readout = np.array(card.calibration.readout) if card.calibration.readout else identity
        weights.update(zip(card.spec.findings, readout.T, strict=True))
    return weights

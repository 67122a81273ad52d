"""Package the mean of two or more runs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ocuflow.core.devices import trained_model_device
from ocuflow.core.errors import OcuflowError
from ocuflow.data.task import TaskData
from ocuflow.inference.card import BLEND, Card
from ocuflow.inference.model import Model
from ocuflow.packaging.assembly import blend_networks, uncalibrated_card, write_and_open
from ocuflow.packaging.seen_images import seen_sketches
from ocuflow.pipeline.image_sets import ImageSet, split_images
from ocuflow.pipeline.lineage import lineage
from ocuflow.pipeline.packages import evaluate_package
from ocuflow.pipeline.scoring import cache_logits, predict_images
from ocuflow.pipeline.workspace import Workspace
from ocuflow.training.gpus import claim_gpus

CHECKED_IMAGES = 4  # of each split, which go through the blended network itself
MAX_LOGIT_GAP = 0.1  # between that and the members' mean; int8 rounding stays below it, and a wrong graph does not


def run(workspace: Workspace, name: str) -> None:
    blend = workspace.config.blends[name]
    data = TaskData.read(workspace.task(blend.task))
    members = [workspace.model(run) / "package" for run in blend.runs]
    cards = [Card.read(member) for member in members]
    parameters = {card.run: card.lineage["parameters"] for card in cards}
    parameters["auxiliary"] = list(data.info.auxiliary)
    card = uncalibrated_card(
        data.info,
        task=blend.task,
        run=workspace.config.alias(name),
        architecture=BLEND,
        options={"members": [_member_options(card) for card in cards]},
        image_size=data.info.preprocessing.size,  # from which each member's input is made, as in its training
        lineage=lineage(workspace.root, data, parameters, cards[0].lineage["hardware"]),
        precision="int8" if any(card.precision == "int8" for card in cards) else "fp32",
    )

    package = workspace.model(name) / "package"
    blend_networks(members, package)
    model = write_and_open(card, package)
    for split in "val", "test":
        _cache_mean_logits(model, members, split_images(workspace, data, split), workspace.cache)

    with claim_gpus(1, trained_model_device(card.lineage)):
        evaluate_package(workspace, name, data, card, seen_sketches(*members))


def _member_options(card: Card) -> dict[str, object]:
    return {"name": card.architecture, "image_size": card.image_size, "options": card.options}


def _cache_mean_logits(blend: Model, members: Sequence[Path], image_set: ImageSet, cache: Path) -> None:
    """Save the mean of the members' saved logits as the blend's, once a few images show that the two agree."""
    predictions = [predict_images(Model(member), image_set, cache) for member in members]
    mean = replace(predictions[0], logits=np.mean([member.logits for member in predictions], axis=0))

    checked = predict_images(blend, ImageSet(image_set.root, image_set.images.head(CHECKED_IMAGES)), cache=None)
    if not np.allclose(checked.logits, mean.logits[:CHECKED_IMAGES], atol=MAX_LOGIT_GAP, equal_nan=True):
        raise OcuflowError(f"{blend.name}: the blended network does not give the mean of its runs' logits")
    cache_logits(blend, mean, cache)

"""Starting a network from a package's, head included. Outputs are matched by the names of their labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ocuflow.core.errors import OcuflowError
from ocuflow.core.schema import parse
from ocuflow.core.task_spec import TaskSpec
from ocuflow.inference.card import BLEND, Card
from ocuflow.inference.package import WEIGHTS
from ocuflow.models import as_in_format_2, create_model
from ocuflow.models.ensembles import heads_of
from ocuflow.models.foundation import Foundation, FoundationOptions
from ocuflow.models.inputs import INPUT_STATISTICS
from ocuflow.models.pretrained import ENCODER_PREFIX, StateDict, load_vit, load_weights, read_state_dict, under

ENCODER_OPTIONS = {"backbone", "blocks", "field", "windows"}  # a head knows only the features that it learned from
POSITION_MAPS = (".prm.pathology", ".epga.expert")  # PCRNet's, whose size follows that of the images


@dataclass(frozen=True)
class StoredNetwork:
    """One of the networks in a package. A blend has several."""

    name: str
    image_size: int
    options: dict[str, Any]
    prefix: str = ""  # of its keys in the package's weights

    def __str__(self) -> str:
        return f"model: {self.name}, image_size: {self.image_size}, options: {self.options}"


def create_from_package(
    name: str,
    spec: TaskSpec,
    auxiliary: Sequence[str],
    image_size: int,
    options: dict[str, Any],
    package: Path,
    seed: int = 0,
) -> nn.Module:
    """Return the network that `create_model` would, with a package's weights. Outputs for new labels start fresh.

    If the package has several networks or heads that fit, consecutive seeds take them in turn.
    """
    card = Card.read(package)
    members = _stored_networks(card)
    alike = [member for member in members if member.name == name] or members
    stored = alike[seed % len(alike)]
    state = under(read_state_dict(package / WEIGHTS), stored.prefix)

    outputs = spec.outputs + len(auxiliary)
    network = create_model(name, outputs, image_size, **options)
    wider = create_model(name, outputs + 1, image_size, **options)
    sources = output_sources(card, spec, auxiliary)
    try:
        if isinstance(network, Foundation) and isinstance(wider, Foundation):
            _check_encoder(options, stored)
            load_vit(network.frozen.vit, under(state, ENCODER_PREFIX), "its encoder")
            _load_heads(network, wider, _head_states(state, stored), sources, seed)
        else:
            _load(network, wider, state, sources)
    except OcuflowError as error:
        raise OcuflowError(
            f"weights: {card.task}@{card.run} does not fit this run's {name} ({error}). Give the run {stored}"
        ) from None
    return network


def inherited_options(name: str, package: Path) -> dict[str, Any]:
    """Return the options that a run need not repeat.

    They are the input statistics and, for a foundation model, all others but the number of its heads.
    """
    members = _stored_networks(Card.read(package))
    options = next((member for member in members if member.name == name), members[0]).options
    if name == "foundation" and any(member.name == name for member in members):
        return {key: value for key, value in options.items() if key != "heads"}
    return {key: value for key, value in options.items() if key == INPUT_STATISTICS}


def output_sources(card: Card, spec: TaskSpec, auxiliary: Sequence[str]) -> dict[int, np.ndarray]:
    """Return, for each output whose label the package knows, the weights of the package's logits that give it."""
    known = _logits_by_label(card)
    labels = dict(enumerate(auxiliary, start=spec.outputs))
    sources = {}
    if spec.kind != "binary":
        labels |= dict(enumerate(spec.findings))
    elif spec.findings[0] in known:
        sources = dict(enumerate(known[spec.findings[0]]))
    for output, label in labels.items():
        if label in known:
            absent, present = known[label]
            sources[output] = present - absent
    return sources


def _logits_by_label(card: Card) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Return the weights of a package's logits that speak against each label, and those that speak for it."""
    identity = np.eye(card.outputs)
    nothing = np.zeros(card.outputs)
    auxiliary = card.lineage.get("parameters", {}).get("auxiliary", [])

    known = {}
    for label, weights in zip(auxiliary, identity[card.outputs - len(auxiliary) :], strict=True):
        known[label] = (nothing, weights)
    if card.spec.kind == "binary":
        # A share reads its two logits from another task's network.
        absent, present = np.array(card.calibration.readout).T if card.calibration.readout else identity
        return known | {card.spec.findings[0]: (absent, present)}
    for output, label in enumerate(card.spec.findings):
        known[label] = (nothing, identity[output])
    return known


def _stored_networks(card: Card) -> list[StoredNetwork]:
    options = as_in_format_2(card.architecture, card.options) if card.format == 2 else card.options
    return _members(StoredNetwork(card.architecture, card.image_size, options))


def _members(stored: StoredNetwork) -> list[StoredNetwork]:
    if stored.name != BLEND:
        return [stored]
    members = []
    for index, member in enumerate(stored.options["members"]):
        members += _members(StoredNetwork(**member, prefix=f"{stored.prefix}members.{index}.network."))
    return members


def _check_encoder(options: dict[str, Any], stored: StoredNetwork) -> None:
    if stored.name != "foundation":
        raise OcuflowError("it is another architecture")
    ours = _encoder_options(options)
    theirs = _encoder_options(stored.options)
    for option in sorted(ENCODER_OPTIONS):
        if getattr(ours, option) != getattr(theirs, option):
            raise OcuflowError(f"its head learned from an encoder with {option}: {getattr(theirs, option)}")


def _encoder_options(options: dict[str, Any]) -> FoundationOptions:
    return parse(FoundationOptions, {key: value for key, value in options.items() if key in ENCODER_OPTIONS})


def _head_states(state: StateDict, stored: StoredNetwork) -> list[StateDict]:
    count = stored.options.get("heads", 1)
    if count == 1:
        return [under(state, "tuned.")]
    return [under(state, f"tuned.heads.{index}.") for index in range(count)]


def _load_heads(
    network: Foundation, wider: Foundation, states: list[StateDict], sources: dict[int, np.ndarray], seed: int
) -> None:
    heads = heads_of(network)
    for index, head in enumerate(heads, start=seed * len(heads)):
        _load(head, heads_of(wider)[0], states[index % len(states)], sources)


def _load(network: nn.Module, wider: nn.Module, state: StateDict, sources: dict[int, np.ndarray]) -> None:
    """Load `state`. The tensors with a row for each output are those that `wider`, with one more, has larger."""
    wider_state = wider.state_dict()
    adapted = dict(state)
    for key, own in network.state_dict().items():
        if key not in state:
            continue
        if own.shape != wider_state[key].shape:
            adapted[key] = _matched_rows(key, own, state[key], sources)
        elif key.endswith(POSITION_MAPS) and own.shape != state[key].shape:
            adapted[key] = F.interpolate(state[key][None, None], own.shape, mode="bilinear")[0, 0]
    load_weights(network, adapted, "it", replaceable=())


def _matched_rows(key: str, fresh: Tensor, stored: Tensor, sources: dict[int, np.ndarray]) -> Tensor:
    if fresh.shape[1:] != stored.shape[1:] or any(len(weights) != len(stored) for weights in sources.values()):
        raise OcuflowError(f"{key} differs")
    rows = fresh.clone()
    for output, weights in sources.items():
        rows[output] = torch.tensordot(torch.from_numpy(weights).to(stored.dtype), stored, dims=1)
    return rows

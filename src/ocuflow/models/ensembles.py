"""The networks of a run's folds, as one network."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import nn

from ocuflow.inference.card import BLEND
from ocuflow.models.blend import Blend, Member
from ocuflow.models.foundation import Foundation
from ocuflow.models.patch_head import HeadEnsemble, PatchHead


@dataclass(frozen=True)
class Ensemble:
    """A network, with the architecture and options from which `restore_model` builds it again."""

    network: nn.Module
    architecture: str
    options: dict[str, Any]


def join_networks(networks: Sequence[nn.Module], name: str, image_size: int, options: dict[str, Any]) -> Ensemble:
    """Return the network whose logits are the mean of these networks'. Foundation models keep one encoder."""
    first = networks[0]
    if name == "foundation":
        heads = []
        for network in networks:
            assert isinstance(network, Foundation)
            heads += heads_of(network)
        first.tuned = HeadEnsemble(heads)
        return Ensemble(first, name, options | {"heads": len(heads)})
    blend = Blend([Member(network, image_size) for network in networks])
    member = {"name": name, "image_size": image_size, "options": options}
    return Ensemble(blend, BLEND, {"members": [member] * len(networks)})


def heads_of(network: Foundation) -> list[PatchHead]:
    return list(network.tuned.heads) if isinstance(network.tuned, HeadEnsemble) else [network.tuned]

"""Creating a network by its name: one of ours, one of timm's, or a user's own."""

import importlib
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torchvision
from safetensors.torch import load_file
from torch import nn

from ocuflow.core.errors import OcuflowError, suggest
from ocuflow.core.schema import parse
from ocuflow.inference.card import BLEND
from ocuflow.models.attention import ATTENTION
from ocuflow.models.blend import Blend, Member
from ocuflow.models.classical import Classical, ForestScorer, LogisticScorer, SvmScorer
from ocuflow.models.foundation import Foundation
from ocuflow.models.inputs import INPUT_STATISTICS, InputStatistics, renormalise_inputs
from ocuflow.models.resnet import pcrnet, resnet
from ocuflow.models.standard_cnn import StandardCNN

Builder = Callable[..., nn.Module]

FORMAT_2_FOUNDATION = {"windows": 1, "attention": 0}


def _create_timm_model(name: str, num_classes: int, image_size: int, **options: Any) -> nn.Module:
    try:
        return timm.create_model(name, num_classes=num_classes, img_size=image_size, **options)
    except TypeError:  # convolutional networks take any size, and no argument for it
        return timm.create_model(name, num_classes=num_classes, **options)


def _create_alexnet(num_classes: int, image_size: int, **options: Any) -> nn.Module:
    return torchvision.models.alexnet(num_classes=num_classes, **options)


# The papers' other networks. Any other name of timm's works too.
TIMM_MODELS = (
    "vit_small_patch16_224",
    "swin_tiny_patch4_window7_224",
    "resmlp_12_224",
    "mixer_s16_224",
    "convnext_tiny",
    "pvt_v2_b1",
    "efficientnet_b0",
    "vgg16",
)
CLASSICAL = {"logistic_regression": LogisticScorer, "svm": SvmScorer, "random_forest": ForestScorer}
OWN_MODELS: dict[str, Builder] = {
    "pcrnet18": partial(pcrnet, 18),
    "pcrnet34": partial(pcrnet, 34),
    "resnet18": partial(resnet, 18, None),
    "resnet34": partial(resnet, 34, None),
    **{f"resnet18+{name}": partial(resnet, 18, attention) for name, attention in ATTENTION.items()},
    **{f"resnet34+{name}": partial(resnet, 34, attention) for name, attention in ATTENTION.items()},
    "standard_cnn": StandardCNN,
    "foundation": Foundation,
    "alexnet": _create_alexnet,
    **{name: partial(Classical, scorer) for name, scorer in CLASSICAL.items()},
}
MODELS = (*OWN_MODELS, *TIMM_MODELS)


def create_model(name: str, num_classes: int, image_size: int = 224, **options: Any) -> nn.Module:
    """Return a plain, untrained network that maps normalised N x 3 x size x size images to logits."""
    statistics = options.pop(INPUT_STATISTICS, None)
    try:
        network = find_builder(name)(num_classes=num_classes, image_size=image_size, **options)
    except (TypeError, KeyError) as error:
        raise OcuflowError(f"options of {name}: {error}") from None
    if statistics:
        backbone = network.frozen if isinstance(network, Foundation) else network
        renormalise_inputs(backbone, parse(InputStatistics, statistics, f"options.{INPUT_STATISTICS}: "))
    return network


def restore_model(name: str, num_classes: int, image_size: int, options: dict[str, Any], weights: Path) -> nn.Module:
    """Return a trained network from its safetensors file, in evaluation mode."""
    network = _create_for_loading(name, num_classes, image_size, options)
    network.load_state_dict(load_file(weights))
    return network.eval()


def as_in_format_2(architecture: str, options: dict[str, Any]) -> dict[str, Any]:
    """Return the options that build a network as packages of format 2 have it, whose defaults were others."""
    if architecture == BLEND:
        members = options["members"]
        return {"members": [each | {"options": as_in_format_2(each["name"], each["options"])} for each in members]}
    return options | FORMAT_2_FOUNDATION if architecture == "foundation" else options


def _create_for_loading(name: str, num_classes: int, image_size: int, options: dict[str, Any]) -> nn.Module:
    if name == BLEND:
        members = []
        for member in options["members"]:
            network = _create_for_loading(num_classes=num_classes, **member)
            members.append(Member(network, member["image_size"]))
        return Blend(members)
    if name.startswith("pcrnet"):
        # The prior only sets where training starts, and its mask file may be gone.
        options = {key: value for key, value in options.items() if key != "prior"}
    return create_model(name, num_classes, image_size, **options)


def is_timm_model(name: str) -> bool:
    return name not in OWN_MODELS and ":" not in name and timm.is_model(name)


def find_builder(name: str) -> Builder:
    """Return the function that creates the network called `name`."""
    if name in OWN_MODELS:
        return OWN_MODELS[name]
    if is_timm_model(name):
        return partial(_create_timm_model, name)
    if ":" in name:
        return _import_builder(name)
    raise OcuflowError(f"unknown model {name!r}; {suggest(name, MODELS)} (or a timm name, or module:function)")


def _import_builder(name: str) -> Builder:
    module, _, function = name.partition(":")
    # Stages run in the workspace, where a user keeps the module.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return getattr(importlib.import_module(module), function)
    except (ImportError, AttributeError) as error:
        raise OcuflowError(f"model {name}: {error}") from None

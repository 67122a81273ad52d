"""The model table."""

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
from ocuflow.models.attention import ATTENTION
from ocuflow.models.blend import Blend, Member
from ocuflow.models.classical import Classical, Forest, Logistic, SupportVectors
from ocuflow.models.foundation import Foundation
from ocuflow.models.resnet import pcrnet, resnet
from ocuflow.models.standard_cnn import StandardCNN

Builder = Callable[..., nn.Module]

BLEND = "blend"


def from_timm(name: str, num_classes: int, image_size: int, **options: Any) -> nn.Module:
    try:
        return timm.create_model(name, num_classes=num_classes, img_size=image_size, **options)
    except TypeError:  # convolutional networks take any size, and no argument for it
        return timm.create_model(name, num_classes=num_classes, **options)


def alexnet(num_classes: int, image_size: int, **options: Any) -> nn.Module:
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
CLASSICAL = {"logistic_regression": Logistic, "svm": SupportVectors, "random_forest": Forest}
OWN_MODELS: dict[str, Builder] = {
    **{f"pcrnet{depth}": partial(pcrnet, depth) for depth in (18, 34)},
    **{f"resnet{depth}": partial(resnet, depth, None) for depth in (18, 34)},
    **{
        f"resnet{depth}+{name}": partial(resnet, depth, block)
        for depth in (18, 34)
        for name, block in ATTENTION.items()
    },
    "standard_cnn": StandardCNN,
    "foundation": Foundation,
    "alexnet": alexnet,
    **{name: partial(Classical, scorer) for name, scorer in CLASSICAL.items()},
}
MODELS = (*OWN_MODELS, *TIMM_MODELS)


def create_model(name: str, num_classes: int, image_size: int = 224, **options: Any) -> nn.Module:
    """A plain, untrained network that maps normalised N x 3 x size x size images to logits."""
    try:
        return builder(name)(num_classes=num_classes, image_size=image_size, **options)
    except (TypeError, KeyError) as error:
        raise OcuflowError(f"options of {name}: {error}") from None


def restore_model(name: str, num_classes: int, image_size: int, options: dict[str, Any], weights: Path) -> nn.Module:
    network = _skeleton(name, num_classes, image_size, options)
    network.load_state_dict(load_file(weights))
    return network.eval()


def _skeleton(name: str, num_classes: int, image_size: int, options: dict[str, Any]) -> nn.Module:
    """An expert's mask only sets where training starts, and need not be here any more."""
    if name == BLEND:
        members = options["members"]
        return Blend([Member(_skeleton(num_classes=num_classes, **one), one["image_size"]) for one in members])
    own = {key: value for key, value in options.items() if not (key == "prior" and name.startswith("pcrnet"))}
    return create_model(name, num_classes, image_size, **own)


def is_timms(name: str) -> bool:
    return name not in OWN_MODELS and ":" not in name and timm.is_model(name)


def builder(name: str) -> Builder:
    if is_timms(name):
        return partial(from_timm, name)
    if name in OWN_MODELS:
        return OWN_MODELS[name]
    if ":" not in name:
        raise OcuflowError(f"unknown model {name!r}; {suggest(name, MODELS)} (or a timm name, or module:function)")
    module, _, function = name.partition(":")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # stages run in the workspace, where a user keeps the module
    try:
        return getattr(importlib.import_module(module), function)
    except (ImportError, AttributeError) as error:
        raise OcuflowError(f"model {name}: {error}") from None

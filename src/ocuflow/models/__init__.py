"""The model table."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import nn

from ocuflow.errors import OcuflowError, suggest
from ocuflow.models.resnet import pcrnet, resnet
from ocuflow.models.standard_cnn import StandardCNN

# Like timm's, every network has `forward_features` and `forward_head`; heatmaps are drawn between the two.
MODELS: dict[str, Callable[..., nn.Module]] = {
    "pcrnet18": partial(pcrnet, 18),
    "pcrnet34": partial(pcrnet, 34),
    "resnet18": partial(resnet, 18),
    "resnet34": partial(resnet, 34),
    "standard_cnn": StandardCNN,
}


def create_model(name: str, num_classes: int, image_size: int = 224, **options: Any) -> nn.Module:
    """A plain, untrained network that maps normalised N x 3 x size x size images to logits."""
    if name not in MODELS:
        raise OcuflowError(f"unknown model {name!r}; {suggest(name, MODELS)}")
    try:
        return MODELS[name](num_classes=num_classes, image_size=image_size, **options)
    except TypeError as error:
        raise OcuflowError(f"options of {name}: {error}") from None

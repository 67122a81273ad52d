"""The only module that knows albumentations."""

import warnings
from typing import Any

import albumentations as A
import numpy as np
import torch

from ocuflow.core.errors import OcuflowError, suggest
from ocuflow.inference.preprocessing import resize
from ocuflow.training.warps import can_warp, warp

TRANSFORMS = {
    name: member
    for name, member in vars(A).items()
    if isinstance(member, type) and issubclass(member, A.BasicTransform)
}


class Augmentation:
    def __init__(self, settings: dict[str, dict[str, Any]]) -> None:
        self.settings = settings
        self.pipeline = A.Compose([_transform(name, arguments) for name, arguments in settings.items()])

    def __call__(self, pixels: np.ndarray, key: tuple[int, ...]) -> np.ndarray:
        """The same key gives the same picture, whichever worker draws it."""
        self.pipeline.set_random_seed(_seed(key))
        augmented = self.pipeline(image=pixels)["image"]
        if augmented.dtype != np.uint8:
            raise OcuflowError(f"augment: expected 8-bit images, got {augmented.dtype}; networks normalise their input")
        return resize(augmented, len(pixels))

    @property
    def by_batch(self) -> bool:
        return can_warp(self.settings)

    def batch(self, pixels: torch.Tensor, key: tuple[int, ...]) -> torch.Tensor:
        return warp(pixels, self.settings, torch.Generator(pixels.device).manual_seed(_seed(key)))


def _seed(key: tuple[int, ...]) -> int:
    return int(np.random.SeedSequence(key).generate_state(1)[0])


def _transform(name: str, arguments: dict[str, Any]) -> A.BasicTransform:
    if name not in TRANSFORMS:
        raise OcuflowError(f"augment: unknown transform {name!r}; {suggest(name, TRANSFORMS)}")
    with warnings.catch_warnings():
        # An obsolete argument would only warn, and then be ignored.
        warnings.filterwarnings("error", message=".*not valid for transform")
        try:
            return TRANSFORMS[name](**arguments)
        except (UserWarning, TypeError, ValueError) as error:
            raise OcuflowError(f"augment.{name}: {' '.join(str(error).split())}") from None

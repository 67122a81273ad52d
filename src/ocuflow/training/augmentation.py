"""A recipe's augmentation. This is the only module that imports albumentations."""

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
    """Applies transforms, given by their albumentations names and arguments, to one image or to a batch.

    Every call takes a key that seeds it, so the result does not depend on which loader worker makes the call.
    """

    def __init__(self, settings: dict[str, dict[str, Any]]) -> None:
        self.settings = settings
        self.pipeline = A.Compose([_create_transform(name, arguments) for name, arguments in settings.items()])

    def __call__(self, pixels: np.ndarray, key: tuple[int, ...]) -> np.ndarray:
        """Return one augmented image, as large as the one given."""
        self.pipeline.set_random_seed(_seed(key))
        augmented = self.pipeline(image=pixels)["image"]
        if augmented.dtype != np.uint8:
            raise OcuflowError(f"augment: expected 8-bit images, got {augmented.dtype}; networks normalise their input")
        return resize(augmented, len(pixels))

    @property
    def supports_batches(self) -> bool:
        return can_warp(self.settings)

    def apply_to_batch(self, pixels: torch.Tensor, key: tuple[int, ...]) -> torch.Tensor:
        """Return the augmented batch, computed on its own device."""
        generator = torch.Generator(pixels.device).manual_seed(_seed(key))
        return warp(pixels, self.settings, generator)


def _seed(key: tuple[int, ...]) -> int:
    return int(np.random.SeedSequence(key).generate_state(1)[0])


def _create_transform(name: str, arguments: dict[str, Any]) -> A.BasicTransform:
    if name not in TRANSFORMS:
        raise OcuflowError(f"augment: unknown transform {name!r}; {suggest(name, TRANSFORMS)}")
    with warnings.catch_warnings():
        # An obsolete argument would only warn, and then be ignored.
        warnings.filterwarnings("error", message=".*not valid for transform")
        try:
            return TRANSFORMS[name](**arguments)
        except (UserWarning, TypeError, ValueError) as error:
            reason = " ".join(str(error).split())
            raise OcuflowError(f"augment.{name}: {reason}") from None

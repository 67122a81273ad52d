"""The only module that knows albumentations."""

import warnings
from typing import Any

import albumentations as A
import numpy as np

from ocuflow.errors import OcuflowError, suggest
from ocuflow.runtime.preprocessing import resize

TRANSFORMS = {
    name: member
    for name, member in vars(A).items()
    if isinstance(member, type) and issubclass(member, A.BasicTransform)
}


class Augmentation:
    def __init__(self, settings: dict[str, dict[str, Any]]) -> None:
        self.pipeline = A.Compose([_transform(name, arguments) for name, arguments in settings.items()])

    def __call__(self, pixels: np.ndarray, key: tuple[int, ...]) -> np.ndarray:
        """The same key gives the same picture, whichever worker draws it."""
        self.pipeline.set_random_seed(int(np.random.SeedSequence(key).generate_state(1)[0]))
        augmented = self.pipeline(image=pixels)["image"]
        if augmented.dtype != np.uint8:
            raise OcuflowError(f"augment: expected 8-bit images, got {augmented.dtype}; networks normalise their input")
        return resize(augmented, len(pixels))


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

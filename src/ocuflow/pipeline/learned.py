"""What a run's weights have learned from, counting all the weights that they went on from."""

from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self

import numpy as np

from ocuflow.core.storage import atomic
from ocuflow.data.task import TaskData

LEARNED = "learned.npz"


@dataclass(frozen=True)
class Learned:
    trained: np.ndarray  # the digests of the training images
    targets: np.ndarray  # theirs, with the auxiliary ones
    corrected: np.ndarray  # which targets were once learned otherwise, since the last fresh start
    seen: np.ndarray  # the digests of every image that was trained or validated on

    def write(self, folder: Path) -> None:
        with atomic(folder / LEARNED) as partial, partial.open("wb") as file:
            np.savez_compressed(file, **vars(self))

    @classmethod
    def read(cls, file: Path | IO[bytes]) -> Self:
        with np.load(file) as arrays:
            return cls(**arrays)


def all_targets(data: TaskData) -> np.ndarray:
    """Return the training split's targets, with the auxiliary ones after the findings'."""
    return np.hstack([data.targets("train"), data.auxiliary_targets("train")])


def seen_digests(folder: Path) -> list[str]:
    """Return the digests of the images on which the weights in a folder may never be scored as unseen."""
    return Learned.read(folder / LEARNED).seen.tolist()

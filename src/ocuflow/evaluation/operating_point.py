"""Where a model's thresholds lie, and what they were set for."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import logit

from ocuflow.inference.calibration import Promises
from ocuflow.inference.card import Card

TOLERANCE = 0.05  # in log odds; packaging the same weights again may move a threshold a little


@dataclass(frozen=True)
class OperatingPoint:
    thresholds: tuple[float, ...]
    promises: Promises | None  # packages of release 0.2.1 have none

    @classmethod
    def of(cls, card: Card) -> Self:
        return cls(card.calibration.thresholds, card.calibration.promises)

    def matches(self, other: Self) -> bool:
        """Return whether both were set for the same promises or, if neither has any, have the same thresholds."""
        if self.promises or other.promises:
            return self.promises == other.promises
        if len(self.thresholds) != len(other.thresholds):
            return False
        return np.allclose(logit(self.thresholds), logit(other.thresholds), rtol=0, atol=TOLERANCE)

"""Where a model's thresholds lie, and what they were set for."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import logit

from ocuflow.inference.card import Card

TOLERANCE = 0.05  # in log odds; packaging the same weights again may move a threshold a little


@dataclass(frozen=True)
class OperatingPoint:
    thresholds: tuple[float, ...]
    sensitivity: float | None  # as wanted in params.yaml
    recorded: bool  # packages of release 0.2.1 do not say what was wanted

    @classmethod
    def of(cls, card: Card) -> Self:
        return cls(card.calibration.thresholds, card.lineage.get("sensitivity"), "sensitivity" in card.lineage)

    def matches(self, other: Self) -> bool:
        """Return whether both were set for the same sensitivity or, if that is not known, have the same thresholds."""
        if self.recorded and other.recorded:
            return self.sensitivity == other.sensitivity
        if len(self.thresholds) != len(other.thresholds):
            return False
        return np.allclose(logit(self.thresholds), logit(other.thresholds), rtol=0, atol=TOLERANCE)

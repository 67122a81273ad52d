"""A model's answers beside the truth."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ocuflow.runtime.question import Calibration, Question


@dataclass(frozen=True)
class Scored:
    question: Question
    patients: np.ndarray
    targets: np.ndarray
    probabilities: np.ndarray
    calls: np.ndarray

    @classmethod
    def of(
        cls, question: Question, calibration: Calibration, patients: np.ndarray, targets: np.ndarray, logits: np.ndarray
    ) -> Self:
        probabilities = calibration.probabilities(question, logits)
        return cls(question, patients, targets, probabilities, calibration.calls(question, probabilities))

    def __len__(self) -> int:
        return len(self.patients)

    def __getitem__(self, rows: np.ndarray) -> "Scored":
        return Scored(
            self.question, self.patients[rows], self.targets[rows], self.probabilities[rows], self.calls[rows]
        )

    def patients_with(self, column: int, target: int = 1) -> int:
        return len(set(self.patients[self.targets[:, column] == target]))

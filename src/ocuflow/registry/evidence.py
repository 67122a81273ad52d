"""evidence.npz: which images a model has seen, and what it said of the test images. By digest, never by name."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from ocuflow.data.settings import SplitRule
from ocuflow.data.split import patient_key, split_of


@dataclass(frozen=True)
class Evidence:
    seen: np.ndarray  # in training or validation
    tested: np.ndarray
    probabilities: np.ndarray  # of the tested images

    def write(self, package: Path) -> None:
        np.savez(package / "evidence.npz", **vars(self))

    @classmethod
    def read(cls, package: Path) -> Self:
        with np.load(package / "evidence.npz") as arrays:
            return cls(**arrays)

    def seen_patients(self, manifest: pd.DataFrame, rule: SplitRule | None) -> pd.Series:
        """Which rows belong to a patient whom the model may know: by any image of theirs, or because the
        rule that split its data would have put them on the training side."""
        patients = manifest.patient.map(patient_key)
        seen = patients.isin(patients[manifest.digest.isin(self.seen.astype(str))])
        return seen | manifest.patient.map(lambda patient: split_of(patient, rule) != "test") if rule else seen

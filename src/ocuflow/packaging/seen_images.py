"""evidence.npz: which images a model has seen, and what it said of the test images. By digest, never by name."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from ocuflow.data.identities import Identities
from ocuflow.data.settings import SplitRule
from ocuflow.data.split import split_of


@dataclass(frozen=True)
class SeenImages:
    seen: np.ndarray  # in training or validation
    tested: np.ndarray
    probabilities: np.ndarray  # of the tested images

    def write(self, package: Path) -> None:
        np.savez(package / "evidence.npz", **vars(self))

    @classmethod
    def read(cls, package: Path) -> Self:
        with np.load(package / "evidence.npz") as arrays:
            return cls(**arrays)

    def seen_patients(self, manifest: pd.DataFrame, identities: Identities, rule: SplitRule | None) -> pd.Series:
        """Return which rows belong to a patient whom the model may know. `rule` is the one that split its data."""
        digests = self.seen.astype(str).tolist()
        seen = manifest.group.isin(manifest.group[identities.seen(manifest.digest, digests)])
        if rule is None or rule == identities.rule:
            return seen
        # Under another rule, the record does not follow a patient whose pictures have all been replaced.
        identifiers = manifest.get("identifier", manifest.patient)
        return seen | identifiers.map(lambda identifier: split_of(identifier, rule) != "test")

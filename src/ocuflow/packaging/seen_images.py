"""Which images a model has seen, and what it said of the test images. They are given by digest, never by name."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from ocuflow.data.identities import Identities
from ocuflow.data.settings import SplitRule
from ocuflow.data.split import split_of
from ocuflow.evaluation.predictions import Predictions

FILE = "evidence.npz"


@dataclass(frozen=True)
class SeenImages:
    seen: np.ndarray  # the digests of the training and validation images
    tested: np.ndarray  # those of the test images
    probabilities: np.ndarray  # of the test images; NaN where there was no answer

    @classmethod
    def from_test(cls, seen: Collection[str], test: Predictions) -> Self:
        return cls(np.array(list(seen), "S32"), np.array(test.images.digest, "S32"), test.probabilities)

    def write(self, package: Path) -> None:
        np.savez(package / FILE, **vars(self))

    @classmethod
    def read(cls, package: Path) -> Self:
        with np.load(package / FILE) as arrays:
            return cls(**arrays)

    @property
    def seen_digests(self) -> list[str]:
        """Return `seen` as text, as a manifest has it."""
        return self.seen.astype(str).tolist()

    def with_seen(self, sketches: Mapping[str, bytes]) -> Self:
        """Return these with more images counted as seen. `sketches` has each one's by its digest."""
        return replace(self, seen=np.array(sorted({*self.seen_digests, *sketches}), "S32"))

    def seen_patients(self, manifest: pd.DataFrame, identities: Identities, rule: SplitRule | None) -> pd.Series:
        """Return which rows belong to a patient whom the model may know. `rule` is the one that split its data."""
        seen_groups = manifest.group[identities.seen(manifest.digest, self.seen_digests)]
        seen = manifest.group.isin(seen_groups)
        if rule is None or rule == identities.rule:
            return seen
        # Under another rule, the record does not follow a patient whose pictures have all been replaced.
        identifiers = manifest.get("identifier", manifest.patient)
        return seen | identifiers.map(lambda identifier: split_of(identifier, rule) != "test")


def seen_sketches(package: Path) -> dict[str, bytes]:
    """Return the sketch of each image that a package has seen, by its digest. A package may not say."""
    return dict.fromkeys(SeenImages.read(package).seen_digests, b"") if (package / FILE).exists() else {}

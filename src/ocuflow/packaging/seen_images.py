"""Which images a model has seen, and what it said of the test images. They are given by digest, never by name."""

import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from ocuflow.data.identities import Identities
from ocuflow.data.settings import SplitRule
from ocuflow.data.sketches import SKETCH, find_copies
from ocuflow.data.split import split_of
from ocuflow.evaluation.predictions import Predictions
from ocuflow.inference.package import InvalidPackage

FILE = "evidence.npz"
MAX_BYTES = 2**30  # unpacked; enough for ten million images
NO_SKETCH = bytes(SKETCH.itemsize)


@dataclass(frozen=True)
class SeenImages:
    seen: np.ndarray  # the digests of the training and validation images
    tested: np.ndarray  # those of the test images
    probabilities: np.ndarray  # of the test images; NaN where there was no answer
    sketches: np.ndarray  # a row of bytes for each of `seen`; zeros where there is none, as in packages of 0.2.1

    @classmethod
    def from_test(cls, seen: Mapping[str, bytes], test: Predictions) -> Self:
        """Return the account of a model that has seen the images whose sketches `seen` has, by their digests."""
        return cls(tested=np.array(test.images.digest, "S32"), probabilities=test.probabilities, **_packed(seen))

    def write(self, package: Path) -> None:
        np.savez(package / FILE, **vars(self))

    @classmethod
    def read(cls, package: Path) -> Self:
        """Return a package's account, or raise `InvalidPackage`. The package may come from anyone."""
        path = package / FILE
        if not path.is_file():
            raise InvalidPackage(path, "no such file")
        try:
            arrays = _read_arrays(path)
            arrays.setdefault("sketches", np.zeros((len(arrays["seen"]), SKETCH.itemsize), np.uint8))
            found = cls(**arrays)
            found._check()
        except (ValueError, TypeError, KeyError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
            raise InvalidPackage(path, error) from None
        return found

    def _check(self) -> None:
        for digests in self.seen, self.tested:
            if digests.dtype.kind != "S" or digests.ndim != 1 or not digests.tobytes().isascii():
                raise ValueError("expected lists of digests")
        probabilities = self.probabilities
        if probabilities.dtype.kind != "f" or probabilities.ndim != 2 or len(probabilities) != len(self.tested):
            raise ValueError("expected a row of probabilities for each tested image")
        if self.sketches.dtype != np.uint8 or self.sketches.shape != (len(self.seen), SKETCH.itemsize):
            raise ValueError("expected a sketch for each seen image")

    @property
    def seen_digests(self) -> list[str]:
        """Return `seen` as text, as a manifest has it."""
        return self.seen.astype(str).tolist()

    @property
    def sketch_by_digest(self) -> dict[str, bytes]:
        """Return the sketch of each seen image, which is empty if there is none."""
        sketches = [row.tobytes() if row.any() else b"" for row in self.sketches]
        return dict(zip(self.seen_digests, sketches, strict=True))

    def with_seen(self, sketches: Mapping[str, bytes]) -> Self:
        """Return these with more images counted as seen. `sketches` has each one's by its digest."""
        return replace(self, **_packed(joined(self.sketch_by_digest, sketches)))

    def sketches_off_record(self, identities: Identities) -> list[bytes]:
        """Return the sketches of the images that a workspace has never had, such as a partner's."""
        recorded = set(identities.rows.digest.tolist())
        return [sketch for digest, sketch in self.sketch_by_digest.items() if sketch and digest not in recorded]

    def seen_patients(self, manifest: pd.DataFrame, identities: Identities, rule: SplitRule | None) -> pd.Series:
        """Return which rows belong to a patient whom the model may know. `rule` is the one that split its data."""
        copies = find_copies(identities.rows, manifest.digest, self.sketches_off_record(identities))
        seen_groups = manifest.group[identities.seen(manifest.digest, [*self.seen_digests, *copies])]
        seen = manifest.group.isin(seen_groups)
        if rule is None or rule == identities.rule:
            return seen
        # Under another rule, the record does not follow a patient whose pictures have all been replaced.
        identifiers = manifest.get("identifier", manifest.patient)
        return seen | identifiers.map(lambda identifier: split_of(identifier, rule) != "test")


def seen_sketches(*packages: Path) -> dict[str, bytes]:
    """Return the sketch of each image that any of the packages has seen, by its digest."""
    return joined(*(SeenImages.read(package).sketch_by_digest for package in packages))


def joined(*parts: Mapping[str, bytes]) -> dict[str, bytes]:
    """Return every digest of the parts, with its sketch if any part has one."""
    sketches: dict[str, bytes] = {}
    for part in parts:
        sketches |= {digest: sketch or sketches.get(digest, b"") for digest, sketch in part.items()}
    return sketches


def _packed(sketches: Mapping[str, bytes]) -> dict[str, np.ndarray]:
    """Return the fields `seen` and `sketches`. They are sorted by digest, so their order says nothing of patients."""
    digests = sorted(sketches)
    rows = np.frombuffer(b"".join(sketches[digest] or NO_SKETCH for digest in digests), np.uint8)
    return {"seen": np.array(digests, "S32"), "sketches": rows.reshape(-1, SKETCH.itemsize)}


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            raise ValueError(f"expected at most {MAX_BYTES:,} bytes once unpacked")
    with np.load(path) as arrays:
        return {name: np.asarray(array) for name, array in arrays.items()}

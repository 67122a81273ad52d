"""What tells a patient's data from everybody else's, in any file that a stage or a cache has written."""

import json
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self
from zipfile import BadZipFile

import numpy as np
import pandas as pd
from pyarrow import ArrowInvalid

from ocuflow.core.frames import write_csv, write_parquet
from ocuflow.core.storage import array_digest, file_digest, write_json
from ocuflow.data.erasure.mentions import Mentions
from ocuflow.data.store import drop_from_shard

# An object in DVC's cache has no name, so files are told by how they start.
PARQUET = b"PAR1"
SHARD = b"\x93NUMPY"
ARCHIVE = b"PK\x03\x04"
OWN_TABLES = (b"image,patient,group,", b"image,patient,split,labels,status,")
JSON = (b"[", b"{")
HEAD = 40
GALLERY = "gallery.json"
AUDIT = "audit.html"
SHOWN_BESIDE = {"manifest.parquet": AUDIT, GALLERY: "*.jpg"}  # pictures, by the file that lists them


@dataclass(frozen=True)
class Traces:
    digests: frozenset[str] = frozenset()  # of the files, in any version, that are theirs alone
    shared: frozenset[str] = frozenset()  # of the files that another patient has too
    datasets: frozenset[str] = frozenset()
    names: frozenset[tuple[str, str]] = frozenset()  # each image with its patient, as tables spell them
    patients: frozenset[str] = frozenset()  # as the record of identities has them
    mentions: Mentions = field(default_factory=Mentions)
    was_tested: bool = False

    def rows_in(self, table: pd.DataFrame, dataset: str = "") -> pd.Series:
        """Return which rows are theirs. A name counts only where no digest says, and only in their datasets."""
        cells = table.reindex(columns=["digest", "image", "patient", "dataset"]).astype(object).fillna("")
        names = zip(cells.image.tolist(), cells.patient.tolist(), strict=True)
        is_named = pd.Series([name in self.names for name in names], table.index, bool)
        is_named |= cells.patient.isin(self.patients)
        is_named &= cells.dataset.replace("", dataset).isin({"", *self.datasets})
        return cells.digest.isin(self.digests) | (is_named & cells.digest.isin({"", *self.shared}))

    def with_names_in(self, table: pd.DataFrame) -> Self:
        """Return the traces with the names that a table gives their files, since predictions have no digests."""
        if not {"digest", "image", "patient"} <= set(table):
            return self
        rows = table[table.digest.isin(self.digests)]
        names = set(zip(rows.image, rows.patient, strict=True))
        return replace(self, names=self.names | names, datasets=self.datasets | set(rows.get("dataset", ())))

    def are_in(self, path: Path, dataset: str = "") -> bool:
        """Return whether a file is one of theirs, or has rows of theirs."""
        head = _head(path)
        table = read_table(path)
        if table is not None and self.rows_in(table, dataset).any():
            return True
        if head.startswith(SHARD):
            return bool(self.pixels_in(path))
        if head.startswith(ARCHIVE) and self._are_in_archive(path):
            return True
        if head.startswith(JSON):
            with suppress(ValueError):
                value = json.loads(path.read_bytes())
                return self._without(value) != value
        return file_digest(path) in self.digests

    def erase_from(self, path: Path, dataset: str = "") -> None:
        """Take them out of a file that has them, and remove the pages beside it that may show them."""
        if path.name in SHOWN_BESIDE:
            for page in path.parent.glob(SHOWN_BESIDE[path.name]):
                page.unlink()
        head = _head(path)
        table = read_table(path)
        if table is not None:
            write = write_parquet if head.startswith(PARQUET) else write_csv
            write(table[~self.rows_in(table, dataset)], path)
        elif head.startswith(SHARD):
            drop_from_shard(path, self.digests)
        elif head.startswith(JSON):
            write_json(path, self._without(json.loads(path.read_bytes())))
        else:
            path.unlink()

    def pixels_in(self, path: Path) -> list[np.ndarray]:
        """Return their preprocessed images, if the file is a shard of the image store."""
        if not _head(path).startswith(SHARD):
            return []
        with suppress(ValueError, IndexError, EOFError):  # it is some other array
            rows = np.load(path, mmap_mode="r")
            places = np.flatnonzero(np.isin(rows["digest"].astype(str), list(self.digests)))
            return [np.array(rows["pixels"][place]) for place in places]
        return []

    def _are_in_archive(self, path: Path) -> bool:
        with suppress(ValueError, BadZipFile), np.load(path) as archive:
            for name in archive.files:
                if name.endswith("_images") and not self.digests.isdisjoint(map(array_digest, archive[name])):
                    return True
        return False

    def _without(self, value: Any) -> Any:
        """Return a list of digests, of lesions or of a gallery's examples, or a task's options, without theirs."""
        if isinstance(value, dict) and "marks" in value:
            return value | {"marks": self._without(value["marks"])}
        return [item for item in value if not self._is_theirs(item)] if isinstance(value, list) else value

    def _is_theirs(self, item: Any) -> bool:
        if not isinstance(item, dict):
            return isinstance(item, str) and item in self.digests
        is_unattributed = "photo" in item and "digest" not in item  # in a gallery of release 0.2.1
        return self.was_tested if is_unattributed else str(item.get("digest")) in self.digests


def read_table(path: Path) -> pd.DataFrame | None:
    """Return the rows of a Parquet file or of one of ocuflow's own CSV files, or None for any other file."""
    head = _head(path)
    if head.startswith(OWN_TABLES):
        return pd.read_csv(path, dtype=str, keep_default_na=False).replace(r"^'(?=[=+\-@\t\r])", "", regex=True)
    with suppress(ArrowInvalid):
        return pd.read_parquet(path) if head.startswith(PARQUET) else None
    return None


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(HEAD)

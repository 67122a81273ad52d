"""The list by which forgotten patients are kept out of later exports. It has no name and no picture in the clear."""

import base64
from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd

from ocuflow.core.storage import bytes_digest
from ocuflow.data.duplicates import Descriptors, recognise
from ocuflow.data.identities import hash_name
from ocuflow.data.sketches import find_copies


@dataclass(frozen=True)
class Name:
    """A patient's identifier and site, both sealed, in one dataset. The site is empty if none was stated."""

    dataset: str
    identifier: str
    site: str


@dataclass(frozen=True)
class Entry:
    key: str  # random; it stands for the patient in the receipt and in tags, and salts all that is sealed
    date: str
    names: list[Name]
    files: list[str]  # their sealed digests
    sketches: list[str]  # of their pictures, in base64
    shared: list[str]  # the sealed digests of other patients' files that show one of their pictures

    def seal(self, digest: str) -> str:
        return seal(self.key, digest)


def seal(key: str, digest: str) -> str:
    """Return a digest that cannot be compared with any other record's. An empty one stays empty."""
    return bytes_digest(f"{key} {digest}".encode()) if digest else ""


@dataclass(frozen=True)
class Forgotten:
    """The tables that its methods take have an image's `identifier`, `scope`, `digest` and `descriptor`."""

    entries: list[Entry]

    def has_name(self, dataset: str, images: pd.DataFrame) -> pd.Series:
        """Return which images bear a forgotten identifier. In another dataset, it counts only with its site."""
        identifiers = images.identifier.map(hash_name)
        sites = images.scope.map(hash_name)
        is_forgotten = pd.Series(False, images.index)
        for entry in self.entries:
            sealed_identifiers = identifiers.map(entry.seal)
            for name in entry.names:
                sealed_sites = sites[sealed_identifiers == name.identifier].map(entry.seal)
                may_be_theirs = name.dataset == dataset and (sealed_sites == "") | (name.site == "")
                is_theirs = may_be_theirs | ((sealed_sites == name.site) & (name.site != ""))
                is_forgotten[is_theirs.index[is_theirs]] = True
        return is_forgotten

    def has_file(self, images: pd.DataFrame) -> pd.Series:
        """Return which images are the very files that were forgotten."""
        is_forgotten = pd.Series(False, images.index)
        for entry in self.entries:
            is_forgotten |= images.digest.map(entry.seal).isin(entry.files)
        return is_forgotten

    def has_picture(self, images: pd.DataFrame) -> pd.Series:
        """Return which images show a forgotten picture, in whatever file."""
        sketches = [base64.b64decode(sketch) for entry in self.entries for sketch in entry.sketches]
        return self.has_file(images) | images.digest.isin(find_copies(images, images.digest, sketches))

    def among(self, dataset: str, images: pd.DataFrame, record: pd.DataFrame) -> pd.Series:
        """Return which of an export's images are a forgotten patient's. `images` also has `person`.

        An export may number its patients anew. So a forgotten picture marks its patient under any identifier, and a
        patient with a picture that is still on record is somebody else.
        """

        def whole_patients(rows: pd.Series) -> pd.Series:
            return images.person.isin(images.person[rows.index[rows]])

        is_likely = whole_patients(self.has_name(dataset, images) | self.has_picture(images))
        is_another = whole_patients(_is_on_record(images[is_likely], record[~self._is_shared(record.digest)]))
        return whole_patients(self.has_file(images)) | (is_likely & ~is_another)

    def _is_shared(self, digests: pd.Series) -> pd.Series:
        is_shared = pd.Series(False, digests.index)
        for entry in self.entries:
            if entry.shared:
                is_shared |= digests.map(entry.seal).isin(entry.shared)
        return is_shared


def pack_sketches(sketches: Iterable[bytes]) -> list[str]:
    return sorted({base64.b64encode(sketch).decode() for sketch in sketches if sketch})


def _is_on_record(images: pd.DataFrame, record: pd.DataFrame) -> pd.Series:
    return images.digest.isin(record.digest) | shows_picture(images, record)


def shows_picture(images: pd.DataFrame, others: pd.DataFrame) -> pd.Series:
    """Return which images show a picture that one of the others does. Both tables have `descriptor`."""
    described = images.descriptor[images.descriptor != b""]
    places = recognise(Descriptors.of(described), Descriptors.of(others.descriptor))
    return pd.Series(images.index.isin(described.index[places >= 0]), images.index)

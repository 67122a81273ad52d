"""Sketches: 72 bytes by which a package knows a picture again, and from which the picture cannot be rebuilt.

A package leaves the clinic, so it cannot hold the record's descriptors, whose thumbnails can be looked at. A sketch
keeps only random projections of them: the signs of some for the signature (SimHash), and a few for the thumbnail.
"""

import hashlib
from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd
from scipy.fft import dct

from ocuflow.data.duplicates import Descriptors, recognise

SIGNS = 80  # for each quarter of a signature, so that a mirror still only negates some quarters
SUMS = 16
SKETCH = np.dtype([("signs", np.uint8, (4, SIGNS // 8)), ("sums", "<i2", SUMS)])
SIGN_CORRELATION = np.sqrt(2 / np.pi)  # of a normal variable with its own sign


def sketches_of(record: pd.DataFrame, digests: Iterable[str]) -> dict[str, bytes]:
    """Return each file's sketch by its digest. It is empty unless the record of identities describes the file."""
    sketches = dict.fromkeys(digests, b"")
    described = _descriptors(record, sketches)
    projected = _projected(Descriptors.of(described))
    rows = np.zeros(len(described), SKETCH)
    rows["signs"] = np.packbits(projected.signatures > 0, axis=-1)
    rows["sums"] = projected.thumbnails.round()
    return sketches | {digest: row.tobytes() for digest, row in zip(described.index, rows, strict=True)}


def find_copies(record: pd.DataFrame, digests: Iterable[str], sketches: Collection[bytes]) -> list[str]:
    """Return those of the digests whose files show one of the sketched pictures. The record describes the files."""
    described = _descriptors(record, digests)
    rows = np.frombuffer(b"".join(sketches), SKETCH)
    known = Descriptors(2.0 * np.unpackbits(rows["signs"], axis=-1) - 1, rows["sums"])
    places = recognise(_projected(Descriptors.of(described)), known, SIGN_CORRELATION)
    return described.index[places >= 0].tolist()


def _descriptors(record: pd.DataFrame, digests: Iterable[str]) -> pd.Series:
    rows = record[record.digest.isin(set(digests)) & (record.descriptor != b"")]
    return rows.drop_duplicates("digest").set_index("digest").descriptor


def _projected(descriptors: Descriptors) -> Descriptors:
    return Descriptors(_project(descriptors.signatures, SIGNS), _project(descriptors.thumbnails, SUMS))


def _project(vectors: np.ndarray, count: int) -> np.ndarray:
    """Return the first coordinates after a fixed, random rotation. Packages depend on it, so it must never change."""
    length = vectors.shape[-1]
    coins = np.frombuffer(hashlib.shake_128(b"ocuflow").digest(length), np.uint8) % 2
    return dct(vectors * (2 * coins.astype(np.float32) - 1), norm="ortho")[..., :count]

"""Splitting by patient. A split is a function of the identifier alone, so new data never moves anyone."""

import hashlib
import re
import unicodedata

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ocuflow.data.manifest import LEAK, OK, SPLITS, leave_out
from ocuflow.data.settings import SplitRule


def patient_key(patient: str) -> str:
    """Spreadsheets drop leading zeros and typists change case; neither may move a patient."""
    return re.sub(r"^0+(?=.)", "", unicodedata.normalize("NFKC", patient).strip().casefold())


def split_of(patient: str, rule: SplitRule) -> str:
    position = _position(f"{rule.seed}:{patient_key(patient)}")
    return "test" if position < rule.test else "val" if position < rule.test + rule.val else "train"


def fold_of(group: str, folds: int) -> int:
    return int(_position(f"fold:{group}") * folds)


def _position(text: str) -> float:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8]) / 2**64


def assign_splits(manifest: pd.DataFrame, rule: SplitRule, copies: np.ndarray) -> pd.DataFrame:
    """Fill `split` and `group`. Leave out what would put a patient, or a pair of rows in `copies`, in two splits."""
    patients = manifest.patient.map(patient_key)
    hashed = manifest.patient.map(lambda patient: split_of(patient, rule))
    given = manifest.split.where(manifest.split != "")
    carved = (given == "train") & ~hashed.isin(given.dropna().unique())  # a split that the source lacks
    split = given.mask(carved, hashed)
    split = split.fillna(split.groupby(patients).transform("first")).fillna(hashed)

    # A given test set stays whole. Otherwise the training side stays, since a champion may have seen it.
    precedence = SPLITS[::-1] if given.notna().any() else SPLITS
    rank = split.map({name: place for place, name in enumerate(precedence)}).where(manifest.status == OK)
    shared = rank > rank.groupby(patients).transform("min")
    manifest = leave_out(manifest, shared, f"{LEAK}: the patient is in another split too")
    linked = _linked(patients, copies)
    copied = rank > rank.groupby(linked).transform("min")
    manifest = leave_out(manifest, copied, f"{LEAK}: the patient shares an image with one in another split")
    return manifest.assign(
        split=split.where(manifest.status == OK, ""), group=patients.groupby(linked).transform("first")
    )


def _linked(patients: pd.Series, copies: np.ndarray) -> np.ndarray:
    """A number per group of patients joined by copies: two identifiers with one photograph may be one person."""
    codes, distinct = pd.factorize(patients)
    edges = coo_array((np.ones(len(copies)), (codes[copies[:, 0]], codes[copies[:, 1]])), shape=(len(distinct),) * 2)
    return connected_components(edges, directed=False)[1][codes]

"""Splitting by patient. A new patient's split is a function of the identifier, and a known patient stays put."""

import hashlib
from dataclasses import dataclass

import pandas as pd

from ocuflow.data.manifest import LEAK, OK, SPLITS, leave_out
from ocuflow.data.settings import SplitRule
from ocuflow.inference.people import patient_key

RANKS = {name: rank for rank, name in enumerate(SPLITS)}  # the higher, the less a model has learned from it
TRAIN = RANKS["train"]

# A given split below both of these is too small to judge by, and is filled up like one that is not given.
FEW_PATIENTS = 30
FEW_SHARE = 0.03


@dataclass(frozen=True)
class PastSplits:
    """What is recorded of each image's person, as a rank in SPLITS, or NaN for a person who is new."""

    last: pd.Series  # where they were put when the source said the same as now
    usual: pd.Series  # where they belong if the source says nothing
    limit: pd.Series  # the furthest from training that they may be


def split_of(identifier: str, rule: SplitRule) -> str:
    """Return the split of a patient who is new."""
    position = _position(f"{rule.seed}:{patient_key(identifier)}")
    if position < rule.test:
        return "test"
    return "val" if position < rule.test + rule.val else "train"


def _position(text: str) -> float:
    """Return a number from 0 to 1 that is evenly spread over texts."""
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8]) / 2**64


def propose_splits(manifest: pd.DataFrame, rule: SplitRule, past: PastSplits) -> pd.Series:
    """Return a split for each row, from its `identifier`, its `patient` and the `split` that the source gives it."""
    hashed = {identifier: RANKS[split_of(identifier, rule)] for identifier in manifest.identifier.unique().tolist()}
    usual = past.usual.fillna(manifest.identifier.map(hashed))
    given = manifest.split.map(RANKS).astype(float)

    sizes = manifest.patient.groupby(given).nunique()
    supplied = sizes.index[(sizes >= FEW_PATIENTS) | (sizes >= FEW_SHARE * sizes.sum())]
    is_carved = (given == TRAIN) & ~usual.isin(supplied)  # a split that the source lacks comes out of training
    ranks = past.last.fillna(given.mask(is_carved, usual))
    ranks = ranks.fillna(ranks.groupby(manifest.patient).transform("first")).fillna(usual)
    return ranks.map(dict(enumerate(SPLITS))).astype(str)


def leave_out_leaks(manifest: pd.DataFrame, splits: pd.Series, persons: pd.Series, past: PastSplits) -> pd.DataFrame:
    """Return the manifest with `splits`, less the rows that would put a person in two, now or over time."""
    ranks = splits.map(RANKS)
    reason = f"{LEAK}: the patient has been in a split that models learn more from"
    checked = leave_out(manifest, ranks > past.limit, reason)

    # A given test set stays whole. Otherwise the training side stays.
    precedence = -ranks if (manifest.split != "").any() else ranks
    for owners, reason in (
        (manifest.patient, "the patient is in another split too"),
        (persons, "the patient shares an image or an identifier with one in another split"),
    ):
        first = precedence.where(checked.status == OK).groupby(owners).transform("min")
        checked = leave_out(checked, precedence > first, f"{LEAK}: {reason}")
    return checked.assign(split=splits.where(checked.status == OK, ""))

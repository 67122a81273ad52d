"""What could spoil a model trained on this data. Counts only: the summary may go into git."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ocuflow.data.ingestion import IngestedDataset
from ocuflow.data.manifest import MISSING, OK, SPLITS, causes, indicators, usable

SHORTCUT_AUC = 0.7
SHORTCUT_CASES = 10  # the fewest images with a finding, and without it, to judge by
FOLDS = 5


@dataclass(frozen=True)
class Audit:
    """A dataset's counts, as the validate stage stores them."""

    images: dict[str, int]  # by split
    patients: dict[str, int]
    findings: dict[str, dict[str, int]]  # by finding, then by split or `left_out`
    left_out: dict[str, int]  # by cause
    unlisted: int
    copies: int
    copies_between_patients: int
    copies_with_other_labels: int
    shortcuts: dict[str, dict[str, float]]  # by attribute, then by the finding that it predicts
    # Whether each attribute could be judged at all. The audits of release 0.2.1 do not say.
    shortcuts_checked: dict[str, bool] | None = None


def audit(ingested: IngestedDataset) -> Audit:
    """Return what was used and what was left out, with the copies and shortcuts found."""
    manifest = ingested.manifest
    used = usable(manifest)
    left_out = manifest[manifest.status != OK]
    present = manifest[causes(manifest) != MISSING]
    label_counts = indicators(present.labels).groupby(present.split.replace("", "left_out")).sum()
    pairs = copy_pairs(ingested)
    judged = _judged_findings(used)
    return Audit(
        images=used.split.value_counts().reindex(SPLITS, fill_value=0).to_dict(),
        patients=used.groupby("split").patient.nunique().reindex(SPLITS, fill_value=0).to_dict(),
        findings=label_counts.reindex([*SPLITS, "left_out"], fill_value=0).to_dict(),
        left_out=causes(left_out).value_counts().sort_index().to_dict(),
        unlisted=len(ingested.source.unlisted),
        copies=len(pairs),
        copies_between_patients=int((pairs.patient != pairs.other_patient).sum()),
        copies_with_other_labels=int((pairs.labels != pairs.other_labels).sum()),
        shortcuts=shortcuts(used),
        shortcuts_checked={
            name: values.nunique() > 1 and not judged.empty for name, values in _attributes(used).items()
        },
    )


def copy_pairs(ingested: IngestedDataset) -> pd.DataFrame:
    """Return a row for each pair of copies, starting with the pairs that belong to two patients."""
    images = ingested.manifest[["image", "patient", "labels", "split"]]
    first = images.loc[ingested.copies[:, 0]].reset_index(drop=True)
    second = images.loc[ingested.copies[:, 1]].reset_index(drop=True)
    pairs = first.join(second.add_prefix("other_"))
    is_one_patient = pairs.patient == pairs.other_patient
    return pairs.iloc[np.argsort(is_one_patient, kind="stable")]


def shortcuts(images: pd.DataFrame) -> dict[str, dict[str, float]]:
    """Return the cross-validated AUC with which size, site or camera alone predicts a finding, where it is high."""
    y_true = _judged_findings(images)
    folds = pd.factorize(images.group, sort=True)[0] % FOLDS
    found = {}
    for attribute, values in _attributes(images).items():
        if values.nunique() < 2:
            continue
        y_score = _excess_prevalence(y_true, values, folds)
        # The Mann-Whitney statistic, for all findings at once.
        positives = y_true.sum()
        rank_sums = y_score.rank().where(y_true).sum()
        aucs = (rank_sums - positives * (positives + 1) / 2) / (positives * (len(y_true) - positives))
        high = aucs[aucs >= SHORTCUT_AUC]
        if len(high):
            found[attribute] = high.round(3).to_dict()
    return found


def _attributes(images: pd.DataFrame) -> dict[str, pd.Series]:
    return {"image size": images.width + "x" + images.height, "site": images.site, "camera": images.camera}


def _judged_findings(images: pd.DataFrame) -> pd.DataFrame:
    """Return the indicators of the findings that enough images have, and enough lack."""
    y_true = indicators(images.labels)
    return y_true.loc[:, y_true.sum().between(SHORTCUT_CASES, len(y_true) - SHORTCUT_CASES)]


def _excess_prevalence(y_true: pd.DataFrame, values: pd.Series, folds: np.ndarray) -> pd.DataFrame:
    """Return how much more common each finding is, in the other folds, among images that share a row's value."""
    excess = np.zeros(y_true.shape)
    for fold in range(FOLDS):
        is_held_out = folds == fold
        training = y_true[~is_held_out]
        by_value = training.groupby(values[~is_held_out]).mean() - training.mean()
        excess[is_held_out] = by_value.reindex(values[is_held_out]).fillna(0)
    return pd.DataFrame(excess, y_true.index, y_true.columns)

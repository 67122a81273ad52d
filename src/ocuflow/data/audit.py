"""What could spoil a model trained on this data. Counts only: the summary may go into git."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ocuflow.data import manifest as m
from ocuflow.data.ingestion import IngestedDataset
from ocuflow.evaluation.rates import auc

SHORTCUT_AUC = 0.7
SHORTCUT_CASES = 10
FOLDS = 5


@dataclass(frozen=True)
class Audit:
    images: dict[str, int]  # by split
    patients: dict[str, int]
    findings: dict[str, dict[str, int]]  # by finding, then by split or `left_out`
    left_out: dict[str, int]  # by cause
    unlisted: int
    copies: int
    copies_between_patients: int
    copies_with_other_labels: int
    shortcuts: dict[str, dict[str, float]]  # by attribute, then by the finding that it predicts


def audit(ingested: IngestedDataset) -> Audit:
    manifest, usable = ingested.manifest, m.usable(ingested.manifest)
    present = manifest[m.causes(manifest) != m.MISSING]
    places = [*m.SPLITS, "left_out"]
    counts = m.indicators(present.labels).groupby(present.split.replace("", "left_out")).sum()
    pairs = copy_pairs(ingested)
    return Audit(
        images=usable.split.value_counts().reindex(m.SPLITS, fill_value=0).to_dict(),
        patients=usable.groupby("split").patient.nunique().reindex(m.SPLITS, fill_value=0).to_dict(),
        findings=counts.reindex(places, fill_value=0).to_dict(),
        left_out=m.causes(manifest[manifest.status != m.OK]).value_counts().sort_index().to_dict(),
        unlisted=len(ingested.source.unlisted),
        copies=len(pairs),
        copies_between_patients=int((pairs.patient != pairs.other_patient).sum()),
        copies_with_other_labels=int((pairs.labels != pairs.other_labels).sum()),
        shortcuts=shortcuts(usable),
    )


def copy_pairs(ingested: IngestedDataset) -> pd.DataFrame:
    one, other = (
        ingested.manifest.loc[rows, ["image", "patient", "labels", "split"]].reset_index(drop=True)
        for rows in ingested.copies.T
    )
    pairs = one.join(other.add_prefix("other_"))
    return pairs.iloc[np.argsort(pairs.patient == pairs.other_patient, kind="stable")]  # between patients first


def shortcuts(usable: pd.DataFrame) -> dict[str, dict[str, float]]:
    """Findings that can be told from where or how an image was taken, by the rates among other patients."""
    attributes = {"image size": usable.width + "x" + usable.height, "site": usable.site, "camera": usable.camera}
    labels = m.indicators(usable.labels)
    labels = labels.loc[:, labels.sum().between(SHORTCUT_CASES, len(labels) - SHORTCUT_CASES)]
    fold = pd.factorize(usable.group, sort=True)[0] % FOLDS
    found = {}
    for attribute, values in attributes.items():
        if values.nunique() < 2:
            continue
        excess = np.zeros(labels.shape)
        for held in (fold == k for k in range(FOLDS)):
            rates = labels[~held].groupby(values[~held]).mean() - labels[~held].mean()
            excess[held] = rates.reindex(values[held]).fillna(0)
        everyone = np.ones((1, len(labels)))
        scores = {name: auc(labels[name].to_numpy(), excess[:, i], everyone).item() for i, name in enumerate(labels)}
        if telling := {name: round(score, 3) for name, score in scores.items() if score >= SHORTCUT_AUC}:
            found[attribute] = telling
    return found

"""What could spoil a model trained on this data. Counts only: the summary may go into git."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ocuflow.core.task_spec import UNKNOWN
from ocuflow.data.confounds import CONFOUNDED_AUC, find_confounds, predictive_auc
from ocuflow.data.ingestion import IngestedDataset
from ocuflow.data.manifest import MISSING, OK, SPLITS, causes, indicators, usable

SHORTCUT_CASES = 10  # the fewest images with a finding, and without it, to judge by
OUTLINE_STEP = 0.2  # in a camera's signature
MAX_SOURCES = 16  # that are counted one by one
OTHER_SOURCES = "all others"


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
    sources: dict[str, dict[str, Any]] = field(default_factory=dict)  # each one's `images`, `patients` and `labels`
    confounds: dict[str, float] = field(default_factory=dict)  # by finding, the AUC of the source alone


def audit(ingested: IngestedDataset) -> Audit:
    """Return what was used and what was left out, with the sources, copies and shortcuts found."""
    manifest = ingested.manifest
    used = usable(manifest)
    left_out = manifest[manifest.status != OK]
    present = manifest[causes(manifest) != MISSING]
    label_counts = indicators(present.labels).groupby(present.split.replace("", "left_out")).sum()
    pairs = copy_pairs(ingested)
    judged = _judged_targets(used)
    attributes = _attributes(used, ingested.signatures[manifest.status == OK])
    confounds = find_confounds(used, judged.to_numpy(), list(judged.columns))
    return Audit(
        images=used.split.value_counts().reindex(SPLITS, fill_value=0).to_dict(),
        patients=used.groupby("split").patient.nunique().reindex(SPLITS, fill_value=0).to_dict(),
        findings=label_counts.reindex([*SPLITS, "left_out"], fill_value=0).to_dict(),
        left_out=causes(left_out).value_counts().sort_index().to_dict(),
        unlisted=len(ingested.source.unlisted),
        copies=len(pairs),
        copies_between_patients=int((pairs.patient != pairs.other_patient).sum()),
        copies_with_other_labels=int((pairs.labels != pairs.other_labels).sum()),
        shortcuts=shortcuts(attributes, judged, used.group),
        shortcuts_checked={name: values.nunique() > 1 and not judged.empty for name, values in attributes.items()},
        sources=_source_counts(used),
        confounds={confound.finding: round(confound.auc, 3) for confound in confounds},
    )


def copy_pairs(ingested: IngestedDataset) -> pd.DataFrame:
    """Return a row for each pair of copies, starting with the pairs that belong to two patients."""
    images = ingested.manifest[["image", "patient", "labels", "split"]]
    first = images.loc[ingested.copies[:, 0]].reset_index(drop=True)
    second = images.loc[ingested.copies[:, 1]].reset_index(drop=True)
    pairs = first.join(second.add_prefix("other_"))
    is_one_patient = pairs.patient == pairs.other_patient
    return pairs.iloc[np.argsort(is_one_patient, kind="stable")]


def shortcuts(
    attributes: dict[str, pd.Series], y_true: pd.DataFrame, patients: pd.Series
) -> dict[str, dict[str, float]]:
    """Return the cross-validated AUC with which each attribute alone predicts a finding, where it is high."""
    found: dict[str, dict[str, float]] = {}
    for attribute, values in attributes.items():
        for finding in y_true if values.nunique() > 1 else ():
            auc = predictive_auc(values.to_numpy(), y_true[finding].to_numpy(), patients.to_numpy())
            if auc >= CONFOUNDED_AUC:
                found.setdefault(attribute, {})[str(finding)] = round(auc, 3)
    return found


def _attributes(images: pd.DataFrame, signatures: np.ndarray) -> dict[str, pd.Series]:
    """Return what may give a finding away. The outline is taken more finely than in a source."""
    outlines = np.unique(np.rint(signatures / OUTLINE_STEP).astype(int), axis=0, return_inverse=True)[1]
    return {
        "image size": images.width + "x" + images.height,
        "site": images.site,
        "stated camera": images.camera,
        "outline": pd.Series(outlines),
    }


def _judged_targets(images: pd.DataFrame) -> pd.DataFrame:
    """Return 1, 0 or UNKNOWN for each of the findings that enough images have, and enough lack."""
    present = indicators(images.labels)
    y_true = present.astype(np.int8).mask(indicators(images.unknown, present.columns), UNKNOWN)
    return y_true.loc[:, np.minimum((y_true == 1).sum(), (y_true == 0).sum()) >= SHORTCUT_CASES]


def _source_counts(images: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """Return each source's numbers of images, patients and labels, starting with the largest."""
    sizes = images.source.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    names = images.source.where(images.source.isin(sizes.index[:MAX_SOURCES]), OTHER_SOURCES)
    labels = indicators(images.labels).groupby(names).sum()
    counts = {}
    for name in [*sizes.index[:MAX_SOURCES], OTHER_SOURCES][: len(sizes)]:
        rows = images[names == name]
        counts[name] = {"images": len(rows), "patients": rows.patient.nunique(), "labels": labels.loc[name].to_dict()}
    return counts

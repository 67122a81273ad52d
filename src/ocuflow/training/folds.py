"""Folds for cross-validation, which keep a patient whole and share each finding out evenly."""

import numpy as np
import pandas as pd

from ocuflow.core.errors import OcuflowError
from ocuflow.core.storage import fingerprint


def assign_folds(groups: pd.Series, targets: np.ndarray, folds: int) -> np.ndarray:
    """Return each image's fold, counted from 0, given its patient's group and its targets.

    Patients with the same rarest finding are put in the order of a hash of their names, and cut into equal parts.
    New patients shift those cuts a little, so only the few patients next to a cut can change folds.
    """
    has_finding = pd.DataFrame(targets == 1).groupby(groups.to_numpy()).any()
    has_finding["none"] = True  # and so never rarer than a finding
    rarest_first = has_finding.sum().sort_values(kind="stable").index
    strata = has_finding[rarest_first].to_numpy().argmax(axis=1)

    positions = has_finding.index.to_series().map(_position)
    by_stratum = positions.groupby(strata)
    # A patient's own position is added, or all the very rare findings would be in the first fold.
    quantiles = (by_stratum.rank(method="first") - 1 + positions) / by_stratum.transform("size")
    fold_of_group = (quantiles * folds).astype(int)
    if fold_of_group.nunique() < folds:
        raise OcuflowError(f"folds: {len(positions)} patients are too few for {folds} folds")
    return groups.map(fold_of_group).to_numpy()


def _position(group: str) -> float:
    """Return a number from 0 to 1 that is evenly spread over groups."""
    return int(fingerprint("fold", group)[:8], 16) / 16**8

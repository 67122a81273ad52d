"""The manifest: a row per image, every cell text."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

SPLITS = ("train", "val", "test")
# Labels that tasks may use, but that count for nothing in a dataset's audit, splits and checks.
EXTRA_COLUMNS = ["extra_labels", "extra_unknown"]
COLUMNS = [
    "image",
    "patient",
    "split",
    "labels",
    "status",
    "unknown",  # the findings that nobody graded
    "eye",
    "age",
    "sex",
    "site",
    "camera",
    "width",
    "height",
    "digest",  # of the file
    "group",  # the patient, with any others who may be the same person
    "identifier",  # the patient without a site
    *EXTRA_COLUMNS,
    "source",  # the site, and the camera as stated and as the pixels show it
]

OK = "ok"
# Any other status is one of these, then optionally ": " and the details.
MISSING = "missing"
UNREADABLE = "unreadable"
UNGRADABLE = "ungradable"
NO_PATIENT = "no patient"
CONFLICT = "conflicting rows"
UNLABELLED = "unlabelled"
LEAK = "would leak"
BAD = (UNREADABLE, UNGRADABLE, NO_PATIENT, CONFLICT)


def join(findings: Iterable[str]) -> str:
    return ";".join(findings)


def causes(manifest: pd.DataFrame) -> pd.Series:
    """Return each row's status without its details."""
    return manifest.status.str.replace(r":.*", "", regex=True)


def leave_out(manifest: pd.DataFrame, rows: pd.Series, status: str | pd.Series) -> pd.DataFrame:
    """Return the manifest with `status` for these rows. A row that is left out already keeps its reason."""
    return manifest.assign(status=manifest.status.mask(rows & (manifest.status == OK), status))


def usable(manifest: pd.DataFrame) -> pd.DataFrame:
    """Return the rows that are not left out."""
    return manifest[manifest.status == OK].reset_index(drop=True)


def indicators(cells: pd.Series, findings: Iterable[str] | None = None) -> pd.DataFrame:
    """Return a boolean column per finding, from cells of joined findings. By default, all that occur have one."""
    codes, distinct_cells = pd.factorize(cells)
    label_sets = [set(cell.split(";")) - {""} for cell in distinct_cells]
    columns = sorted(set().union(*label_sets)) if findings is None else list(findings)
    rows = []
    for labels in label_sets:
        rows.append([finding in labels for finding in columns])
    return pd.DataFrame(rows, columns=columns, dtype=bool).iloc[codes].set_axis(cells.index)


def join_indicators(flags: pd.DataFrame) -> pd.Series:
    """Return a cell of joined findings for each row, from a boolean column per finding."""
    distinct_rows, codes = np.unique(flags.to_numpy(bool), axis=0, return_inverse=True)
    cells = pd.Series([join(flags.columns[row]) for row in distinct_rows], dtype=str)
    return cells.iloc[codes].set_axis(flags.index)

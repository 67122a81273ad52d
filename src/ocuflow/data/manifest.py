"""The manifest: a row per image, every cell text."""

from collections.abc import Iterable

import pandas as pd

SPLITS = ("train", "val", "test")
COLUMNS = [
    *("image", "patient", "split", "labels", "status"),
    *("unknown", "eye", "age", "sex", "site", "camera", "width", "height", "digest", "group", "identifier"),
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
    return manifest.status.str.replace(r":.*", "", regex=True)


def leave_out(manifest: pd.DataFrame, rows: pd.Series, status: str | pd.Series) -> pd.DataFrame:
    """The first reason found for an image is the one that stays."""
    return manifest.assign(status=manifest.status.mask(rows & (manifest.status == OK), status))


def usable(manifest: pd.DataFrame) -> pd.DataFrame:
    return manifest[manifest.status == OK].reset_index(drop=True)


def indicators(cells: pd.Series, findings: Iterable[str] | None = None) -> pd.DataFrame:
    """A boolean column per finding, from cells of joined findings."""
    codes, distinct = pd.factorize(cells)
    sets = [set(cell.split(";")) - {""} for cell in distinct]
    columns = sorted(set().union(*sets)) if findings is None else list(findings)
    table = pd.DataFrame([[name in found for name in columns] for found in sets], columns=columns, dtype=bool)
    return table.iloc[codes].set_axis(cells.index)

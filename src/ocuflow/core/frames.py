"""Saving data frames: Parquet between stages, CSV for people."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock

from ocuflow.core.storage import atomic


def write_parquet(table: pd.DataFrame, path: Path) -> None:
    with atomic(path) as partial:
        table.to_parquet(partial, index=False)


def cached_rows(
    cache: Path, images: pd.DataFrame, compute: Callable[[pd.DataFrame], Iterable[dict[str, Any]]]
) -> pd.DataFrame:
    """Return a row for each image, by its digest. `compute` is given only the images that `cache` lacks."""
    with FileLock(cache.with_suffix(".lock")):  # two stages may score one network at once
        rows = pd.read_parquet(cache) if cache.exists() else pd.DataFrame({"digest": []})
        uncached = images[~images.digest.isin(rows.digest)].drop_duplicates("digest")
        if len(uncached):
            computed = pd.DataFrame(compute(uncached)).assign(digest=uncached.digest.to_numpy())
            rows = pd.concat([rows, computed]) if len(rows) else computed
            write_parquet(rows, cache)
    return rows.set_index("digest").loc[images.digest]


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write a table in which a cell that a spreadsheet would run as a formula has a leading apostrophe."""
    escaped = table.replace(r"^([=+\-@\t\r])", r"'\1", regex=True)
    escaped.columns = escaped.columns.str.replace(r"^([=+\-@])", r"'\1", regex=True)
    with atomic(path) as partial:
        escaped.to_csv(partial, index=False, lineterminator="\n")

"""Keeping data frames: Parquet between stages, CSV for people."""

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
    memory: Path, images: pd.DataFrame, compute: Callable[[pd.DataFrame], Iterable[dict[str, Any]]]
) -> pd.DataFrame:
    """A row for each image, by its digest. `compute` is given only those that `memory` does not hold yet."""
    with FileLock(memory.with_suffix(".lock")):  # two stages may score one network at once
        known = pd.read_parquet(memory) if memory.exists() else pd.DataFrame({"digest": []})
        if len(new := images[~images.digest.isin(known.digest)].drop_duplicates("digest")):
            found = pd.DataFrame(compute(new)).assign(digest=new.digest.to_numpy())
            write_parquet(known := pd.concat([known, found]) if len(known) else found, memory)
    return known.set_index("digest").loc[images.digest]


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """A cell that a spreadsheet would run as a formula gets a leading apostrophe."""
    safe = table.replace(r"^([=+\-@\t\r])", r"'\1", regex=True)
    safe.columns = safe.columns.str.replace(r"^([=+\-@])", r"'\1", regex=True)
    with atomic(path) as partial:
        safe.to_csv(partial, index=False, lineterminator="\n")

"""Writing data frames: Parquet between stages, CSV for people."""

from pathlib import Path

import pandas as pd

from ocuflow.storage import atomic


def write_parquet(table: pd.DataFrame, path: Path) -> None:
    with atomic(path) as partial:
        table.to_parquet(partial, index=False)


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """A cell that a spreadsheet would run as a formula gets a leading apostrophe."""
    safe = table.replace(r"^([=+\-@\t\r])", r"'\1", regex=True)
    safe.columns = safe.columns.str.replace(r"^([=+\-@])", r"'\1", regex=True)
    with atomic(path) as partial:
        safe.to_csv(partial, index=False, lineterminator="\n")

"""Finding a table as people type it: a title above the header, other spellings of a column, empty rows."""

import re
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path

import pandas as pd

from ocuflow.core.errors import OcuflowError, suggest
from ocuflow.data.settings import Layout
from ocuflow.data.sources.rows import ENCODINGS, MAX_CELLS, TEXT_SUFFIXES, ColumnsNotFound, readings

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls")
TABLE_SUFFIXES = (*TEXT_SUFFIXES, *WORKBOOK_SUFFIXES)
HEADER_WITHIN = 50  # rows
MAX_ROWS = 1_000_000

Wanted = Sequence[Sequence[str]]  # each required column, by the names it may have


def named_tables(layout: Layout) -> list[str]:
    """Return the tables that the user named, if any."""
    return list(dict.fromkeys(filter(None, [layout.file, *layout.tables])))


def column_key(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def find_column(table: pd.DataFrame, names: Sequence[str]) -> pd.Series | None:
    for name in names:
        matches = [i for i, column in enumerate(table.columns) if column_key(column) == column_key(name)]
        if len(matches) > 1:
            raise OcuflowError(f"{table.attrs['file']}: expected one column {name!r}, found {len(matches)}")
        if matches:
            return table.iloc[:, matches[0]]
    return None


def search_tables(
    root: Path, files: Sequence[str], wanted: Wanted, encodings: Sequence[str]
) -> dict[str, list[pd.DataFrame]]:
    """The tables with the wanted columns among `files`, by file."""
    found, failures = {}, []
    names = [name for name in files if name.lower().endswith(TABLE_SUFFIXES)]
    for name in [name for name in names if not name.lower().endswith(".txt")] or names:  # .txt is mostly notes
        try:
            found[name] = read_tables(root / name, wanted, encodings)
        except ColumnsNotFound as failure:
            failures.append(failure)
    if not found:
        raise failures[0] if failures else OcuflowError(f"{root}: expected a CSV or Excel table, found none")
    return found


def read_tables(path: Path, wanted: Wanted, encodings: Sequence[str] = ENCODINGS) -> list[pd.DataFrame]:
    """Every sheet with the wanted columns. Cells are stripped text; the index says where each row is."""
    tables: list[pd.DataFrame] = []
    nearest: tuple[int, int, list[str]] = (0, 0, [])
    for place, rows in readings(path, encodings):
        for number, header in enumerate(islice(rows, HEADER_WITHIN), 1):
            if not (lacking := _lacking(header, wanted)):
                tables.append(to_table(place, header, rows, number + 1))
                break
            nearest = max(nearest, (len(wanted) - len(lacking), sum(map(bool, header)), header), key=lambda n: n[:2])
        if tables and path.suffix.lower() in TEXT_SUFFIXES:
            break
    if not tables:
        name, header = _lacking(nearest[2], wanted)[0], [cell[:40] for cell in nearest[2][:30] if cell]
        raise ColumnsNotFound(f"{path}: no column {name!r}; {suggest(name, header) if header else 'the file is empty'}")
    return tables


def _lacking(header: list[str], wanted: Wanted) -> list[str]:
    keys = set(map(column_key, header))
    return [names[0] for names in wanted if keys.isdisjoint(map(column_key, names))]


def to_table(place: str, header: list[str], rows: Iterable[list[str]], first: int) -> pd.DataFrame:
    """Return the rows under a header, the first of which is row `first` of its file."""
    width = max(i for i, name in enumerate(header, 1) if name)
    body: dict[str, list[str]] = {}
    for number, row in enumerate(rows, first):
        if len(body) >= min(MAX_ROWS, MAX_CELLS // width):
            raise OcuflowError(f"{place}: a table may have at most {MAX_ROWS:,} rows and {MAX_CELLS:,} cells")
        if any(row[len(header) :]):
            raise OcuflowError(
                f"{place}, row {number}: expected {len(header)} cells, found {len(row)}; "
                "put quotation marks around a cell that holds the separator"
            )
        if any(row) and row != header:
            body[f"{place}, row {number}"] = row[:width] + [""] * (width - len(row))
    table = pd.DataFrame(list(body.values()), index=list(body), columns=header[:width], dtype=str)
    table.attrs["file"] = place
    return table

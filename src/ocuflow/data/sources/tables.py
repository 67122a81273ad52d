"""Finding a table as people type it: a title above the header, other spellings of a column, empty rows."""

import re
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path

import pandas as pd

from ocuflow.core.errors import OcuflowError, suggest
from ocuflow.data.settings import Layout
from ocuflow.data.sources.rows import ENCODINGS, MAX_CELLS, TEXT_SUFFIXES, ColumnsNotFound, read_sheets

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls")
TABLE_SUFFIXES = (*TEXT_SUFFIXES, *WORKBOOK_SUFFIXES)
HEADER_WITHIN = 50  # rows
MAX_ROWS = 1_000_000

Wanted = Sequence[Sequence[str]]  # each required column, by the names it may have


def named_tables(layout: Layout) -> list[str]:
    """Return the tables that the user named, if any."""
    return list(dict.fromkeys(filter(None, [layout.file, *layout.tables])))


def column_key(name: str) -> str:
    """Return a column's name without case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


def find_column(table: pd.DataFrame, names: Sequence[str]) -> pd.Series | None:
    """Return the column that has the first of these names to occur, in any spelling."""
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
    """Return the sheets that have the wanted columns, by their file."""
    tables = [file for file in files if file.lower().endswith(TABLE_SUFFIXES)]
    if not tables:
        raise OcuflowError(f"{root}: expected a CSV or Excel table, found none")
    spreadsheets = [file for file in tables if not file.lower().endswith(".txt")]  # .txt is mostly notes
    found = {}
    failures = []
    for file in spreadsheets or tables:
        try:
            found[file] = read_tables(root / file, wanted, encodings)
        except ColumnsNotFound as failure:
            failures.append(failure)
    if not found:
        raise failures[0]
    return found


def read_tables(path: Path, wanted: Wanted, encodings: Sequence[str] = ENCODINGS) -> list[pd.DataFrame]:
    """Return every sheet with the wanted columns. Cells are stripped text, and the index says where each row is."""
    tables = []
    other_rows = []
    for place, rows in read_sheets(path, encodings):
        for number, row in enumerate(islice(rows, HEADER_WITHIN), 1):
            if not _missing_columns(row, wanted):
                tables.append(to_table(place, row, rows, number + 1))
                break
            other_rows.append(row)
        if tables and path.suffix.lower() in TEXT_SUFFIXES:  # the separator has been found
            break
    if not tables:
        raise _no_header_error(path, other_rows, wanted)
    return tables


def _no_header_error(path: Path, rows: list[list[str]], wanted: Wanted) -> ColumnsNotFound:
    """Return an error that names a column which the likeliest header lacks."""

    def likelihood(row: list[str]) -> tuple[int, int]:
        return -len(_missing_columns(row, wanted)), sum(map(bool, row))

    header = max(rows, key=likelihood, default=[])
    missing = _missing_columns(header, wanted)[0]
    names = [cell[:40] for cell in header[:30] if cell]
    hint = suggest(missing, names) if names else "the file is empty"
    return ColumnsNotFound(f"{path}: no column {missing!r}; {hint}")


def _missing_columns(header: list[str], wanted: Wanted) -> list[str]:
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

"""Finding a table by what its cells hold, where its columns have unusual names or none."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path
from posixpath import splitext

import pandas as pd

from ocuflow.core.spellings import without_zero_decimals
from ocuflow.data.sources.names import SourceFiles
from ocuflow.data.sources.rows import MAX_CELLS, TEXT_SUFFIXES, read_sheets
from ocuflow.data.sources.tables import HEADER_WITHIN, MAX_ROWS, to_table
from ocuflow.inference.files import IMAGE_SUFFIXES

IDENTIFIER = re.compile(r"[#\w/-]+( \d+)?")
NUMBER = re.compile(r"[-+#]?\d+([.,]\d+)?")


@dataclass(frozen=True)
class Candidate:
    """A sheet in which some cells name images or their patients."""

    place: str
    rows: list[list[str]]
    key: int  # the column of those cells
    first: int  # the first row with one
    matches: int

    @property
    def fit(self) -> tuple[int, int]:
        return self.matches, sum(map(bool, self.rows[self.first]))


def discover_tables(path: Path, encodings: Sequence[str], pictures: SourceFiles) -> list[pd.DataFrame]:
    """Return each sheet in which a column names images, or the patients in their names."""
    is_text = path.suffix.lower() in TEXT_SUFFIXES
    candidates = []
    for number, (place, reader) in enumerate(read_sheets(path, encodings)):
        rows = list(islice(reader, 2 * HEADER_WITHIN))
        if is_text and number and all(len(row) < 2 for row in rows):  # the file does not use this separator
            continue
        rows += islice(reader, MAX_ROWS)
        candidate = _find_key_column(place, rows, pictures)
        if candidate:
            candidates.append(candidate)
    if is_text and candidates:  # one sheet, under the separator that fits best
        candidates = [max(candidates, key=lambda candidate: candidate.fit)]
    return [_table(found.place, found.rows, found.key, found.first) for found in candidates]


def _find_key_column(place: str, rows: list[list[str]], pictures: SourceFiles) -> Candidate | None:
    """Return the sheet with its column that names the most images, or else the most patients, if any does."""
    width = max(map(len, rows), default=0)
    if not 0 < width * len(rows) <= MAX_CELLS:
        return None
    columns = list(zip_longest(*rows, fillvalue=""))
    matches = [set(filter(pictures.index.find, set(column))) for column in columns]
    if not any(matches):
        matches = [_patients_in(column, pictures) for column in columns]
    key = max(range(width), key=lambda column: len(matches[column]))
    if not matches[key]:
        return None
    first = next(row for row, cell in enumerate(columns[key]) if cell in matches[key])
    return Candidate(place, rows, key, first, len(matches[key]))


def _patients_in(column: Sequence[str], pictures: SourceFiles) -> set[str]:
    identifiers = [cell for cell in set(column) if IDENTIFIER.fullmatch(without_zero_decimals(cell))]
    return set(filter(pictures.by_patient.find, identifiers))


def _table(place: str, rows: list[list[str]], key: int, first: int) -> pd.DataFrame:
    """Return the table of which row `first` is known to hold data, with its images or patients in column `key`."""
    above = [number for number in range(min(first, HEADER_WITHIN)) if _is_header(rows, number, key, first)]
    # A title has one cell, where a header names at least one column besides that of the images.
    headers = [number for number in above if any(_without(rows[number], key)) or not any(_without(rows[first], key))]
    headers = [number for number in headers if len(rows[number]) > key and (key == 0 or any(rows[number][1:]))]
    if not headers:
        start = max((number + 1 for number in above if not any(rows[number][1:])), default=0)
        width = max(i for row in rows[start:] for i, cell in enumerate(row, 1) if cell)
        header = [f"column {i + 1}" for i in range(width)]
        if width == 2:
            header = ["image" if i == key else "label" for i in range(width)]
        table = to_table(place, header, rows[start:], start + 1)
        table.attrs["headerless"] = True
        return table

    top = max(headers, key=lambda number: len(set(rows[number]) - {""}))
    header = rows[top] + [""] * (len(rows[first]) - len(rows[top]))
    start = top + 1
    while start in above and _continues(header, rows[start], key):
        for i, cell in enumerate(rows[start][: len(header)]):
            header[i] = header[i] or cell
        start += 1
    header[key] = header[key] or "id"
    return to_table(place, header, rows[start:], start + 1)


def _is_header(rows: list[list[str]], number: int, key: int, first: int) -> bool:
    """Return whether a row above the first known data may be a header, and not that of an image which is absent."""
    row = rows[number]
    name = row[key] if key < len(row) else ""
    if not any(row) or any(map(NUMBER.fullmatch, row)) or splitext(name)[1].lower() in IMAGE_SUFFIXES:
        return False
    return not name or _shape(name) != _shape(rows[first][key]) or not re.search(r"\d", name)


def _continues(header: list[str], row: list[str], key: int) -> bool:
    """Return whether a row is a further line of the header, which names what the first leaves blank."""
    return not header[key] or "".join(row[key : key + 1]) in ("", header[key])


def _without(row: list[str], key: int) -> list[str]:
    return row[:key] + row[key + 1 :]


def _shape(name: str) -> str:
    """Return a name's punctuation, with an x for each run of letters and digits."""
    return re.sub(r"[^\W_]+", "x", name)

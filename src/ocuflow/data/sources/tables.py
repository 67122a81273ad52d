"""Reading a table as people save it: any separator and encoding, a title above the header, empty rows."""

import csv
import io
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import pandas as pd
from charset_normalizer import from_path
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from ocuflow.errors import OcuflowError, suggest

TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
TABLE_SUFFIXES = (*TEXT_SUFFIXES, ".xlsx", ".xlsm", ".xls")
SEPARATORS = ",;\t|"
HEADER_WITHIN = 50  # rows
MAX_BYTES = 200_000_000
MAX_ROWS = 1_000_000
MAX_CELLS = 20_000_000

Wanted = Sequence[Sequence[str]]  # each required column, by the names it may have


class ColumnsNotFound(OcuflowError):
    """The file is a table, but not the one that was looked for."""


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


def search_tables(root: Path, files: Sequence[str], wanted: Wanted) -> dict[str, list[pd.DataFrame]]:
    """The tables with the wanted columns among `files`, by file."""
    found, failures = {}, []
    names = [name for name in files if name.lower().endswith(TABLE_SUFFIXES)]
    for name in [name for name in names if not name.lower().endswith(".txt")] or names:  # .txt is mostly notes
        try:
            found[name] = read_tables(root / name, wanted)
        except ColumnsNotFound as failure:
            failures.append(failure)
    if not found:
        raise failures[0] if failures else OcuflowError(f"{root}: expected a CSV or Excel table, found none")
    return found


def read_tables(path: Path, wanted: Wanted) -> list[pd.DataFrame]:
    """Every sheet with the wanted columns. Cells are stripped text; the index says where each row is."""
    if path.stat().st_size > MAX_BYTES:
        raise OcuflowError(f"{path}: a table may have at most {MAX_BYTES // 10**6} MB")
    tables: list[pd.DataFrame] = []
    nearest: tuple[int, int, list[str]] = (0, 0, [])
    for place, rows in _readings(path):
        for number, header in enumerate(islice(rows, HEADER_WITHIN), 1):
            if not (lacking := _lacking(header, wanted)):
                tables.append(_body(place, header, rows, number + 1))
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


def _readings(path: Path) -> Iterator[tuple[str, Iterator[list[str]]]]:
    """A workbook's sheets, or a text file under each separator."""
    if path.suffix.lower() in TEXT_SUFFIXES:
        if (text := from_path(path).best()) is None:
            raise ColumnsNotFound(f"{path}: expected text; save the table as CSV (UTF-8) or .xlsx")
        for separator in SEPARATORS:
            yield path.name, _text_rows(path, str(text), separator)
        return
    try:
        _check_extent(path)
        workbook = CalamineWorkbook.from_path(path)
        for name in (sheet.name for sheet in workbook.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible):
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
            rows = sheet.to_python(skip_empty_area=False)
            for (top, column), (bottom, _) in sheet.merged_cell_ranges:  # as a patient's cell over both eyes
                for row in rows[top + 1 : bottom + 1]:
                    row[column : column + 1] = rows[top][column : column + 1]
            yield f"{path.name}, sheet {name!r}", ([_text(cell) for cell in row] for row in rows)
    except (CalamineError, zipfile.BadZipFile) as error:
        raise OcuflowError(f"{path}: not a readable workbook ({error})") from None


def _text_rows(path: Path, text: str, separator: str) -> Iterator[list[str]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            if row and row[-1].count("\n") > 1 and text.count('"') % 2:
                raise csv.Error("the rest of the file is one cell")
            yield [_text(cell) for cell in row]
    except csv.Error as error:
        raise OcuflowError(f"{path}, line {reader.line_num}: {error}; is a quotation mark left open?") from None


def _text(cell: object) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip("\ufeff\u200b").strip()


def _check_extent(path: Path) -> None:
    """A small workbook can unpack to gigabytes, and one stray cell far away makes a sheet vast."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > 5 * MAX_BYTES:
            raise OcuflowError(f"{path}: a workbook may unpack to at most {5 * MAX_BYTES // 10**6} MB")
        for member in archive.namelist():
            with archive.open(member) as file:
                extent = re.search(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', file.read(4096))
            if extent and int(extent[2]) * sum((c - 64) * 26**i for i, c in enumerate(extent[1][::-1])) > MAX_CELLS:
                corner = (extent[1] + extent[2]).decode()
                raise OcuflowError(f"{path}: a sheet may span at most {MAX_CELLS:,} cells, but one reaches {corner}")


def _body(place: str, header: list[str], rows: Iterable[list[str]], first: int) -> pd.DataFrame:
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

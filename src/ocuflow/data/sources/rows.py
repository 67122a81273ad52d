"""The rows of a text file or a workbook, whatever its separator and encoding."""

import csv
import io
import math
import re
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from charset_normalizer import CharsetMatch, from_path
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from ocuflow.core.errors import OcuflowError

TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
SEPARATORS = ",;\t|"
# With more candidates, a short table fits the wrong one.
ENCODINGS = ("utf_8", "utf_16", "cp1252")
MAX_CHAOS = 0.8  # the default, which is for prose, rejects a column of accented words
MAX_BYTES = 200_000_000
MAX_CELLS = 20_000_000
MAX_UNPACKED_BYTES = 5 * MAX_BYTES
SHEET_EXTENT = re.compile(r'<dimension ref="\w+:(?P<column>[A-Z]+)(?P<row>\d+)"')

Sheet = tuple[str, Iterator[list[str]]]  # what messages call it, and its rows


class ColumnsNotFound(OcuflowError):
    """The file is a table, but not the one that was looked for."""


def read_sheets(path: Path, encodings: Sequence[str] = ENCODINGS) -> Iterator[Sheet]:
    """Yield each visible sheet of a workbook, or a text file once for each separator."""
    if path.stat().st_size > MAX_BYTES:
        raise OcuflowError(f"{path}: a table may have at most {MAX_BYTES // 10**6} MB")
    if path.suffix.lower() in TEXT_SUFFIXES:
        yield from _text_sheets(path, encodings)
        return
    try:
        yield from _workbook_sheets(path)
    except (CalamineError, zipfile.BadZipFile) as error:
        raise OcuflowError(f"{path}: not a readable workbook ({error})") from None


def detect_text(path: Path, encodings: Sequence[str]) -> CharsetMatch:
    """Return a file's text, under the one of the encodings that fits best."""
    max_chaos = MAX_CHAOS if len(encodings) > 1 else math.inf  # a named encoding is believed
    text = from_path(path, cp_isolation=list(encodings), threshold=max_chaos).best()
    if text is None:
        raise ColumnsNotFound(
            f"{path}: expected text in {' or '.join(encodings)}; "
            "save the table as CSV (UTF-8) or .xlsx, or name its encoding, as in --encoding gbk"
        )
    return text


def separators_of(path: Path) -> str:
    return SEPARATORS + " " if path.suffix.lower() == ".txt" else SEPARATORS


def _text_sheets(path: Path, encodings: Sequence[str]) -> Iterator[Sheet]:
    text = str(detect_text(path, encodings))
    for separator in separators_of(path):
        yield path.name, _text_rows(path, text, separator)


def _workbook_sheets(path: Path) -> Iterator[Sheet]:
    workbook = open_workbook(path)
    for metadata in workbook.sheets_metadata:
        if metadata.visible == SheetVisibleEnum.Visible:
            yield sheet_place(path, metadata.name), map(as_text, sheet_values(workbook, metadata.name))


def open_workbook(path: Path) -> CalamineWorkbook:
    """Return the workbook in a file. Its content tells the format, since an .xls file may hold the newer one."""
    _check_workbook_size(path)
    return CalamineWorkbook.from_filelike(io.BytesIO(path.read_bytes()))


def sheet_place(path: Path, name: str) -> str:
    """Return what messages call a sheet."""
    return f"{path.name}, sheet {name!r}"


def sheet_values(workbook: CalamineWorkbook, name: str) -> list[list[Any]]:
    """Return a sheet's rows, with the value of a merged cell in each row that it spans."""
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
    rows = sheet.to_python(skip_empty_area=False)
    for (top, column), (bottom, _) in sheet.merged_cell_ranges:  # as a patient's cell over both eyes
        for row in rows[top + 1 : bottom + 1]:
            row[column : column + 1] = rows[top][column : column + 1]
    return rows


def _text_rows(path: Path, text: str, separator: str) -> Iterator[list[str]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            if row and row[-1].count("\n") > 1 and text.count('"') % 2:
                raise csv.Error("the rest of the file is one cell")
            yield as_text(row)
    except csv.Error as error:
        raise OcuflowError(f"{path}, line {reader.line_num}: {error}; is a quotation mark left open?") from None


def as_text(row: Sequence[object]) -> list[str]:
    """Return the cells as stripped text, with whole numbers written without decimals."""
    cells = []
    for cell in row:
        if isinstance(cell, float) and cell.is_integer():
            cell = int(cell)
        cells.append(str(cell).strip("\ufeff\u200b").strip())
    return cells


def _check_workbook_size(path: Path) -> None:
    """Refuse a workbook that unpacks to gigabytes, or in which a stray cell far away makes a sheet vast."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise OcuflowError(f"{path}: a workbook may unpack to at most {MAX_UNPACKED_BYTES // 10**6} MB")
        for member in archive.namelist():
            with archive.open(member) as file:
                extent = SHEET_EXTENT.search(file.read(4096).decode("latin-1"))
            if extent and int(extent["row"]) * _column_number(extent["column"]) > MAX_CELLS:
                corner = extent["column"] + extent["row"]
                raise OcuflowError(f"{path}: a sheet may span at most {MAX_CELLS:,} cells, but one reaches {corner}")


def _column_number(letters: str) -> int:
    """Return 1 for column A, 26 for Z and 27 for AA."""
    number = 0
    for letter in letters:
        number = 26 * number + ord(letter) - ord("A") + 1
    return number

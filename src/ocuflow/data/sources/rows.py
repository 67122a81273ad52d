"""The rows of a text file or a workbook, whatever its separator and encoding."""

import csv
import io
import math
import re
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from charset_normalizer import from_path
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from ocuflow.core.errors import OcuflowError

TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
SEPARATORS = ",;\t|"
# With more candidates, a short table fits the wrong one.
ENCODINGS = ("utf_8", "utf_16", "cp1252")
MAX_CHAOS = 0.8  # the default, which is for prose, rejects a column of accented words
MAX_BYTES = 200_000_000
MAX_CELLS = 20_000_000


class ColumnsNotFound(OcuflowError):
    """The file is a table, but not the one that was looked for."""


def readings(path: Path, encodings: Sequence[str] = ENCODINGS) -> Iterator[tuple[str, Iterator[list[str]]]]:
    """Yield the name and rows of each sheet of a workbook, or of a text file under each separator."""
    if path.stat().st_size > MAX_BYTES:
        raise OcuflowError(f"{path}: a table may have at most {MAX_BYTES // 10**6} MB")
    if path.suffix.lower() in TEXT_SUFFIXES:
        chaos = MAX_CHAOS if len(encodings) > 1 else math.inf  # a named encoding is believed
        text = from_path(path, cp_isolation=list(encodings), threshold=chaos).best()
        if text is None:
            raise ColumnsNotFound(
                f"{path}: expected text in {' or '.join(encodings)}; "
                "save the table as CSV (UTF-8) or .xlsx, or name its encoding, as in --encoding gbk"
            )
        for separator in SEPARATORS + (" " if path.suffix.lower() == ".txt" else ""):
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

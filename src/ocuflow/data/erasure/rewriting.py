"""Writing a table or an archive again without some rows. The same input always gives the same bytes."""

import csv
import io
import zipfile
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from python_calamine import CalamineError, SheetTypeEnum, SheetVisibleEnum

from ocuflow.core.errors import OcuflowError
from ocuflow.data.archives import MEMBER, archive_array
from ocuflow.data.sources.rows import (
    TEXT_SUFFIXES,
    as_text,
    detect_text,
    open_workbook,
    separators_of,
    sheet_place,
    sheet_values,
)

NO_TIME = datetime(1980, 1, 1)  # the earliest that a ZIP file can state

Record = tuple[list[str], str]  # a row's cells, and its text


def read_rows(path: Path, encodings: Sequence[str]) -> dict[str, list[list[str]]]:
    """Return the cells of every sheet, hidden ones included, by what messages call the sheet."""
    if path.suffix.lower() in TEXT_SUFFIXES:
        return {path.name: [as_text(cells) for cells, _ in _text_records(path, encodings)[0]]}
    return {sheet_place(path, name): list(map(as_text, rows)) for name, _, rows in _sheets(path)}


def write_table_without(path: Path, places: Collection[str], encodings: Sequence[str], target: Path) -> None:
    """Copy a table less the rows at these places. Other rows of a text file keep their bytes."""
    if path.suffix.lower() not in TEXT_SUFFIXES:
        _write_workbook_without(path, places, target)
        return
    records, encoding = _text_records(path, encodings)
    kept = [text for number, (_, text) in enumerate(records, 1) if f"{path.name}, row {number}" not in places]
    target.write_bytes("".join(kept).encode(encoding))


def write_archive_without(path: Path, members: Collection[str], target: Path) -> None:
    """Copy an .npz file less these images, and less their rows in the other arrays of their split."""
    rows: dict[str, list[int]] = {}  # by the start of the arrays' names
    for member in filter(None, map(MEMBER.fullmatch, members)):
        rows.setdefault(member["array"].removesuffix("images"), []).append(int(member["row"]))
    with np.load(path) as archive:
        arrays = {name: archive_array(path, name) for name in archive.files}
    for prefix, dropped in rows.items():
        length = len(arrays[f"{prefix}images"])
        for name, array in arrays.items():
            if name.startswith(prefix) and array.shape[:1] == (length,):
                arrays[name] = np.delete(array, dropped, axis=0)
    with target.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, **arrays)


def _text_records(path: Path, encodings: Sequence[str]) -> tuple[list[Record], str]:
    """Return a file's rows under the separator that gives the most cells, and its encoding."""
    encoding = detect_text(path, encodings).encoding
    lines = list(io.StringIO(path.read_bytes().decode(encoding), newline=""))
    readings: list[list[Record]] = [[]]
    for separator in separators_of(path):
        with suppress(csv.Error):
            readings.append(_records(lines, separator))
    return max(readings, key=lambda records: sum(len(cells) for cells, _ in records)), encoding


def _records(lines: list[str], separator: str) -> list[Record]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    records = []
    start = 0
    for cells in reader:
        records.append((cells, "".join(lines[start : reader.line_num])))
        start = reader.line_num
    return records


def _sheets(path: Path) -> list[tuple[str, bool, list[list[Any]]]]:
    """Return each sheet's name, whether it is visible, and its values."""
    try:
        workbook = open_workbook(path)
        sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        return [(one.name, one.visible == SheetVisibleEnum.Visible, sheet_values(workbook, one.name)) for one in sheets]
    except (CalamineError, zipfile.BadZipFile) as error:
        raise OcuflowError(f"{path}: not a readable workbook ({error})") from None


def _write_workbook_without(path: Path, places: Collection[str], target: Path) -> None:
    """Write the values alone, since comments, charts and shared strings could each keep a deleted row."""
    from openpyxl import Workbook  # slow to import
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
    from openpyxl.writer.excel import ExcelWriter

    workbook = Workbook()
    workbook.remove(workbook.worksheets[0])
    workbook.properties.created = NO_TIME
    workbook.properties.modified = NO_TIME
    for name, is_visible, rows in _sheets(path):
        sheet = workbook.create_sheet(name)
        sheet.sheet_state = "visible" if is_visible else "hidden"
        kept = [row for number, row in enumerate(rows, 1) if f"{sheet_place(path, name)}, row {number}" not in places]
        for number, row in enumerate(kept, 1):
            for column, value in enumerate(row, 1):
                if isinstance(value, str) and value:
                    sheet.cell(number, column, ILLEGAL_CHARACTERS_RE.sub("", value)).data_type = "s"  # and no formula
                elif value != "":
                    sheet.cell(number, column, value)

    stamped = io.BytesIO()
    ExcelWriter(workbook, zipfile.ZipFile(stamped, "w")).save()
    with zipfile.ZipFile(stamped) as parts, zipfile.ZipFile(target, "w") as archive:
        for part in parts.namelist():
            archive.writestr(zipfile.ZipInfo(part), parts.read(part), zipfile.ZIP_DEFLATED)

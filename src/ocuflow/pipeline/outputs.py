"""Keeping a command's outputs from replacing its inputs, each other, or anything that ocuflow did not write.

Call `check_outputs` before the work, and write each file through `data.fetching.delivered`.
"""

import csv
import io
import json
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import IO

from ocuflow.core.errors import OcuflowError
from ocuflow.data import manifest
from ocuflow.data.fetching import is_stream
from ocuflow.data.s3 import stored_object
from ocuflow.data.sources.tables import WORKBOOK_SUFFIXES
from ocuflow.inference.files import IMAGE_SUFFIXES
from ocuflow.inference.patients import PATIENTS_END, PATIENTS_START, SUBMISSION

# The headers of the tables that this release and earlier ones write.
OLD_RESULTS = ["image", "status", "finding", "probability", "positive", "model", "threshold", "reason", "caveat"]
RESULTS = [*OLD_RESULTS, "decision", "quality", "risk", "predicted", "familiar"]
OLD_PATIENTS_END = ["model", "caveat"]
EVALUATED_END = ["export_labels", "risk"]  # of the predictions.csv that `evaluate` writes
HEATMAPS = ["peak_x", "peak_y", "boxes", "heatmap"]
SUSPECTS = ["image", "labels", "score", "suggested", "patient", "eye", "dataset"]
SHORTEST_MANIFEST = manifest.COLUMNS.index("group") + 1

PROBABILITY = re.compile(r"|0\.\d{1,6}|1\.0|\d(\.\d)?e-0[56]")  # as pandas writes one rounded to six places
PAGE_START = "<!doctype html>\n"
PAGE_MARK = '<p class="quiet">Made by ocuflow, '
EVALUATION_MARK = {"made_by": "ocuflow evaluate"}  # the first key of its metrics.json
HEAD_LENGTH = 100_000  # characters that hold a table's header, or a page's mark

OTHER_SUFFIXES = (*IMAGE_SUFFIXES, *WORKBOOK_SUFFIXES, ".npz")


def check_outputs(
    outputs: Mapping[str, str | Path | None], inputs: Iterable[str | Path] = (), endpoint_url: str | None = None
) -> None:
    """Raise an `OcuflowError` unless every output can be written without losing anything.

    `outputs` maps an option's name to a file or an s3:// address, or to None if the option was not given.
    `inputs` are the files that the command reads.
    """
    given = {option: str(location) for option, location in outputs.items() if location is not None}
    for option, location in given.items():
        _check_name(option, location)
    files = {option: location for option, location in given.items() if not is_stream(location)}
    for option, location in files.items():
        if not location.startswith("s3://"):
            _check_parents(option, Path(location))
    _check_distinct(files)
    _check_not_inputs(files, inputs)
    for option, location in files.items():
        if _holds_other_data(location, endpoint_url):
            raise OcuflowError(
                f"{option} {location}: this file exists, and ocuflow did not write it or it has been edited since; "
                "choose another name, or remove the file"
            )


def check_folder(option: str, folder: Path, outputs: Iterable[str | Path | None] = ()) -> None:
    """Raise an `OcuflowError` unless `folder` is a folder, or can be made and is none of the files in `outputs`."""
    if str(folder).startswith("s3:/"):
        raise OcuflowError(f"{option}: expected a folder on this machine, found an s3:// address")
    _check_parents(option, folder / "file")
    for output in filter(None, outputs):
        if _canonical(str(folder)).is_relative_to(_canonical(str(output))):
            raise OcuflowError(f"{option} {folder}: {output} is to be written as a file; choose another name")


def is_own(file: IO[bytes]) -> bool:
    """Return whether a file is an output as ocuflow writes it. A table that a spreadsheet has saved is not."""
    text = io.TextIOWrapper(file, encoding="utf-8", newline="")
    try:
        first_line = text.readline(HEAD_LENGTH)
        if first_line == PAGE_START:
            return PAGE_MARK in text.read(HEAD_LENGTH)
        if first_line == "{\n":
            return "{" + text.readline(HEAD_LENGTH).strip(" ,\n") + "}" == json.dumps(EVALUATION_MARK)
        if first_line.endswith("\r\n"):
            return False
        return _is_own_table(next(csv.reader([first_line])), csv.reader(text))
    except (UnicodeDecodeError, csv.Error):
        return False


def _is_own_table(header: list[str], rows: Iterator[list[str]]) -> bool:
    is_manifest = len(header) >= SHORTEST_MANIFEST and header == manifest.COLUMNS[: len(header)]
    is_evaluated = header[-len(EVALUATED_END) :] == EVALUATED_END
    if is_manifest or is_evaluated or header in (RESULTS, RESULTS + HEATMAPS, OLD_RESULTS, OLD_RESULTS + HEATMAPS):
        return all(len(row) == len(header) for row in rows)
    if header == SUSPECTS:
        return _has_probabilities(rows, len(header), slice(2, 3))
    if header == SUBMISSION:
        table = list(rows)
        values = set(chain.from_iterable(row[1:] for row in table)) - {""}
        is_ground_truth = bool(values) and values <= {"0.0", "1.0"}
        return not is_ground_truth and _has_probabilities(table, len(header), slice(1, None))
    for end in PATIENTS_END, OLD_PATIENTS_END:
        if header[: len(PATIENTS_START)] == PATIENTS_START and header[-len(end) :] == end:
            return _has_probabilities(rows, len(header), slice(len(PATIENTS_START), -len(end)))
    return False


def _has_probabilities(rows: Iterable[list[str]], width: int, columns: slice) -> bool:
    return all(len(row) == width and all(map(PROBABILITY.fullmatch, row[columns])) for row in rows)


def _check_name(option: str, location: str) -> None:
    """Refuse a slip such as `--out *.jpg`, which would cost a photograph or leave a table named like one."""
    if location.startswith("s3://"):
        is_folder = not location.removeprefix("s3://").partition("/")[2]
    else:
        is_folder = Path(location).is_dir()
    if is_folder or location.lower().endswith(("/", *OTHER_SUFFIXES)):
        raise OcuflowError(
            f"{option} {location!r}: expected a name for a CSV file or a page, not a folder, image or workbook"
        )


def _check_parents(option: str, path: Path) -> None:
    """Find out now, and not after the work, that the file cannot be made."""
    nearest = next(parent for parent in path.parents if os.path.lexists(parent))
    if not nearest.is_dir():
        raise OcuflowError(f"{option}: expected {nearest} to be a folder, found a file")
    if not os.access(nearest, os.W_OK):
        raise OcuflowError(f"{option}: no permission to write in {nearest}")


def _canonical(location: str) -> Path:
    """Return one spelling for all names of a file. Case is ignored, as many disks and network shares ignore it."""
    if location.startswith("s3://"):
        return Path(location)
    return Path(unicodedata.normalize("NFC", os.path.realpath(location)).casefold())


def _check_distinct(files: Mapping[str, str]) -> None:
    taken: dict[Path, str] = {}
    for option, location in files.items():
        place = _canonical(location)
        for other_place, other in taken.items():
            if place.is_relative_to(other_place) or other_place.is_relative_to(place):
                raise OcuflowError(f"{option} {location} would replace {other} {files[other]}; give each its own name")
        taken[place] = option


def _check_not_inputs(files: Mapping[str, str], inputs: Iterable[str | Path]) -> None:
    existing = {_inode(location): option for option, location in files.items()}
    existing.pop(None, None)
    if not existing:
        return
    for path in inputs:
        option = existing.get(_inode(path))
        if option:
            raise OcuflowError(f"{option} {files[option]} is one of this command's inputs; choose another name")


def _inode(path: str | Path) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _holds_other_data(location: str, endpoint_url: str | None) -> bool:
    if location.startswith("s3://"):
        with stored_object(location, endpoint_url) as body:
            return body is not None and not is_own(body)
    path = Path(os.path.realpath(location))
    if not path.is_file():
        return os.path.lexists(path)
    with path.open("rb") as file:
        return path.stat().st_size > 0 and not is_own(file)  # `mktemp` leaves an empty file to be written

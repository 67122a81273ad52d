"""Which of the files that a model is pointed at get a row, and under what name."""

import functools
import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from ocuflow.inference.files import HEATMAP_NAME, file_kind, list_files

AnyPath: TypeAlias = str | os.PathLike[str]

MANGLED = "\N{REPLACEMENT CHARACTER}"


@dataclass(frozen=True)
class Listing:
    files: list[Path]  # each gets a row
    skipped: list[Path]  # surely not pictures to grade


def find_files(paths: AnyPath | Iterable[AnyPath]) -> Listing:
    """Return each file once, a folder standing for the files below it.

    A file that is named gets a row whatever it holds, unless it is a heatmap that a shell's pattern has swept up.
    """
    gets_row: dict[Path, bool] = {}
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        if path.is_dir():
            for file in _files_below(path):
                gets_row[file] = gets_row.get(file) or _may_be_picture(file)
        else:
            gets_row[path] = not HEATMAP_NAME.search(path.name) or _may_be_picture(path)
    return Listing([file for file in gets_row if gets_row[file]], [file for file in gets_row if not gets_row[file]])


def as_text(path: AnyPath) -> str:
    r"""Return a path as text that any table can hold. A byte that is not UTF-8 is written like `\xe9`."""
    return os.fsencode(path).decode(errors="backslashreplace")


def _may_be_picture(path: Path) -> bool:
    kind = file_kind(path)
    return kind == "image" or (kind == "unknown" and not path.is_fifo())


def _files_below(root: Path) -> list[Path]:
    """Return what `list_files` finds, under the names by which the files can be opened."""

    @functools.cache
    def entries(folder: Path) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for name in sorted(os.listdir(folder)) if folder.is_dir() else ():
            found[os.fsencode(name).decode(errors="replace")].append(folder / name)
        return found

    files = []
    for name in dict.fromkeys(list_files(root)):
        if MANGLED not in name:
            files.append(root / name)
            continue
        matches = [root]
        for part in name.split("/"):
            matches = [entry for folder in matches for entry in entries(folder)[part]]
        files += matches
    return files

"""Which of the files and images that a model is pointed at get a row, and under what name."""

import functools
import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TypeAlias

import numpy as np
from PIL import Image

from ocuflow.core.errors import OcuflowError
from ocuflow.inference.decoding.images import ImageSource
from ocuflow.inference.files import HEATMAP_NAME, file_kind, list_files

AnyPath: TypeAlias = str | os.PathLike[str]
Images: TypeAlias = AnyPath | ImageSource | Iterable[AnyPath | ImageSource]

MANGLED = "\N{REPLACEMENT CHARACTER}"


@dataclass(frozen=True)
class Listing:
    files: list[Path]  # each gets a row
    skipped: list[Path]  # surely not pictures to grade


@dataclass(frozen=True)
class NamedImages:
    names: list[str]
    sources: list[ImageSource]
    skipped: int  # files that are surely not pictures to grade


def find_images(given: Images) -> NamedImages:
    """Return what gets a row, in the order given. An image in memory is named by its position in `given`."""
    names = []
    sources: list[ImageSource] = []
    listed: set[Path] = set()
    skipped: set[Path] = set()
    for position, item in enumerate(_as_list(given)):
        if isinstance(item, bytes | np.ndarray | Image.Image):
            names.append(str(position))
            sources.append(item)
        elif isinstance(item, str | os.PathLike):
            listing = find_files(item)
            new_files = [file for file in listing.files if file not in listed]
            names += map(as_text, new_files)
            sources += new_files
            listed.update(new_files)
            skipped.update(listing.skipped)
        else:
            raise OcuflowError(f"expected paths, NumPy arrays, PIL images or bytes, found {type(item).__name__}")
    return NamedImages(names, sources, len(skipped - listed))


def _as_list(given: Images) -> list[object]:
    if isinstance(given, np.ndarray):
        is_several = given.ndim == 4 or (given.ndim == 1 and given.dtype.kind in "OU")  # a batch, or paths
        return list(given) if is_several else [given]
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        return [given]
    return list(given)


def find_files(paths: AnyPath | Iterable[AnyPath]) -> Listing:
    """Return each file once, a folder standing for the files below it.

    A file that is named gets a row whatever it holds, unless it is a heatmap that a shell's pattern has swept up.
    """
    gets_row: dict[Path, bool] = {}
    if isinstance(paths, str | os.PathLike):
        paths = [paths]
    for path in map(Path, paths):
        if path.is_dir():
            for file in _files_below(path):
                gets_row[file] = gets_row.get(file) or _may_be_picture(file)
        else:
            gets_row[path] = not HEATMAP_NAME.search(path.name) or _may_be_picture(path)
    files = [file for file in gets_row if gets_row[file]]
    skipped = [file for file in gets_row if not gets_row[file]]
    return Listing(files, skipped)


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
            matches = list(chain.from_iterable(entries(folder)[part] for folder in matches))
        files += matches
    return files

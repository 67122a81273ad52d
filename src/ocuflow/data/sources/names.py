"""What file names say, and which file a table's cell means."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from posixpath import basename, splitext

import pandas as pd

from ocuflow.data.sources import cells
from ocuflow.runtime.files import IMAGE_SUFFIXES

KNOWN_PATTERNS = (
    r"(?i)^(?:CNV|DME|DRUSEN|NORMAL)-(?P<patient>\d+)-\d+\.\w+$",  # Kermany's OCT scans
    r"(?i)^(?P<patient>[^_]+)_(?P<eye>left|right|od|os|oi)(?:[_\W].*)?$",  # ODIR, EyePACS and many clinics
)


def identify(images: pd.Series, pattern: str | None) -> pd.DataFrame:
    """The patient and eye in each file's name (or else its path), by `pattern` or by the known ones."""
    patterns = [re.compile(text) for text in ([pattern] if pattern else KNOWN_PATTERNS)]

    def parse(image: str) -> tuple[str, str]:
        for text in (basename(image), image) if pattern else (basename(image),):
            for match in filter(None, (compiled.search(text) for compiled in patterns)):
                groups = match.groupdict()
                return groups.get("patient") or match[1] or "", groups.get("eye") or ""
        return "", ""

    found = pd.DataFrame([parse(image) for image in images], images.index, ["patient", "eye"], dtype=str)
    if not pattern and (found.patient == "").mean() > 0.5:  # a few names fit by accident
        found[:] = ""
    return found.assign(eye=cells.eyes(found.eye))


def is_mask(file: str) -> bool:
    """masks/FINDING/IMAGE.png"""
    return file.casefold().startswith("masks/") and file.count("/") > 1


def is_boxes(file: str) -> bool:
    return file.casefold() in ("boxes.csv", "boxes.tsv", "boxes.xlsx")


class ImageIndex:
    """Names may differ in case, slashes and Unicode form, and lack their extension or leading folders."""

    def __init__(self, images: Iterable[str]) -> None:
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        for image in images:
            self._by_stem[_parts(image)[1].lstrip("0")].append(image)

    def find(self, name: str) -> list[str]:
        """The files that fit best; more than one means that the name is ambiguous."""
        folders, stem, suffix = _parts(name)
        fits = {}
        for image in self._by_stem.get(stem.lstrip("0"), ()):
            its_folders, its_stem, its_suffix = _parts(image)
            lost_zeros = stem.isdigit() and its_stem.endswith(stem)  # as spreadsheets lose them
            same_folders = all(a == b for a, b in zip(folders[::-1], its_folders[::-1], strict=False))
            if same_folders and (stem == its_stem or lost_zeros):
                depth = min(len(folders), len(its_folders))
                fits[image] = (stem == its_stem, depth, suffix == its_suffix, image.endswith(name))
        best = max(fits.values(), default=None)
        return [image for image, fit in fits.items() if fit == best]


def _parts(name: str) -> tuple[list[str], str, str]:
    *folders, file = unicodedata.normalize("NFC", name).casefold().replace("\\", "/").split("/")
    stem, suffix = splitext(file)
    if suffix not in IMAGE_SUFFIXES:
        stem, suffix = file, ""
    return [folder for folder in folders if folder not in ("", ".", "..")], cells.whole(stem), suffix

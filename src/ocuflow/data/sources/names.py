"""What the names of files and folders say, and which file a table's cell means."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from posixpath import basename, dirname, splitext
from typing import NamedTuple

from ocuflow.core.errors import OcuflowError, suggest
from ocuflow.core.spellings import EYES, SPLIT_NAMES, without_zero_decimals
from ocuflow.data.settings import Layout
from ocuflow.inference.file_names import read_name
from ocuflow.inference.files import IMAGE_SUFFIXES, file_kind, is_image


def is_mask(file: str) -> bool:
    """Return whether a file lies where lesion masks do: masks/FINDING/IMAGE.png."""
    return file.casefold().startswith("masks/") and file.count("/") > 1


def is_boxes(file: str) -> bool:
    return file.casefold() in ("boxes.csv", "boxes.tsv", "boxes.xlsx")


def words(text: str) -> list[str]:
    """Return the runs of letters in a name, in lower case: `trainLabels_2` has `train` and `labels`."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})", " ", text)
    return re.findall(r"[^\W\d_]+", spaced.casefold())


def split_in(path: str) -> str:
    """Return the split that the innermost part of a path is named for, or an empty string."""
    return _named_for(path, SPLIT_NAMES)


def eye_in(path: str) -> str:
    """Return the eye that the innermost part of a path is named for, or an empty string."""
    return _named_for(path, {word: eye for word, eye in EYES.items() if word not in ("l", "r", "le", "re")})


def _named_for(path: str, meanings: dict[str, str]) -> str:
    for part in reversed(re.split("/|, sheet ", path)):
        found = {meanings[word] for word in words(part) if word in meanings}
        if found:
            return found.pop() if len(found) == 1 else ""
    return ""


@dataclass(frozen=True)
class SourceFiles:
    """A source's files by kind."""

    images: list[str]
    unknown: list[str]  # these may be images in a form that cannot be read
    others: list[str]

    @cached_property
    def index(self) -> "ImageIndex":
        return ImageIndex(self.images, self.unknown, self.others)

    @cached_property
    def by_patient(self) -> "PatientIndex":
        return PatientIndex([*self.images, *self.unknown])


def classify_files(root: Path, files: list[str], layout: Layout) -> SourceFiles:
    """Return the files by kind, and only those in the image folder if one is named."""
    if layout.image_folder:
        files = _files_in(layout.image_folder, root, files)
    pictures = SourceFiles([], [], [])
    for file in files:
        if is_image(root, file):
            pictures.images.append(file)
        elif file_kind(root / file) == "unknown":
            pictures.unknown.append(file)
        else:
            pictures.others.append(file)
    return pictures


def _files_in(folder: str, root: Path, files: list[str]) -> list[str]:
    """Return the files below a folder of the root. The folder `.` holds those that lie in the root itself."""
    parts = [part for part in re.split(r"[/\\]", folder) if part not in ("", ".")]
    prefix = "".join(f"{part}/" for part in parts)
    inside = [file for file in files if (file.startswith(prefix) if parts else "/" not in file)]
    if not inside:
        folders = sorted({dirname(file) for file in files} - {""})
        raise OcuflowError(f"--image-folder: {root} has no files in {folder!r}; {suggest(folder, folders[:20])}")
    return inside


class Entry(NamedTuple):
    file: str
    folders: list[str]
    stem: str
    suffix: str
    certainty: int  # that it is an image


class ImageIndex:
    """Names may differ in case, slashes and Unicode form, and lack their extension or leading folders.

    An image is preferred to a file of unknown kind. Any other file is found only by its whole name.
    """

    def __init__(self, images: Iterable[str], unknown: Iterable[str] = (), others: Iterable[str] = ()) -> None:
        self._by_stem: dict[str, list[Entry]] = defaultdict(list)
        self._found: dict[str, list[str]] = {}
        for certainty, files in enumerate((others, unknown, images)):
            for file in files:
                folders, stem, suffix = _parts(file)
                self._by_stem[stem.lstrip("0")].append(Entry(file, folders, stem, suffix, certainty))
                shorter, ending = splitext(stem)
                if certainty and not suffix and re.search("[a-z]", ending):
                    self._by_stem[shorter.lstrip("0")].append(Entry(file, folders, shorter, ending, certainty))

    def find(self, name: str) -> list[str]:
        """Return the files that fit best; more than one means that the name is ambiguous."""
        if name not in self._found:
            self._found[name] = self._search(name)
        return self._found[name]

    def _search(self, name: str) -> list[str]:
        folders, stem, suffix = _parts(name)
        fits: dict[str, tuple[int, ...]] = {}
        for entry in self._by_stem.get(stem.lstrip("0"), ()):
            same_stem = stem == entry.stem
            lost_zeros = stem.isdigit() and entry.stem.endswith(stem)  # as spreadsheets lose them
            same_folders = all(a == b for a, b in zip(folders[::-1], entry.folders[::-1], strict=False))
            if name and same_folders and (same_stem or lost_zeros):
                depth = min(len(folders), len(entry.folders))
                same_suffix = suffix == entry.suffix
                fits[entry.file] = (same_stem, depth, entry.certainty, same_suffix, entry.file.endswith(name))
        best = max(fits.values(), default=None)
        return [file for file, fit in fits.items() if fit == best]


def _parts(name: str) -> tuple[list[str], str, str]:
    """Return a path's folders, stem and image suffix, in one case and Unicode form."""
    *folders, file = unicodedata.normalize("NFC", name).casefold().replace("\\", "/").split("/")
    stem, suffix = splitext(file)
    if suffix not in IMAGE_SUFFIXES:
        stem = file
        suffix = ""
    return [folder for folder in folders if folder not in ("", ".", "..")], without_zero_decimals(stem), suffix


class PatientIndex:
    """Finds a table's patient in file names, also by number alone: `#002` is the patient of `RET002OD.jpg`."""

    def __init__(self, images: Iterable[str]) -> None:
        self.names = {image: read_name(basename(image)) for image in images}
        self._by_number: dict[str, list[str]] = defaultdict(list)
        for image, name in self.names.items():
            if name.patient:
                letters, number = _letters_and_number(name.patient)
                self._by_number[number or letters].append(image)

    def find(self, patient: str, eye: str = "") -> list[str]:
        """Return the patient's files, and only those of one eye if it is given."""
        letters, number = _letters_and_number(without_zero_decimals(patient))
        files = self._by_number.get(number or letters, [])
        files = [file for file in files if eye in ("", self.names[file].eye)]
        prefixes = {file: _letters_and_number(self.names[file].patient)[0] for file in files}
        same = [file for file in files if prefixes[file] == letters]
        return same or [file for file in files if not (letters and prefixes[file])]

    def is_ambiguous(self, files: list[str]) -> bool:
        """Return whether the files are of several patients, or several renditions of one picture."""
        patients = {self.names[file].patient.casefold() for file in files}
        stems = {splitext(basename(file))[0] for file in files}
        return len(patients) > 1 or len(stems) < len(files)


def _letters_and_number(identifier: str) -> tuple[str, str]:
    numbers = [number.lstrip("0") or "0" for number in re.findall(r"\d+", identifier)]
    return "".join(words(identifier)), "-".join(numbers)

"""Finding the images in a folder."""

import os
import re
from pathlib import Path
from typing import Literal, TypeAlias

from ocuflow.inference.decoding.formats import HEAD, READABLE, identify

FileKind: TypeAlias = Literal["image", "other", "unknown"]

DICOM_SUFFIXES = {".dcm", ".dicom"}
IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".webp", ".gif", ".avif"),
    *(".jp2", ".j2k", ".ppm", ".pgm", ".pnm", *DICOM_SUFFIXES),
}
# Pictures that pass for something else: a raw file for the TIFF of its preview, and a drawing for text.
UNREAD_SUFFIXES = {".arw", ".cr2", ".dng", ".nef", ".nrw", ".pef", ".srw", ".svg"}
OTHER_SUFFIXES = {
    *(".csv", ".tsv", ".xls", ".xlsx", ".xlsm", ".xlsb", ".ods", ".parquet", ".db", ".sqlite"),
    *(".txt", ".md", ".log", ".json", ".xml", ".yaml", ".yml", ".html", ".htm"),
    *(".exe", ".dll", ".ico", ".lnk"),  # of the viewer that comes with an export
}
LITTER = {"__macosx", "thumbs.db", "desktop.ini", "$recycle.bin", "system volume information", "@eadir", "lost+found"}

HEATMAP_MARK = b"ocuflow heatmap"  # the JPEG comment of an overlay
HEATMAP_NAME = re.compile(r"_[0-9a-f]{8}\.jpg$")

TEXT = re.compile(rb"(\xff\xfe|\xfe\xff)[\t\n\r -~\0]{2}.*|[^\0-\x08\x0e-\x19]+", re.DOTALL)  # UTF-16, or a byte each

# The first SOP class UID in a DICOM file is the file's own (PS3.4, table B.5-1).
SOP_CLASS = re.compile(rb"1\.2\.840\.10008\.(1\.3\.10|5\.1\.4\.[\d.]+)")
# A directory; then waveforms, presentation states, registrations and segmentations, measurements, and reports.
PICTURELESS_CLASS = re.compile(rb"1\.3\.10|5\.1\.4\.1\.1\.(9|11|66|78|79|80|88)\.[\d.]+")
# Encapsulated documents and vendors' raw data, which may have a picture inside.
OPAQUE_CLASS = re.compile(rb"5\.1\.4\.1\.1\.(104\.\d+|66)")


def is_litter(name: str) -> bool:
    """Return whether this is what operating systems and office programs leave beside users' files."""
    return name.startswith((".", "~$")) or name.lower() in LITTER


def list_files(root: Path) -> list[str]:
    """Return the sorted paths below `root`, relative to it.

    Linked folders are followed once. A broken link or a folder that cannot be listed is returned as if it were a
    file, so that it is reported as one that cannot be opened.
    """
    found: list[str] = []
    visited = set()

    def keep_unlisted(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError | NotADirectoryError):
            found.append(Path(error.filename).relative_to(root).as_posix())

    for folder, folders, names in os.walk(root, onerror=keep_unlisted, followlinks=True):
        real = os.path.realpath(folder)
        if real in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not is_litter(name))
        prefix = "".join(f"{part}/" for part in Path(folder).relative_to(root).parts)
        found += [prefix + name for name in names if not is_litter(name)]
    # A name that is not valid text fits in no table; mangled, it is reported as a file that cannot be opened.
    return sorted(os.fsencode(name).decode(errors="replace") for name in found)


def file_kind(path: Path) -> FileKind:
    """Return "image", "other" for what is surely no picture to grade, or "unknown" for what may be one."""
    if _is_named_as_image(path.name):
        return "image"
    suffix = path.suffix.lower()
    if suffix in UNREAD_SUFFIXES:
        return "unknown"
    head = _head(path)
    format = identify(head)
    if format == "DICOM":
        return _dicom_kind(head)
    if format == "JPEG" and HEATMAP_MARK in head:
        return "other"
    if format in READABLE or suffix in IMAGE_SUFFIXES:
        return "image"
    if suffix in OTHER_SUFFIXES or (not format and TEXT.fullmatch(head)):
        return "other"
    return "other" if head and path.name.upper() == "DICOMDIR" else "unknown"


def is_image(root: Path, name: str) -> bool:
    """Return whether a dataset must account for this file: an image, or an entry that cannot be looked into."""
    if _is_named_as_image(name):
        return True
    path = root / name
    kind = file_kind(path)
    return kind == "image" or (kind == "unknown" and os.path.lexists(path) and not os.access(path, os.R_OK))


def _is_named_as_image(name: str) -> bool:
    """Return whether the name settles it, so that a long listing opens few files."""
    suffix = os.path.splitext(name)[1].lower()
    return suffix in IMAGE_SUFFIXES and suffix not in DICOM_SUFFIXES and not HEATMAP_NAME.search(name)


def _head(path: Path) -> bytes:
    try:
        if not path.is_file():  # opening a pipe would wait for ever
            return b""
        with path.open("rb") as file:
            return file.read(HEAD)
    except OSError:
        return b""


def _dicom_kind(head: bytes) -> FileKind:
    """Return the kind that the SOP class implies, since a truncated image has no pixels either."""
    found = SOP_CLASS.search(head)
    sop_class = found[1] if found else b""
    if PICTURELESS_CLASS.fullmatch(sop_class):
        return "other"
    return "unknown" if OPAQUE_CLASS.fullmatch(sop_class) else "image"

"""Finding the images in a folder."""

import os
from pathlib import Path

from .images import is_dicom

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".webp", ".dcm", ".dicom"}
LITTER = {"__macosx", "thumbs.db", "desktop.ini", "$recycle.bin", "system volume information", "@eadir", "dicomdir"}


def is_litter(name: str) -> bool:
    """What operating systems and office programs leave beside users' files."""
    return name.startswith((".", "~$")) or name.lower() in LITTER


def list_files(root: Path) -> list[str]:
    """Sorted paths below `root`, relative to it. Linked folders are followed once."""
    found, visited = [], set()
    for folder, folders, names in os.walk(root, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not is_litter(name))
        prefix = "".join(f"{part}/" for part in Path(folder).relative_to(root).parts)
        found += [prefix + name for name in names if not is_litter(name)]
    # A name that is not valid text fits in no table; mangled, it is reported as a file that cannot be opened.
    return sorted(os.fsencode(name).decode(errors="replace") for name in found)


def is_image(root: Path, name: str) -> bool:
    suffix = os.path.splitext(name)[1].lower()
    if suffix[1:].isalpha():
        return suffix in IMAGE_SUFFIXES
    try:  # DICOM exports have no extension, or a numeric one
        with (root / name).open("rb") as file:
            return is_dicom(file)
    except OSError:
        return False


def list_images(root: Path) -> list[str]:
    return [name for name in list_files(root) if is_image(root, name)]

"""Finding a manifest's image: a file, or a row of an array inside an .npz archive."""

import re
import shutil
import tempfile
import threading
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

MEMBER = re.compile(r"(?i)(?P<file>.+\.npz)#(?P<array>\w+)/(?P<row>\d+)")
_unpacking = threading.Lock()


def member_name(file: str, array: str, row: int) -> str:
    """Return the manifest's name for a row of an array."""
    return f"{file}#{array}/{row:06d}"


def file_of(image: str) -> str:
    """Return the file that holds an image, which is its archive or the image itself."""
    member = MEMBER.fullmatch(image)
    return member["file"] if member else image


def locate(root: Path, image: str) -> Path | np.ndarray:
    """Return the path of an image, or its pixels if it is in an archive."""
    member = MEMBER.fullmatch(image)
    if not member:
        return root / image
    array = archive_array(root / member["file"], member["array"])
    return np.asarray(array[int(member["row"])])


@dataclass(frozen=True)
class Files:
    """Images that are preprocessed as they are needed."""

    root: Path
    names: list[str]
    preprocessing: Callable[[Path | np.ndarray], np.ndarray]

    def __getitem__(self, index: int) -> np.ndarray:
        return self.preprocessing(locate(self.root, self.names[index]))


def archive_array(path: Path, name: str) -> np.ndarray:
    """Return an array of an archive, which is unpacked once for as long as the file stays the same."""
    with _unpacking:
        return _unpack(path, name, file_stamp(path))


def file_stamp(path: Path) -> str:
    """Return text that changes with a file. A copy may keep its size and modification time, but not its inode's."""
    try:
        status = path.stat()
    except OSError:
        return "absent"
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"


@lru_cache(maxsize=12)
def _unpack(path: Path, name: str, stamp: str) -> np.ndarray:
    """Return the array mapped from a temporary file, since the largest OCTMNIST array has 5 GB."""
    with zipfile.ZipFile(path) as archive, archive.open(f"{name}.npy") as packed, tempfile.NamedTemporaryFile() as file:
        shutil.copyfileobj(packed, file)
        file.flush()
        return np.load(file.name, mmap_mode="r")

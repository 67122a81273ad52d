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

MEMBER = re.compile(r"(?i)(.+\.npz)#(\w+)/(\d+)")
_unpacking = threading.Lock()


def member_name(file: str, array: str, row: int) -> str:
    return f"{file}#{array}/{row:06d}"


def file_of(image: str) -> str:
    return member[1] if (member := MEMBER.fullmatch(image)) else image


def locate(root: Path, image: str) -> Path | np.ndarray:
    if member := MEMBER.fullmatch(image):
        return np.asarray(archive_array(root / member[1], member[2])[int(member[3])])
    return root / image


@dataclass(frozen=True)
class Files:
    """Images that are preprocessed as they are needed."""

    root: Path
    names: list[str]
    preprocessing: Callable[[Path | np.ndarray], np.ndarray]

    def __getitem__(self, index: int) -> np.ndarray:
        return self.preprocessing(locate(self.root, self.names[index]))


def archive_array(path: Path, name: str) -> np.ndarray:
    with _unpacking:
        return _unpack(path, name, path.stat().st_mtime_ns)


@lru_cache(maxsize=12)
def _unpack(path: Path, name: str, modified: int) -> np.ndarray:
    """Mapped from a scratch file, since the largest OCTMNIST array has 5 GB."""
    with zipfile.ZipFile(path) as archive, archive.open(f"{name}.npy") as packed, tempfile.NamedTemporaryFile() as file:
        shutil.copyfileobj(packed, file)
        file.flush()
        return np.load(file.name, mmap_mode="r")

"""Features on disk, a file for each encoder and picture, within a limit of size."""

import os
import shutil
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import numpy as np

from ocuflow.core.errors import OcuflowError
from ocuflow.core.storage import array_digest, atomic

LIMIT_VARIABLE = "OCUFLOW_FEATURE_CACHE_GB"
DEFAULT_LIMIT_GB = 40  # about 128,000 photographs with the default encoder
MAX_DISK_SHARE = 0.5  # of the space that the cache has or could take
CLOCK_TICK = 0.02  # seconds by which a file's time may lag behind the clock


class ImageEncoder(Protocol):
    @property
    def key(self) -> str:
        """A name that is the same only for encoders that give the same features."""

    def __call__(self, pixels: np.ndarray, /) -> np.ndarray: ...


class FeatureCache:
    """One encoder's features in a workspace's cache folder. Any number of threads and processes may share them."""

    def __init__(self, cache: Path, encoder: ImageEncoder) -> None:
        self.encoder = encoder
        self.folder = cache / "features" / encoder.key
        self.space = CacheSpace(self.folder.parent)

    def path(self, digest: str) -> Path:
        return self.folder / f"{digest}.npy"

    def keep(self, digest: str) -> bool:
        """Mark a picture's features as in use, and return whether the cache has them."""
        try:
            os.utime(self.path(digest))
        except FileNotFoundError:
            return False
        return True

    def read(self, digest: str) -> np.ndarray | None:
        """Return a picture's features, or None if their file is missing or was cut short."""
        try:
            return np.load(self.path(digest))
        except (FileNotFoundError, EOFError, ValueError):
            return None

    def features(self, pixels: np.ndarray, save: bool = True) -> np.ndarray:
        """Return a picture's features. If the cache lacks them they are computed, and saved where there is room."""
        digest = array_digest(pixels)
        features = self.read(digest) if self.keep(digest) else None
        if features is not None:
            return features
        features = self.encoder(pixels)
        if save and self.space.reserve(features.nbytes):
            with atomic(self.path(digest)) as partial, partial.open("wb") as file:
                # On a full disk, np.save would report a count of bytes, and not the cause.
                np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(features))
                file.write(features.tobytes())
        return features


class CacheSpace:
    """The room in the folder of all encoders' features. The least recently used files make way for new ones.

    Files used since this object was made stay. Otherwise every epoch over a dataset that is larger than the cache
    would evict each file just before it was needed again.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.is_full = False
        self._opened = time.time() - CLOCK_TICK
        self._lock = threading.Lock()
        self._free_bytes: float | None = None  # measured at the first write, since it takes a walk over all files
        self._oldest_first: deque[Path] = deque()

    def reserve(self, num_bytes: int) -> bool:
        """Make room for a file, and return whether that was possible."""
        with self._lock:
            if self._free_bytes is None:
                self._free_bytes = self._measure()
            while self._free_bytes < num_bytes and self._oldest_first:
                self._free_bytes += self._evict(self._oldest_first.popleft())
            self.is_full = self._free_bytes < num_bytes
            if not self.is_full:
                self._free_bytes -= num_bytes
            return not self.is_full

    def _measure(self) -> float:
        """List the files by their last use, and return the bytes that are left under the limit."""
        self.root.mkdir(parents=True, exist_ok=True)
        files = {}
        for path in self.root.glob("*/*"):
            with suppress(FileNotFoundError):  # another process has evicted it
                files[path] = path.stat()
        self._oldest_first.extend(sorted(files, key=lambda path: files[path].st_mtime))
        used = sum(status.st_size for status in files.values())
        disk_limit = MAX_DISK_SHARE * (used + shutil.disk_usage(self.root).free)
        return min(limit_bytes(), disk_limit) - used

    def _evict(self, path: Path) -> int:
        """Delete a file unless it is in use, and return the bytes freed."""
        with suppress(FileNotFoundError):
            status = path.stat()
            if status.st_mtime < self._opened:
                path.unlink()
                return status.st_size
        return 0


def limit_bytes() -> float:
    """Return the most that the features of all encoders may take."""
    text = os.environ.get(LIMIT_VARIABLE) or str(DEFAULT_LIMIT_GB)
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e9
    raise OcuflowError(f"{LIMIT_VARIABLE}: expected a number of gigabytes, found {text!r}")

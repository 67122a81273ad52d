"""Preprocessed images in memory-mapped shards, found by the digest of their file.

New images go into new shards, so neither this store nor DVC touches the old ones as data grows.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ocuflow.core.behaviour import behaviour
from ocuflow.core.console import progress
from ocuflow.core.errors import OcuflowError
from ocuflow.core.parallel import parallel_map
from ocuflow.core.storage import atomic, fingerprint
from ocuflow.inference.preprocessing import Preprocessing

SHARD_BYTES = 256 * 2**20


def store_version(preprocessing: Preprocessing) -> str:
    return fingerprint(preprocessing, behaviour(Preprocessing.__call__))


def update_store(
    folder: Path, preprocessing: Preprocessing, digests: Iterable[str], prepare: Callable[[str], np.ndarray]
) -> int:
    """Make the store hold exactly `digests`, and return how many had to be prepared."""
    folder.mkdir(parents=True, exist_ok=True)
    version, wanted = store_version(preprocessing), set(digests)
    places = _places(folder, version)
    outdated = {path for digest, (path, _) in places.items() if digest not in wanted}
    kept = {path for path, _ in places.values()} - outdated
    todo = sorted(digest for digest in wanted if digest not in places or places[digest][0] in outdated)
    shards = {path: np.load(path, mmap_mode="r")["pixels"] for path in outdated}

    def pixels(digest: str) -> np.ndarray:
        return shards[places[digest][0]][places[digest][1]] if digest in places else prepare(digest)

    row = np.dtype([("digest", "S32"), ("pixels", np.uint8, (preprocessing.size, preprocessing.size, 3))])
    images = progress(parallel_map(pixels, todo), "Preprocessing", len(todo))
    step = SHARD_BYTES // row.itemsize
    for batch in (todo[start : start + step] for start in range(0, len(todo), step)):
        shard = np.fromiter(zip(batch, images, strict=False), row, len(batch))
        path = folder / f"{version}-{fingerprint(batch)}.npy"
        with atomic(path) as partial, partial.open("wb") as file:
            np.save(file, shard)
        kept.add(path)
    next(images, None)  # ends the progress bar
    for path in set(folder.iterdir()) - kept:
        path.unlink()
    return len(wanted - set(places))


@dataclass(frozen=True)
class StoredImages:
    """The images of a list of digests, in its order."""

    places: Sequence[tuple[Path, int]]
    _shards: dict[Path, np.ndarray] = field(default_factory=dict)

    def __getitem__(self, index: int) -> np.ndarray:
        path, row = self.places[index]
        if path not in self._shards:
            self._shards[path] = np.asarray(np.load(path, mmap_mode="r")["pixels"])
        return self._shards[path][row]

    def __getstate__(self) -> dict[str, Any]:
        return {"places": self.places, "_shards": {}}  # a loader's process maps the files anew


def open_store(folder: Path, version: str, digests: Iterable[str]) -> StoredImages:
    places = _places(folder, version)
    try:
        return StoredImages([places[digest] for digest in digests])
    except KeyError:
        raise OcuflowError(f"{folder} lacks images that this task needs; run `dvc repro` or `dvc pull`") from None


def _places(folder: Path, version: str) -> dict[str, tuple[Path, int]]:
    return {
        digest.decode(): (path, row)
        for path in sorted(folder.glob(f"{version}-*.npy"))
        for row, digest in enumerate(np.load(path, mmap_mode="r")["digest"].tolist())
    }

"""Preprocessed images in memory-mapped shards, found by the digest of their file.

New images go into new shards, so neither this store nor DVC touches the old ones as data grows.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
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

Location = tuple[Path, int]  # a shard, and a row in it


def store_version(preprocessing: Preprocessing) -> str:
    """Return a name that changes whenever preprocessing may give other pixels."""
    return fingerprint(preprocessing, behaviour(Preprocessing.__call__))


def update_store(
    folder: Path,
    preprocessing: Preprocessing,
    digests: Iterable[str],
    prepare: Callable[[str], np.ndarray],
    others: Iterable[Preprocessing] = (),
) -> int:
    """Make the store hold exactly `digests`, and return how many had to be prepared.

    Images of any other preprocessing are removed, unless that is among `others`.
    """
    folder.mkdir(parents=True, exist_ok=True)
    version = store_version(preprocessing)
    wanted = set(digests)
    stored = _read_index(folder, version)

    # A shard that holds an unwanted image is written anew, from the others in it.
    outdated = {shard for digest, (shard, _) in stored.items() if digest not in wanted}
    kept = {shard for shard, _ in stored.values()} - outdated
    unchanged = {digest for digest, (shard, _) in stored.items() if shard in kept}
    to_write = sorted(wanted - unchanged)
    old_pixels = {shard: np.load(shard, mmap_mode="r")["pixels"] for shard in outdated}

    def pixels_of(digest: str) -> np.ndarray:
        if digest not in stored:
            return prepare(digest)
        shard, row = stored[digest]
        return old_pixels[shard][row]

    images = progress(parallel_map(pixels_of, to_write), "Preprocessing", len(to_write))
    written = _write_shards(folder, version, to_write, images, preprocessing.size)
    other_versions = tuple({store_version(other) for other in others} - {version})
    for path in set(folder.iterdir()) - kept - written:
        if not path.name.startswith(other_versions):
            path.unlink()
    return len(wanted - stored.keys())


def drop_from_shard(shard: Path, digests: Collection[str]) -> None:
    """Replace a shard by one that lacks these images."""
    rows = np.load(shard, mmap_mode="r")
    kept = {digest.decode(): row for row, digest in enumerate(rows["digest"]) if digest.decode() not in digests}
    if len(kept) < len(rows):
        images = (rows["pixels"][row] for row in kept.values())
        _write_shards(shard.parent, shard.name.partition("-")[0], list(kept), images, rows["pixels"].shape[1])
        shard.unlink()


def _write_shards(folder: Path, version: str, digests: list[str], images: Iterator[np.ndarray], size: int) -> set[Path]:
    """Write an image for each digest, and return the shards that hold them."""
    row_type = np.dtype([("digest", "S32"), ("pixels", np.uint8, (size, size, 3))])
    rows_per_shard = SHARD_BYTES // row_type.itemsize
    shards = set()
    for start in range(0, len(digests), rows_per_shard):
        batch = digests[start : start + rows_per_shard]
        rows = np.fromiter(zip(batch, images, strict=False), row_type, len(batch))
        shard = folder / f"{version}-{fingerprint(batch)}.npy"
        with atomic(shard) as partial, partial.open("wb") as file:
            # On a full disk, np.save would report a count of bytes, and not the cause.
            np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(rows))
            file.write(rows.data)
        shards.add(shard)
    next(images, None)  # ends the progress bar
    return shards


@dataclass(frozen=True)
class StoredImages:
    """The images of a list of digests, in its order."""

    locations: Sequence[Location]
    _shards: dict[Path, np.ndarray] = field(default_factory=dict)

    def __getitem__(self, index: int) -> np.ndarray:
        path, row = self.locations[index]
        if path not in self._shards:
            self._shards[path] = np.asarray(np.load(path, mmap_mode="r")["pixels"])
        return self._shards[path][row]

    def __getstate__(self) -> dict[str, Any]:
        return {"locations": self.locations, "_shards": {}}  # a loader's process maps the files anew


def open_stores(folders: Sequence[Path], version: str, digests: Iterable[str]) -> StoredImages:
    """Return the images with these digests, each from whichever store has it. They are read only when indexed."""
    stored: dict[str, Location] = {}
    for folder in folders:
        stored |= _read_index(folder, version)
    try:
        return StoredImages([stored[digest] for digest in digests])
    except KeyError:
        place = " or ".join(map(str, folders))
        raise OcuflowError(f"{place} lacks images that this task needs; run `dvc repro` or `dvc pull`") from None


def _read_index(folder: Path, version: str) -> dict[str, Location]:
    """Return where each stored image is, by its digest."""
    index = {}
    for shard in sorted(folder.glob(f"{version}-*.npy")):
        digests = np.load(shard, mmap_mode="r")["digest"].tolist()
        for row, digest in enumerate(digests):
            index[digest.decode()] = (shard, row)
    return index

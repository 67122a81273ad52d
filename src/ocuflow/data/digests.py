"""Naming files by their content, without reading those again that have not been touched."""

import hashlib
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from ocuflow.core.console import progress
from ocuflow.core.frames import write_parquet
from ocuflow.core.parallel import parallel_map
from ocuflow.core.storage import file_digest, fingerprint
from ocuflow.data.archives import file_of, locate

BATCH = 64  # files are small, and a thread's task costs as much as reading one


def content_digests(root: Path, names: Iterable[str], cache_folder: Path | None = None) -> dict[str, str]:
    """Return the digest of each file, or row of an archive, below `root`. It is empty if that cannot be read."""
    stamp_of = cache(lambda file: _stamp(root / file))
    stamps = {name: f"{name} {stamp_of(file_of(name))}" for name in names}
    cached = cache_folder and cache_folder / f"digests-{fingerprint(root.resolve())}.parquet"
    known: dict[str, str] = {}
    if cached and cached.exists():
        table = pd.read_parquet(cached)
        known = dict(zip(table.stamp.tolist(), table.digest.tolist(), strict=True))

    new = [name for name, stamp in stamps.items() if not known.get(stamp)]
    batches = [new[start : start + BATCH] for start in range(0, len(new), BATCH)]
    found = parallel_map(lambda batch: {stamps[name]: _digest(root, name) for name in batch}, batches)
    for digests in progress(found, "Reading files", len(batches)):
        known |= digests

    if cached and new:
        files = {stamp.rpartition(" ")[0]: stamp for stamp in known}  # the newest stamp of each
        write_parquet(pd.DataFrame({"stamp": files.values(), "digest": map(known.get, files.values())}), cached)
    return {name: known[stamp] for name, stamp in stamps.items()}


def _stamp(path: Path) -> str:
    """Size and modification time can be kept by whoever changes a file. Its inode's change time cannot."""
    try:
        status = path.stat()
    except OSError:
        return "absent"
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"


def _digest(root: Path, name: str) -> str:
    source = locate(root, name)
    if isinstance(source, np.ndarray):
        return hashlib.sha256(source.tobytes()).hexdigest()[:32]
    try:
        return file_digest(source) if source.is_file() else ""
    except OSError:
        return ""

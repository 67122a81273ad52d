"""Naming files by their content, without reading those again that have not been touched."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from ocuflow.core.console import progress
from ocuflow.core.frames import write_parquet
from ocuflow.core.parallel import parallel_map
from ocuflow.core.storage import array_digest, file_digest, fingerprint
from ocuflow.data.archives import file_of, file_stamp, locate

BATCH = 64  # files are small, and a thread's task costs as much as reading one


def content_digests(root: Path, names: Iterable[str], cache_folder: Path | None = None) -> dict[str, str]:
    """Return the digest of each file, or row of an archive, below `root`. It is empty if that cannot be read."""
    stamp_of = cache(lambda file: file_stamp(root / file))
    stamps = {name: f"{name} {stamp_of(file_of(name))}" for name in names}
    cache_file = cache_folder / f"digests-{fingerprint(root.resolve())}.parquet" if cache_folder else None
    digests: dict[str, str] = {}  # by stamp
    if cache_file and cache_file.exists():
        table = pd.read_parquet(cache_file)
        digests = dict(zip(table.stamp.tolist(), table.digest.tolist(), strict=True))

    def read(batch: list[str]) -> dict[str, str]:
        return {stamps[name]: _digest(root, name) for name in batch}

    new = [name for name, stamp in stamps.items() if not digests.get(stamp)]
    batches = [new[start : start + BATCH] for start in range(0, len(new), BATCH)]
    for batch_digests in progress(parallel_map(read, batches), "Reading files", len(batches)):
        digests |= batch_digests

    if cache_file and new:
        newest_by_name = {stamp.rpartition(" ")[0]: stamp for stamp in digests}
        rows = [(stamp, digests[stamp]) for stamp in newest_by_name.values()]
        write_parquet(pd.DataFrame(rows, columns=["stamp", "digest"]), cache_file)
    return {name: digests[stamp] for name, stamp in stamps.items()}


def _digest(root: Path, name: str) -> str:
    source = locate(root, name)
    if isinstance(source, np.ndarray):
        return array_digest(source)
    try:
        return file_digest(source) if source.is_file() else ""
    except OSError:
        return ""

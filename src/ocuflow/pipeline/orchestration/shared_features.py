"""The feature cache's copy on the DVC remote, through which a picture is encoded once for all workers.

Files are named `ENCODER/DIGEST.npy` on both sides and never change, so to synchronise is to copy those that one lacks.
"""

import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from ocuflow.features.cache import CacheSpace, limit_bytes
from ocuflow.pipeline.orchestration.remote import RemoteFolder
from ocuflow.pipeline.workspace import Workspace

FOLDER = "features"
NAME = re.compile(r"[0-9a-f]+/[0-9a-f]+\.npy")


class SharedFeatures:
    def __init__(self, workspace: Workspace) -> None:
        self.local = workspace.cache / FOLDER
        self.remote = RemoteFolder(workspace.root, FOLDER)

    def remote_sizes(self) -> dict[str, int]:
        """Return the bytes of each file of features on the remote. Other files there are never read or removed."""
        return {name: size for name, size in self.remote.sizes().items() if NAME.fullmatch(name)}

    def pull(self, wanted: Collection[str] | None = None) -> int:
        """Download the wanted files, or all, that this cache lacks and has room for. Return how many they were."""
        space = CacheSpace(self.local)
        names = []
        for name, size in self.remote_sizes().items():
            is_wanted = wanted is None or name in wanted
            if is_wanted and not (self.local / name).exists() and space.reserve(size):
                names.append(name)
        self.remote.download(self.local, names)
        return len(names)

    def push(self, offered: Collection[str] | None = None, in_use: Collection[str] = ()) -> int:
        """Upload the offered files, or all, that the remote lacks, and return how many they were.

        The remote has this cache's limit. Past it, the files `in_use` stay, and those that this worker used last.
        """
        on_remote = self.remote_sizes()
        sizes = dict(on_remote)
        last_used = {}
        for name, path in self._local_files().items():
            with suppress(FileNotFoundError):  # another process has evicted it
                status = path.stat()
                last_used[name] = status.st_mtime
                if offered is None or name in offered:
                    sizes[name] = status.st_size

        kept = set()
        room = limit_bytes()
        for name in sorted(sizes, key=lambda name: (name in in_use, last_used.get(name, 0)), reverse=True):
            room -= sizes[name]
            if room >= 0:
                kept.add(name)
        self.remote.remove(on_remote.keys() - kept)
        new = kept - on_remote.keys()
        self.remote.upload(self.local, new)
        return len(new)

    def _local_files(self) -> dict[str, Path]:
        files = {path.relative_to(self.local).as_posix(): path for path in self.local.glob("*/*.npy")}
        return {name: path for name, path in files.items() if NAME.fullmatch(name)}

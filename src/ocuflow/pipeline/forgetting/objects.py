"""The objects in DVC's cache and remotes."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from dvc.repo import Repo

from ocuflow.core.errors import TransientError
from ocuflow.pipeline.orchestration.remote import RemoteFolder
from ocuflow.pipeline.workspace.git import try_git

OBJECTS = "files/md5"
LISTING = ".dir"  # the suffix of the object that lists a folder
LOCKED = re.compile(r"path: (\S+)\s+hash: md5\s+md5: (\S+)")  # parsing every dvc.lock as YAML would take minutes

Listing = dict[str, str]  # a folder's objects, by their paths


@dataclass(frozen=True)
class Objects:
    """What DVC has, by its MD5."""

    cache: Path
    cached: set[str]
    remotes: dict[str, RemoteFolder]
    on_remotes: dict[str, set[str]]
    unreachable: list[str]  # remotes

    @classmethod
    def of(cls, repo: Repo) -> Self:
        cache = Path(repo.cache.local.path)
        objects = cls(cache, {path.parent.name + path.name for path in cache.glob("??/*")}, {}, {}, [])
        for name, settings in repo.config["remote"].items():
            folder = Path(settings.get("url", ""))
            if folder.is_absolute() and not folder.exists():  # a share that is not mounted would pass for empty
                objects.unreachable.append(name)
                continue
            try:
                remote = RemoteFolder(Path(repo.root_dir), OBJECTS, name)
                objects.on_remotes[name] = {path.replace("/", "") for path in remote.sizes()}
                objects.remotes[name] = remote
            except TransientError:
                objects.unreachable.append(name)
        return objects

    @cached_property
    def all(self) -> set[str]:
        return self.cached.union(*self.on_remotes.values())

    @contextmanager
    def opened(self, md5: str, suffix: str = "") -> Iterator[Path]:
        """Yield a file with an object's content, whose name ends in `suffix`."""
        path = self.cache / _path(md5)
        if path.exists() and not suffix:
            yield path
            return
        with TemporaryDirectory() as scratch:
            if not path.exists():
                name = next(name for name, held in self.on_remotes.items() if md5 in held)
                self.remotes[name].download(Path(scratch), [_path(md5)])
                path = Path(scratch) / _path(md5)
            link = Path(scratch) / f"object{suffix}"
            link.symlink_to(path)
            yield link

    def listing(self, md5: str) -> Listing:
        """Return a folder's objects. It is empty if DVC does not have the list."""
        if not md5.endswith(LISTING) or not (md5 in self.all or (self.cache / _path(md5)).exists()):
            return {}
        with self.opened(md5) as path:
            return {entry["relpath"]: entry["md5"] for entry in json.loads(path.read_bytes())}

    def delete(self, md5s: set[str], remote: str | None = None) -> None:
        """Delete objects from a remote or the cache. Listings go first, since DVC takes their folders to be whole."""
        listings = {md5 for md5 in md5s if md5.endswith(LISTING)}
        for batch in listings, md5s - listings:
            if remote:
                self.remotes[remote].remove(map(_path, batch & self.on_remotes[remote]))
                continue
            for md5 in batch:
                (self.cache / _path(md5)).unlink(missing_ok=True)


def in_use(repo: Repo, objects: Objects) -> dict[Any, set[str]]:
    """Return the objects of each output, as dvc.lock and the .dvc files now name it."""
    outputs = [output for output in repo.index.outs if output.use_cache and output.hash_info]
    return {one: {one.hash_info.value, *objects.listing(one.hash_info.value).values()} for one in outputs}


def locked_outputs(root: Path, commit: str | None) -> dict[Path, str]:
    """Return the object of each path that dvc.lock names, in a commit or else on the disk."""
    lock = root / "dvc.lock"
    if commit:
        text = try_git(root, "show", f"{commit}:./{lock.name}")
    else:
        text = lock.read_text(encoding="utf-8") if lock.exists() else ""
    return {root / path: md5 for path, md5 in LOCKED.findall(text)}


def _path(md5: str) -> str:
    return f"{md5[:2]}/{md5[2:]}"

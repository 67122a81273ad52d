"""A patient in DVC's cache and remotes. Every object is looked into, so versions that git never had are found too."""

import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from posixpath import basename, splitext
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
from dvc.repo import Repo

from ocuflow.core.console import progress
from ocuflow.core.errors import OcuflowError, TransientError
from ocuflow.core.parallel import parallel_map
from ocuflow.data.erasure.rewriting import read_rows
from ocuflow.data.lesions import marked_by
from ocuflow.data.sources.rows import ENCODINGS
from ocuflow.data.sources.tables import TABLE_SUFFIXES
from ocuflow.pipeline.forgetting.traces import SHOWN_BESIDE, Traces, read_table
from ocuflow.pipeline.orchestration.remote import RemoteFolder

OBJECTS = "files/md5"
LISTING = ".dir"  # the suffix of the object that lists a folder
WEIGHTS = (".onnx", ".safetensors", ".pt")  # which stay, and are not worth a download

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
        for name in repo.config["remote"]:
            try:
                remote = RemoteFolder(Path(repo.root_dir), OBJECTS, name)
                objects.on_remotes[name] = {path.replace("/", "") for path in remote.sizes()}
                objects.remotes[name] = remote
            except TransientError:
                objects.unreachable.append(name)
        return objects

    @property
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

    def delete(self, md5s: Collection[str]) -> None:
        """Delete objects everywhere. Listings go first, since DVC takes a folder that has one to be whole."""
        for are_listings in True, False:
            batch = [md5 for md5 in md5s if md5.endswith(LISTING) == are_listings]
            for name, remote in self.remotes.items():
                remote.remove(_path(md5) for md5 in self.on_remotes[name].intersection(batch))
            for md5 in batch:
                (self.cache / _path(md5)).unlink(missing_ok=True)


@dataclass(frozen=True)
class Findings:
    holding: set[str]  # the objects that are known to hold the patient
    doomed: set[str]  # those, with the listings that name them and the tables and pages that go with them
    listings: dict[str, Listing]
    pixels: list[np.ndarray]  # their preprocessed images


def scan(objects: Objects, traces: Traces, found_before: Collection[str]) -> Findings:
    """Return the objects that hold the patient. `found_before` has those of a run that was cut short."""
    every = objects.all
    listings = {md5: objects.listing(md5) for md5 in every if md5.endswith(LISTING)}
    weights = {md5 for listing in listings.values() for path, md5 in listing.items() if path.endswith(WEIGHTS)}
    for listing in listings.values():  # earlier tables may have had other names for their files
        if "task.json" in listing and listing.get("images.parquet") in every:
            with objects.opened(listing["images.parquet"]) as path:
                table = read_table(path)
            traces = traces if table is None else traces.with_names_in(table)

    pixels: list[np.ndarray] = []

    def holds_them(md5: str) -> bool:
        with objects.opened(md5) as path:
            pixels.extend(traces.pixels_in(path))
            return traces.are_in(path)

    files = sorted(every - listings.keys() - weights)
    verdicts = progress(parallel_map(holds_them, files), "Searching DVC's objects", len(files))
    holding = {md5 for md5, verdict in zip(files, list(verdicts), strict=True) if verdict}

    known = holding | set(found_before)
    affected = {md5 for md5, listing in listings.items() if not holding.isdisjoint(listing.values()) or md5 in known}
    for md5, listing in listings.items():
        is_unsettled = md5 not in affected and "manifest.parquet" not in listing  # which says for itself
        is_related = is_unsettled and any(_overlap(listing, listings[other]) for other in affected)
        if is_related and _names_them(objects, listing, traces):
            affected = affected | {md5}
    elsewhere = {md5 for name, listing in listings.items() if name not in affected for md5 in listing.values()}
    companions = {md5 for name in affected for md5 in _companions(listings[name], holding)}
    return Findings(holding, known | affected | (companions - elsewhere), listings, pixels)


def in_use(repo: Repo, objects: Objects) -> dict[Any, set[str]]:
    """Return the objects of each output, as dvc.lock and the .dvc files now name it."""
    outputs = [output for output in repo.index.outs if output.use_cache and output.hash_info]
    return {one: {one.hash_info.value, *objects.listing(one.hash_info.value).values()} for one in outputs}


def _overlap(one: Listing, other: Listing) -> bool:
    """Return whether two folders are versions of one."""
    return 2 * len(set(one.values()) & set(other.values())) > min(len(one), len(other))


def _names_them(objects: Objects, listing: Listing, traces: Traces) -> bool:
    """Return whether a version that lacks their pictures has their name, as when a table came before the images."""
    if any(traces.mentions.are_in(basename(path)) for path in listing):
        return True
    every = objects.all
    for path, md5 in listing.items():
        if path.lower().endswith(TABLE_SUFFIXES) and md5 in every:
            with objects.opened(md5, splitext(path)[1]) as table, suppress(OcuflowError):
                if any(map(traces.mentions.rows_in, read_rows(table, ENCODINGS).values())):
                    return True
    return False


def _companions(listing: Listing, holding: set[str]) -> Iterator[str]:
    """Yield the tables, masks and pages of a folder that has the patient. Their content does not say whose they are."""
    stems = {splitext(basename(path))[0] for path, md5 in listing.items() if md5 in holding}
    pages = [pattern for name, pattern in SHOWN_BESIDE.items() if listing.get(name) in holding]
    for path, md5 in listing.items():
        is_their_mask = marked_by(path) and splitext(basename(path))[0] in stems
        if path.lower().endswith(TABLE_SUFFIXES) or is_their_mask or any(fnmatch(path, page) for page in pages):
            yield md5


def _path(md5: str) -> str:
    return f"{md5[:2]}/{md5[2:]}"

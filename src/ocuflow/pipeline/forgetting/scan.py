"""A patient in DVC's objects. Every object is looked into, so versions that git never had are found too."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from posixpath import basename, splitext

import numpy as np

from ocuflow.core.console import progress
from ocuflow.core.errors import OcuflowError
from ocuflow.core.parallel import parallel_map
from ocuflow.core.storage import file_digest
from ocuflow.data.erasure.rewriting import read_rows
from ocuflow.data.lesions import marked_by
from ocuflow.data.sources.rows import ENCODINGS
from ocuflow.data.sources.tables import TABLE_SUFFIXES
from ocuflow.pipeline.forgetting.objects import LISTING, Listing, Objects, locked_outputs
from ocuflow.pipeline.forgetting.traces import SHOWN_BESIDE, Traces, read_table
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.git import try_git

WEIGHTS = (".onnx", ".safetensors", ".pt")  # which stay, and are not worth a download


@dataclass(frozen=True)
class Findings:
    holding: set[str]  # the objects that are known to hold the patient
    doomed: set[str]  # those, with the listings that name them and the tables and pages that go with them
    listings: dict[str, Listing]
    pixels: list[np.ndarray]  # their preprocessed images


@dataclass(frozen=True)
class Leads:
    """What is known before any object is opened."""

    found_before: Collection[str]  # by a command that was cut short
    exports: Collection[str]  # the listings of their datasets' present versions
    recorded: Collection[str]  # the digests in the record of identities, which say for themselves whose they are


def scan(workspace: Workspace, objects: Objects, traces: Traces, leads: Leads) -> Findings:
    """Return the objects that hold the patient."""
    listings = {md5: objects.listing(md5) for md5 in objects.all if md5.endswith(LISTING)}
    weights = {md5 for listing in listings.values() for path, md5 in listing.items() if path.endswith(WEIGHTS)}
    for listing in listings.values():  # earlier tables may have had other names for their files
        if "task.json" in listing and listing.get("images.parquet") in objects.all:
            with objects.opened(listing["images.parquet"]) as path:
                table = read_table(path)
            traces = traces if table is None else traces.with_names_in(table)

    datasets = _other_datasets(workspace, listings, traces)
    pixels: list[np.ndarray] = []

    def holds_them(md5: str) -> bool:
        with objects.opened(md5) as path:
            pixels.extend(traces.pixels_in(path))
            return traces.are_in(path, datasets.get(md5, ""))

    files = sorted(objects.all - listings.keys() - weights)
    verdicts = progress(parallel_map(holds_them, files), "Searching DVC's objects", len(files))
    holding = {md5 for md5, verdict in zip(files, list(verdicts), strict=True) if verdict}

    known = holding | set(leads.found_before)
    affected = {md5 for md5, listing in listings.items() if not holding.isdisjoint(listing.values()) or md5 in known}
    for md5, listing in listings.items():
        is_unsettled = md5 not in affected and "manifest.parquet" not in listing  # which says for itself
        relatives = (listings.get(other, {}) for other in {*affected, *leads.exports})
        is_related = is_unsettled and any(_overlap(listing, other) for other in relatives)
        if is_related and _names_them(objects, listing, traces):
            affected.add(md5)
    elsewhere = {md5 for name, listing in listings.items() if name not in affected for md5 in listing.values()}
    companions = {md5 for name in affected for md5 in _companions(listings[name], holding)}
    companions |= _unrecorded(objects, [listings[name] for name in affected], traces, leads.recorded)
    return Findings(holding, known | affected | (companions - elsewhere), listings, pixels)


def _other_datasets(workspace: Workspace, listings: Mapping[str, Listing], traces: Traces) -> dict[str, str]:
    """Return the dataset of each object that validate wrote for others than theirs, where a name is somebody else's."""
    commits = try_git(workspace.root, "log", "--all", "--format=%H", "--", "dvc.lock").split()
    datasets: dict[str, set[str]] = {}
    for commit in None, *commits:
        for path, listing in locked_outputs(workspace.root, commit).items():
            if path.parent == workspace.dataset(""):
                for md5 in listings.get(listing, {}).values():
                    datasets.setdefault(md5, set()).add(path.name)
    return {md5: min(names) for md5, names in datasets.items() if names.isdisjoint(traces.datasets)}


def _overlap(one: Listing, other: Listing) -> bool:
    """Return whether two folders are versions of one."""
    return 2 * len(set(one.values()) & set(other.values())) > min(len(one), len(other))


def _names_them(objects: Objects, listing: Listing, traces: Traces) -> bool:
    """Return whether a version that lacks their pictures has their name, as when a table came before the images."""
    if any(map(traces.mentions.are_in, listing)):
        return True
    for path, md5 in listing.items():
        if path.lower().endswith(TABLE_SUFFIXES) and md5 in objects.all:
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


def _unrecorded(objects: Objects, listings: list[Listing], traces: Traces, recorded: Collection[str]) -> set[str]:
    """Return the files that had their name and were never recorded, such as a damaged one that was later replaced."""
    entries = {entry for listing in listings for entry in listing.items()}
    found = set()
    for name, md5 in entries:
        if md5 in objects.all and traces.mentions.are_in(name):
            with objects.opened(md5) as path:
                if file_digest(path) not in recorded:
                    found.add(md5)
    return found

"""All that is known of the patient to forget. It is saved before anything goes, so that a killed command can go on."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd

from ocuflow.core.errors import OcuflowError, TransientError
from ocuflow.data.erasure import Roster, read_roster
from ocuflow.data.erasure.mentions import Mentions
from ocuflow.data.forgotten import Entry, Name, pack_sketches, seal, shows_picture
from ocuflow.data.identities import hash_name, union
from ocuflow.data.ingestion import ANONYMOUS_PREFIX
from ocuflow.data.inspection import inspect_images
from ocuflow.data.sketches import sketches_of
from ocuflow.pipeline.datasets.records import read_files, read_record
from ocuflow.pipeline.datasets.update import folder_of
from ocuflow.pipeline.forgetting.objects import Objects, locked_outputs
from ocuflow.pipeline.forgetting.service import read_served
from ocuflow.pipeline.forgetting.sightings import EXPORT, SERVICE, Query, describe, find_sightings
from ocuflow.pipeline.forgetting.traces import Traces
from ocuflow.pipeline.orchestration.clone import RETRAIN_BRANCH
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.git import try_git


@dataclass(frozen=True)
class Patient:
    query: Query
    description: str  # it names them
    entry: Entry
    traces: Traces
    images: dict[str, list[tuple[str, str]]]  # each one's name and digest, by dataset
    photographs: list[tuple[int, str]]  # each one's id and digest in the service's records
    paths: list[str]  # of the files of those
    sharers: list[str]  # the other patients who have one of their pictures
    namesakes: list[str]  # the other patients who have their identifier
    # What is found on the way, and could not be found again once some of it is deleted.
    features: frozenset[str] = frozenset()
    objects: frozenset[str] = frozenset()
    is_shown: bool = False  # in a gallery of heatmaps
    unread: dict[str, int] = field(default_factory=dict)  # the files that were not looked into, by dataset
    counts: dict[str, int] = field(default_factory=dict)


def read_rosters(workspace: Workspace) -> dict[str, Roster]:
    """Return who is in each dataset."""
    rosters = {}
    for name, dataset in workspace.config.datasets.items():
        if folder_of(workspace, name).exists():
            source = read_files(workspace, name)
            cache = workspace.inspections(name)
            rosters[name] = read_roster(source, dataset.format, dataset.layout, dataset.modality, cache)
        elif name not in workspace.config.samples:
            raise OcuflowError(f"{name} is not here, so its patients are not known; run `dvc pull` or `dvc checkout`")
    return rosters


def read_whole_record(workspace: Workspace, objects: Objects) -> pd.DataFrame:
    """Return the record of identities, with what scheduled runs have added to it on their branch."""
    tables = [read_record(workspace)]
    branches = [f"refs/heads/{RETRAIN_BRANCH}", f"refs/remotes/*/{RETRAIN_BRANCH}"]
    for commit in try_git(workspace.root, "for-each-ref", "--format=%(objectname)", *branches).split():
        outputs = locked_outputs(workspace.root, commit)
        for md5 in filter(None, (outputs.get(workspace.identities(name)) for name in workspace.config.datasets)):
            if md5 in objects.all:  # or an earlier forgetting has deleted it
                with objects.opened(md5) as path:
                    tables.append(pd.read_parquet(path))
            elif objects.unreachable:
                problem = "nothing was deleted, since only a DVC remote that does not answer knows"
                raise TransientError(f"{problem} what scheduled runs have fetched", private=False)
    return union(tables)


def find_patient(workspace: Workspace, query: Query, rosters: Mapping[str, Roster], record: pd.DataFrame) -> Patient:
    """Return the one patient whom the query fits, with the copies of their pictures that are nobody else's."""
    served = read_served(workspace, record)
    namesakes = find_sightings(query, rosters, served, record)
    own = namesakes[namesakes.is_theirs]

    exported = [roster.images.assign(dataset=name, id=0, path="") for name, roster in rosters.items()]
    places = pd.concat([*exported, _described(workspace, served, own)], ignore_index=True)
    is_named = _keys(places).isin(_keys(own[own.origin == EXPORT])) & (places.image != "")
    served_keys = own[own.origin == SERVICE].pipe(lambda rows: rows.digest + rows.name + rows.site)
    is_named |= (places.image == "") & (places.digest + places.patient + places.scope).isin(served_keys)

    on_record = _rows_on_record(record, own, places.digest)
    pictures = pd.concat([places[is_named], on_record])[["digest", "descriptor"]].reset_index(drop=True)
    described = pictures[pictures.descriptor != b""]
    is_copy = places.digest.isin(set(pictures.digest) - {""}) | shows_picture(places, described)
    is_nameless = (places.patient == "") | places.identifier.str.startswith(ANONYMOUS_PREFIX)
    theirs = places[is_named | (is_copy & is_nameless)]
    sharers = places[is_copy & ~is_named & ~is_nameless]

    digests = {*theirs.digest, *pictures.digest} - {""}
    unshared = described[~shows_picture(described, sharers)]
    key = secrets.token_hex(8)
    entry = Entry(
        key=key,
        date=f"{datetime.now(UTC):%Y-%m-%d}",
        names=_sealed_names(key, own, list(workspace.config.datasets)),
        files=sorted(seal(key, digest) for digest in digests - set(sharers.digest)),
        sketches=pack_sketches(sketches_of(unshared, digests).values()),
        shared=sorted(seal(key, digest) for digest in set(sharers.digest)),
    )
    listed = theirs[theirs.image != ""]
    traces = Traces(
        digests=frozenset(digests - set(sharers.digest)),
        shared=frozenset(digests & set(sharers.digest)),
        datasets=frozenset({*own.dataset, *theirs.dataset}),
        names=frozenset(_table_names(workspace, listed)),
        patients=frozenset(listed.patient.map(hash_name)) - {""},
        mentions=Mentions.of(theirs, places.drop(theirs.index)),
        was_tested=bool((on_record.split == "test").any()),
    )
    recorded = theirs[theirs.id != 0]
    return Patient(
        query=query,
        description=describe(own),
        entry=entry,
        traces=traces,
        images={str(name): list(zip(rows.image, rows.digest, strict=True)) for name, rows in listed.groupby("dataset")},
        photographs=list(zip(recorded.id.tolist(), recorded.digest, strict=True)),
        paths=sorted(set(theirs.path) - {""}),
        sharers=sorted(set(sharers.patient + " in " + sharers.dataset.where(sharers.image != "", "the service"))),
        namesakes=[describe(rows) for _, rows in namesakes[~namesakes.is_theirs].groupby("who")],
    )


def _keys(images: pd.DataFrame) -> pd.Series:
    return images.dataset + "/" + images.image


def _described(workspace: Workspace, served: pd.DataFrame, own: pd.DataFrame) -> pd.DataFrame:
    """Return the service's photographs as a roster has images. Only theirs and the nameless ones are decoded."""
    descriptors = pd.Series(b"", served.index, object)
    is_wanted = (served.digest.isin(own.digest) | (served.patient == "")) & (served.path != "")
    modalities = served.dataset.map({name: one.modality for name, one in workspace.config.datasets.items()})
    for modality in "fundus", "oct":
        paths = served.path[is_wanted & (modalities.astype(object).fillna("fundus") == modality)]
        metadata = inspect_images(
            Path(), paths.tolist(), modality, workspace.inspections(f"served.{modality}")
        ).metadata
        descriptors[paths.index] = metadata.descriptor.to_numpy()
    return served.assign(image="", identifier=served.patient, scope=served.site, descriptor=descriptors)


def _rows_on_record(record: pd.DataFrame, own: pd.DataFrame, present: pd.Series) -> pd.DataFrame:
    """Return every file that has shown their pictures, and those that went under an identifier that they had then.

    An identifier that still has one of the `present` digests is somebody else's, who was given a picture by mistake.
    """
    rows = record[record.picture.isin(record.picture[record.digest.isin(own.digest)])]
    latest = record.drop_duplicates(["dataset", "picture"], keep="last")

    def aliases(table: pd.DataFrame) -> pd.Series:
        return table.dataset + table.person + table.patient

    earlier = rows[~rows.patient.isin(latest.patient[latest.picture.isin(rows.picture)])]
    given_up = set(aliases(earlier)) - set(aliases(latest[latest.digest.isin(present)]))
    left_behind = latest.picture[aliases(latest).isin(given_up)]
    return record[record.picture.isin({*rows.picture, *left_behind})]


def _sealed_names(key: str, own: pd.DataFrame, datasets: list[str]) -> list[Name]:
    """Return their identifiers for the list. One that the service had for no task of ours holds in every dataset."""
    sites = own.scope.where(own.scope != "", own.site.map(hash_name))
    rows = own.assign(site=sites)[own.identifier != ""]
    has_site = (rows.site != "").groupby([rows.dataset, rows.identifier]).transform("any")
    names = set()
    for dataset, identifier, site in rows.loc[
        (rows.site != "") | ~has_site, ["dataset", "identifier", "site"]
    ].to_numpy():
        for name in [dataset] if dataset else datasets:
            names.add(Name(name, seal(key, identifier), seal(key, site)))
    return sorted(names, key=str)


def _table_names(workspace: Workspace, images: pd.DataFrame) -> list[tuple[str, str]]:
    """Return each image with its patient, as a dataset spells them and as a task of several datasets does."""
    names = []
    for dataset, image, patient in images[["dataset", "image", "patient"]].to_numpy().tolist():
        qualified = f"{Path(workspace.config.datasets[dataset].path).as_posix()}/{image}"
        names += [(image, patient), (qualified, patient), (qualified, f"{dataset}/{patient}")]
    return names

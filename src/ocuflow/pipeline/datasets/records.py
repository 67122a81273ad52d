"""Where the record of identities is kept, and reading a workspace's datasets with it.

The validate stage writes each dataset's part for DVC to version and carry to workers. A second copy in the cache takes
what `data add` has seen, and outlasts the checkout of an older commit.
"""

import io
import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from ocuflow.core.console import out
from ocuflow.core.frames import write_parquet
from ocuflow.data.annotated import ingest_annotated
from ocuflow.data.derived import with_derived_labels
from ocuflow.data.identities import KEYS, Identities, union
from ocuflow.data.ingestion import IngestedDataset, build_manifest
from ocuflow.data.manifest import OK
from ocuflow.data.settings import SplitRule
from ocuflow.data.sources import Source, read_source
from ocuflow.data.split import split_of
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.outputs import is_locked, last_version


def read_dataset(workspace: Workspace, name: str) -> IngestedDataset:
    """Return the manifest of one of the workspace's datasets, from its files and annotations as they are now."""
    source = read_files(workspace, name)
    identities = read_identities(workspace, name, workspace.config.datasets[name].split)
    return ingest_annotated(
        source,
        workspace.annotations(name),
        define=partial(with_definitions, workspace, name),
        ingest=partial(ingest, workspace, identities=identities),
        cache=workspace.inspections(f"{name}.graded"),
    )


def read_files(workspace: Workspace, name: str) -> Source:
    """Return what a dataset's own tables and folders say."""
    dataset = workspace.config.datasets[name]
    return read_source(workspace.root / dataset.path, dataset.format, dataset.layout)


def with_definitions(workspace: Workspace, name: str, source: Source) -> Source:
    """Return the source with the labels that params.yaml derives for a dataset."""
    return with_derived_labels(source, workspace.config.datasets[name].derived, f"datasets.{name}.derived")


def ingest(workspace: Workspace, source: Source, identities: Identities) -> IngestedDataset:
    """Return a source checked and split as a version of the dataset of `identities`."""
    dataset = workspace.config.datasets[identities.dataset]
    cache = workspace.inspections(identities.dataset)
    return build_manifest(source, dataset.modality, dataset.layout.patient_pattern, identities, cache)


def record_files(workspace: Workspace) -> list[Path]:
    """Return every copy of every dataset's part of the record."""
    folders = (workspace.identities("").parent, _cached(workspace, "").parent)
    return [path for folder in folders for path in sorted(folder.glob("*.parquet"))]


def read_record(workspace: Workspace, descriptors: bool = True) -> pd.DataFrame:
    """Return the rows of all datasets. Their `descriptors` are most of the bytes, and only recognise new files."""
    paths = record_files(workspace)
    if descriptors:
        return union(pd.read_parquet(path) for path in paths)
    return union(pd.read_parquet(path, columns=KEYS).assign(descriptor=b"") for path in paths)


def read_identities(workspace: Workspace, name: str, rule: SplitRule, descriptors: bool = True) -> Identities:
    """Return all that the workspace has recorded, of any dataset, as the dataset `name` sees it."""
    rows = read_record(workspace, descriptors)
    versioned = workspace.identities(name)
    deleted_by_dvc = None if versioned.exists() else _last_version(workspace, versioned)
    if deleted_by_dvc:
        rows = union([rows, pd.read_parquet(io.BytesIO(deleted_by_dvc))])
    identities = Identities(name, rule, rows)
    return _with_last_manifest(workspace, identities) if identities.own_rows.empty else identities


def cache_identities(workspace: Workspace, identities: Identities) -> None:
    write_parquet(identities.own_rows, _cached(workspace, identities.dataset))


def version_identities(workspace: Workspace, identities: Identities) -> None:
    write_parquet(identities.own_rows, workspace.identities(identities.dataset))
    cache_identities(workspace, identities)


def _cached(workspace: Workspace, name: str) -> Path:
    return workspace.cache / "identities" / f"{name}.parquet"


def _with_last_manifest(workspace: Workspace, identities: Identities) -> Identities:
    """Return the record begun from the dataset's last manifest, which is all that 0.2.1 kept of its splits."""
    folder = workspace.dataset(identities.dataset)
    content = _last_version(workspace, folder / "manifest.parquet")
    if not content:
        return identities
    stated_rule = json.loads(_last_version(workspace, folder / "dataset.json") or "{}").get("split")
    rule = SplitRule(**stated_rule) if stated_rule else identities.rule

    manifest = pd.read_parquet(io.BytesIO(content)).query("digest != '' and patient != ''")
    hashed = manifest.patient.map(lambda patient: split_of(patient, rule))
    images = manifest.assign(
        picture=manifest.digest,
        person=manifest.digest.groupby(manifest.group).transform("min"),
        identifier=manifest.patient,
        scope="",
        given="",
        split=np.where(manifest.status == OK, manifest.split, hashed),
        used=manifest.status == OK,
        descriptor=b"",
    )
    rows = Identities(identities.dataset, rule, identities.rows).extended(images).rows
    return Identities(identities.dataset, identities.rule, rows)


def _last_version(workspace: Workspace, path: Path) -> bytes | None:
    """Return a stage's last output, with a warning if there was one that cannot be had."""
    content = last_version(workspace.root, path)
    if content is None and is_locked(workspace.root, path):
        name = path.relative_to(workspace.root)
        out.print(f"Warning: DVC has no copy of {name}, so earlier splits are not known. `dvc pull` may fetch it.")
    return content

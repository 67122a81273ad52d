"""Where the record of identities is kept, and reading a workspace's datasets with it.

The validate stage writes each dataset's part for DVC to version and carry to workers. A second copy in the cache takes
what `data add` has seen, and outlasts the checkout of an older commit.
"""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd

from ocuflow.core.console import out
from ocuflow.core.frames import write_parquet
from ocuflow.data.identities import Identities, union
from ocuflow.data.ingestion import IngestedDataset, build_manifest
from ocuflow.data.manifest import OK
from ocuflow.data.settings import SplitRule
from ocuflow.data.sources import read_source
from ocuflow.data.split import split_of
from ocuflow.pipeline.workspace import Workspace


def read_dataset(workspace: Workspace, name: str) -> IngestedDataset:
    """Return the manifest of one of the workspace's datasets, from its files as they are now."""
    dataset = workspace.config.datasets[name]
    source = read_source(workspace.root / dataset.path, dataset.format, dataset.layout)
    identities = read_identities(workspace, name, dataset.split)
    pattern = dataset.layout.patient_pattern
    return build_manifest(source, dataset.modality, pattern, identities, workspace.inspections(name))


def read_identities(workspace: Workspace, name: str, rule: SplitRule) -> Identities:
    """Return all that the workspace has recorded, of any dataset."""
    versioned = workspace.identities(name)
    paths = [*sorted(versioned.parent.glob("*.parquet")), *sorted(_cached(workspace, name).parent.glob("*.parquet"))]
    tables = [pd.read_parquet(path) for path in paths]
    deleted_by_dvc = None if versioned.exists() else _last_version(workspace, versioned)
    if deleted_by_dvc:
        tables.append(pd.read_parquet(io.BytesIO(deleted_by_dvc)))
    identities = Identities(name, rule, union(tables))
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
    """Return a stage's output from the disk or else from DVC, which deletes outputs before it runs their stage."""
    if path.exists():
        return path.read_bytes()
    name = path.relative_to(workspace.root)
    lock = workspace.root / "dvc.lock"
    locked = lock.read_text(encoding="utf-8").split() if lock.exists() else []
    if name.as_posix() not in locked and name.parent.as_posix() not in locked:
        return None

    from dvc.api import DVCFileSystem  # slow to import, and seldom needed
    from dvc.exceptions import DvcException

    try:
        return DVCFileSystem(str(workspace.root)).read_bytes(name.as_posix())
    except (FileNotFoundError, DvcException):
        out.print(f"Warning: DVC has no copy of {name}, so earlier splits are not known. `dvc pull` may fetch it.")
        return None

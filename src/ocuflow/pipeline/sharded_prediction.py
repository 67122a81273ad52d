"""`predict`, with the images graded beforehand in shards by several workers.

A shard's rows are filed by the digest of each image's file and under a key of the model, so they name nobody. The
merge is an ordinary `predict` that takes the rows it finds and grades the rest. So its outputs are one worker's, also
if a shard is lost, another worker sees other files at the same path, or the folder changes meanwhile.
"""

import zlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

import pandas as pd

from ocuflow.core.behaviour import behaviour
from ocuflow.core.console import out
from ocuflow.core.errors import TransientError
from ocuflow.core.frames import write_parquet
from ocuflow.core.storage import file_digest, fingerprint, write_json
from ocuflow.data.digests import content_digests
from ocuflow.data.fetching import fetch
from ocuflow.data.s3 import mirror_prefix
from ocuflow.inference.listing import find_files
from ocuflow.inference.model import Model
from ocuflow.inference.package import CARD
from ocuflow.pipeline.acceleration import accelerate
from ocuflow.pipeline.loading import load_model
from ocuflow.pipeline.orchestration.remote import RemoteFolder
from ocuflow.pipeline.outputs import check_outputs
from ocuflow.pipeline.prediction import Outputs, predict
from ocuflow.pipeline.recorded_prediction import Recorder, grade_files
from ocuflow.pipeline.workspace import Workspace

FOLDER = "shards"
ABANDONED_AFTER = timedelta(days=7)


def plan_prediction(model_name: str, outputs: Outputs, plan: Path) -> None:
    """Check the outputs, and write to `plan` a name for this batch and one for the model that no promotion moves."""
    check_outputs(outputs.files)
    model = load_model(model_name)
    is_folder = model.folder == Path(model_name)
    version = model_name if is_folder else model.name.split()[0]  # without "(edited)"
    write_json(plan, {"model": version, "batch": f"{datetime.now(UTC):%Y%m%d}-{uuid4().hex}"})


def grade_shard(workspace: Workspace, model_name: str, images: str, batch: str, index: int, count: int) -> None:
    """Grade one shard of a folder or prefix, and leave its rows on the DVC remote."""
    model = accelerate(load_model(model_name))

    def is_in_shard(name: str) -> bool:
        return zlib.crc32(name.encode(errors="replace")) % count == index

    workspace.cache.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=workspace.cache) as temporary:
        scratch = Path(temporary)
        if images.startswith("s3://"):
            folder = mirror_prefix(images, scratch / "images", None, is_in_shard)
        else:
            folder = fetch(images, scratch)
        listed = find_files(folder).files if folder.exists() else []
        paths = [path for path in listed if is_in_shard(path.relative_to(folder).as_posix())]
        by_digest = dict(zip(_digests(paths), paths, strict=True))
        by_digest.pop("", None)
        table = grade_files(model, by_digest)
        name = f"{batch}-{_model_key(model)}-{index}.parquet"
        write_parquet(table[table.status != "unreadable"], scratch / name)  # the cause may be this worker's alone
        RemoteFolder(workspace.root, FOLDER).upload(scratch, [name])
    out.print(f"Shard {index + 1} of {count}: graded {len(paths):,} files with {model.name}.")


def merge_shards(
    workspace: Workspace, model_name: str, images: str, batch: str, outputs: Outputs, scratch: Path, recorder: Recorder
) -> list[str]:
    """Do what `predict` does, with the rows that the batch's shards have left. Record them, and remove the shards."""
    grade = replace(recorder, grade=partial(_complete_table, workspace, batch))
    summary = predict(model_name, [images], outputs, scratch, grade=grade)
    oldest_kept = f"{datetime.now(UTC) - ABANDONED_AFTER:%Y%m%d}"  # a killed run leaves its shards behind
    try:
        remote = RemoteFolder(workspace.root, FOLDER)
        shards = [name for name in remote.sizes() if name[:8].isdigit() and name.endswith(".parquet")]
        remote.remove(name for name in shards if name.startswith(batch) or name < oldest_kept)
    except TransientError as error:
        out.print(f"The shards are left for a later run to remove, since {error}")
    return summary


def _complete_table(workspace: Workspace, batch: str, model: Model, files: Mapping[str, Path]) -> pd.DataFrame:
    """Return the rows of `files`, in their order. Those that no shard has are graded here."""
    known = _read_shards(workspace, f"{batch}-{_model_key(model)}-")
    graded = set(known.image) if known is not None else set()
    digests = dict(zip(files, _digests(files.values()), strict=True))
    rest = {name: path for name, path in files.items() if digests[name] not in graded}
    out.print(f"The shards graded {len(files) - len(rest):,} of {len(files):,} files; the rest are read here.")
    table = grade_files(model, rest)
    if known is None:
        return table

    names = pd.DataFrame({"name": list(digests), "image": list(digests.values())}, dtype="string")
    renamed = known.merge(names, on="image").drop(columns="image").rename(columns={"name": "image"})
    table = pd.concat([table, renamed])
    positions = {name: position for position, name in enumerate(files)}
    return table.sort_values("image", key=lambda image: image.map(positions), kind="stable", ignore_index=True)


def _read_shards(workspace: Workspace, prefix: str) -> pd.DataFrame | None:
    """Return the rows of each digest once, or None if no shard can be had."""
    with TemporaryDirectory() as scratch:
        try:
            remote = RemoteFolder(workspace.root, FOLDER)
            remote.download(Path(scratch), [name for name in remote.sizes() if name.startswith(prefix)])
        except TransientError as error:
            out.print(f"Some shards are out of reach, since {error}")
        tables = [pd.read_parquet(path) for path in sorted(Path(scratch).iterdir())]
    # Copies of a file may lie in different shards.
    return pd.concat(tables).drop_duplicates(["image", "finding"]) if tables else None


def _digests(paths: Iterable[Path]) -> list[str]:
    """Return the digest of each file, which is empty for one that cannot be read."""
    names = [str(path) for path in paths]
    digests = content_digests(Path(), names)
    return [digests[name] for name in names]


def _model_key(model: Model) -> str:
    """Return a digest of all that decides a file's rows."""
    card = file_digest(model.folder / CARD)
    return fingerprint(model.name, model.network.digest, card, behaviour(Model.read, Model.table))

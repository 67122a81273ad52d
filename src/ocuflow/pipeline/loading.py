"""Finding a model by its name or folder, and opening it with the installed code."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from ocuflow.core.errors import OcuflowError
from ocuflow.core.storage import file_digest, fingerprint, read_json, write_json
from ocuflow.inference.package import CARD, NETWORK, check_self_contained
from ocuflow.pipeline.workspace import Workspace
from ocuflow.registry.database import DATABASE

if TYPE_CHECKING:
    from ocuflow.explain.rebuilding import UserNetworks
    from ocuflow.inference.model import Model
    from ocuflow.registry.store import Registry

MODEL_NAME = re.compile(r"(?P<task>[\w-]+)(?:@(?P<alias>[\w-]+)|/(?P<number>\d+))?")


def open_registry(workspace: Workspace) -> "Registry":
    """Return the workspace's registry: the MLflow server that it names, or else its own folder."""
    from ocuflow.registry.store import Registry  # slow to import

    return Registry(workspace.server or workspace.registry, workspace.cache / "models")


def load_model(name: str) -> "Model":
    """Return the model that `TASK`, `TASK@alias`, `TASK/version` or an exported folder stands for."""
    return open_package(*locate_package(name))


def locate_package(name: str) -> tuple[Path, str | None]:
    """Return the folder that a model's name stands for, and its `TASK/version` unless the name is the folder's."""
    folder = Path(name)
    if not is_package(folder):
        return find_package(name)
    check_self_contained(folder)
    return folder, None


def open_package(folder: Path, name: str | None = None) -> "Model":
    """Return the model in a folder. No code in the folder is run, also where an older package has some."""
    from ocuflow.inference.model import Model  # slow to import

    return Model(folder, name)


def user_networks(workspace: Workspace | None) -> "UserNetworks":
    """Return the `model` and `options` of each of the workspace's runs, which its user has thereby trusted."""
    if workspace is None:
        return []
    return [(run.model, run.options) for run in workspace.config.runs.values()]


def find_package(name: str) -> tuple[Path, str]:
    """Return the folder of a registered model, and its name as `TASK/version`.

    Importing MLflow takes longer than all else for a few images. So the result is cached for as long as the
    workspace's own database stays the same, byte for byte.
    """
    parts = MODEL_NAME.fullmatch(name)
    if not parts:
        raise OcuflowError(f"expected TASK, TASK@alias, TASK/version or an exported model's folder, found {name!r}")
    if Workspace.find() is None:
        raise OcuflowError(
            f"{name!r} is not a model's folder, which has {CARD} and {NETWORK}. "
            f"Nor can it be a task, since {Path.cwd()} is not in a workspace"
        )
    workspace = Workspace.here(any_release=True)
    cache_file = _cache_file(workspace, name)
    if cache_file and cache_file.exists():
        folder, version = read_json(cache_file)
        return Path(folder), version
    found = _look_up(workspace, parts["task"], parts["alias"] or parts["number"])
    if cache_file and cache_file == _cache_file(workspace, name):  # or the registry changed meanwhile
        write_json(cache_file, found)
    return found


def is_package(folder: Path) -> bool:
    """Return whether a folder holds a package or part of one. A folder of images may be named like a task."""
    return any(os.path.lexists(folder / name) for name in (CARD, NETWORK))


def _cache_file(workspace: Workspace, name: str) -> Path | None:
    """Return where the look-up of `name` is cached for the registry's present state, if that state can be told."""
    database = workspace.registry / DATABASE
    if workspace.server or not database.exists():
        return None
    log = database.with_name(f"{DATABASE}-wal")
    state = [file_digest(file) for file in (database, log) if file.exists()]
    return workspace.cache / "versions" / f"{fingerprint(name, workspace.root, state)}.json"


def _look_up(workspace: Workspace, task: str, which: str | None) -> tuple[Path, str]:
    from ocuflow.registry.store import CHAMPION, version_name

    registry = open_registry(workspace)
    version = registry.version(task, which or CHAMPION)
    return registry.package(version), version_name(version)

"""Opening a model with the code that it was packaged with."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from ocuflow.core.errors import OcuflowError
from ocuflow.core.storage import file_digest, fingerprint, read_json, write_json
from ocuflow.inference.card import FORMAT
from ocuflow.pipeline.workspace import Workspace
from ocuflow.registry.database import DATABASE

if TYPE_CHECKING:
    from ocuflow.inference.model import Model
    from ocuflow.registry.store import Registry


def open_registry(workspace: Workspace) -> "Registry":
    """Return the workspace's registry: the MLflow server that it names, or else its own folder."""
    from ocuflow.registry.store import Registry  # slow to import

    return Registry(workspace.server or workspace.registry, workspace.cache / "models")


def load_model(name: str) -> "Model":
    if (Path(name) / "model.json").is_file():
        return open_package(Path(name))
    return open_package(*find_package(name))


def find_package(name: str) -> tuple[Path, str]:
    """The folder of a registered model, and its name as `TASK/version`.

    Importing MLflow takes longer than all else for a few images. So an answer is kept for as long as the workspace's
    own database stays the same, byte for byte.
    """
    if not (parts := re.fullmatch(r"([\w-]+)(?:@([\w-]+)|/(\d+))?", name)):
        raise OcuflowError(f"expected TASK, TASK@alias, TASK/version or an exported model's folder, found {name!r}")
    workspace = Workspace.here(any_release=True)
    if (memory := _memory(workspace, name)) and memory.exists():
        folder, version = read_json(memory)
        return Path(folder), version
    found = _look_up(workspace, parts[1], parts[2] or parts[3])
    if memory and memory == _memory(workspace, name):  # or it changed meanwhile
        write_json(memory, found)
    return found


def _memory(workspace: Workspace, name: str) -> Path | None:
    if workspace.server:
        return None
    files = workspace.registry / DATABASE, workspace.registry / f"{DATABASE}-wal"
    state = [file_digest(file) for file in files if file.exists()]
    if not state:  # as 0.2.1 left it when it misplaced the database, along with answers that never expired
        return None
    return workspace.cache / "names" / f"{fingerprint(name, workspace.root, state)}.json"


def _look_up(workspace: Workspace, task: str, which: str | None) -> tuple[Path, str]:
    from ocuflow.registry.store import CHAMPION

    registry = open_registry(workspace)
    version = registry.version(task, which or CHAMPION)
    return registry.package(version), f"{version.name}/{version.version}"


def open_package(folder: Path, name: str | None = None) -> "Model":
    """A later release may crop or resize differently; a version must go on seeing what it was trained on."""
    card = read_json(folder / "model.json")
    if card["format"] > FORMAT:
        raise OcuflowError(f"{name or folder} has format {card['format']}, and this release reads up to {FORMAT}")
    from ocuflow.inference.model import Model  # slow to import

    return Model(folder, name)

"""The user's own files that a run reads, and how DVC comes to watch them.

dvc.yaml cannot name files that only some runs have. So `train` depends on a folder of links to them,
and DVC hashes what the links point at.
"""

import os
import shutil
from pathlib import Path
from urllib.parse import quote

from ocuflow.pipeline.config import Run
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.modules import Module, find_modules

# The links are in this many folders, by import depth, each an output of `watch` in dvc.yaml. DVC fails on a link to a
# deleted file, but stops at the first output that changed, and whatever imported that file has changed too.
DEPTHS = 3


def named_files(root: Path, run: Run) -> dict[str, Path]:
    """Return the local files that a run's `weights` and `options` name, such as a prior mask, by their key."""
    named = {key: root / value for key, value in run.options.items() if isinstance(value, str)}
    if run.weights:
        weights = root / run.weights
        named["weights"] = weights / "model.safetensors" if weights.is_dir() else weights
    return {key: path for key, path in named.items() if os.path.isfile(path)}


def own_modules(root: Path, run: Run) -> list[Module]:
    """Return the source files of a `module:function` network, and none for any other."""
    module, colon, _ = run.model.partition(":")
    return find_modules(root, module) if colon else []


def dvc_files(root: Path, run: Run) -> list[str]:
    """Return the .dvc files that hold a run's weights and other files, whether or not those are checked out."""
    found = []
    for value in run.weights, *run.options.values():
        if isinstance(value, str):
            holders = [f"{path}.dvc" for path in (Path(value), *Path(value).parents) if path.name]
            found += [name for name in holders if not os.path.isabs(name) and os.path.isfile(root / name)]
    return found


def link_inputs(workspace: Workspace, name: str) -> None:
    """Renew a run's folder of links. Their names are the same on every machine, and so is the folder's hash."""
    root = workspace.root
    run = workspace.config.runs[name]
    folder = root / "work" / "inputs" / name
    shutil.rmtree(folder, ignore_errors=True)
    for depth in range(DEPTHS):
        (folder / str(depth)).mkdir(parents=True)
        (folder / str(depth) / "README").write_text("Links to the files that this run reads.\n")  # DVC warns if empty

    links = {f"0/{quote(key, safe='')}.file": path for key, path in named_files(root, run).items()}
    for module in own_modules(root, run):
        links[f"{min(module.depth, DEPTHS - 1)}/{module.name}.py"] = module.path
    for link, target in links.items():
        if target.is_relative_to(root):  # a moved or copied workspace must watch its own files
            target = Path(os.path.relpath(target, (folder / link).parent.resolve()))
        (folder / link).symlink_to(target)


def link_all_inputs(workspace: Workspace) -> None:
    """Renew every run's links, which neither git nor DVC brings to a clone."""
    for name in workspace.config.runs:
        link_inputs(workspace, name)

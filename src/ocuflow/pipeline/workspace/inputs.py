"""The user's own files that a run reads: weights, masks and modules."""

import os
from pathlib import Path

from ocuflow.pipeline.config import Config, Run
from ocuflow.pipeline.workspace.modules import Module, find_modules


def named_files(root: Path, run: Run) -> dict[str, Path]:
    """Return the local files that a run's `weights` and `options` name, such as a prior mask, by their key."""
    named = {key: root / value for key, value in run.options.items() if isinstance(value, str)}
    if run.weights:
        weights = root / run.weights
        files = (weights, weights / "weights.safetensors", weights / "model.safetensors")  # a package's, or a hub's
        named["weights"] = next(filter(os.path.isfile, files), weights)
    return {key: path for key, path in named.items() if os.path.isfile(path)}


def own_modules(root: Path, run: Run) -> list[Module]:
    """Return the source files of a `module:function` network, and none for any other."""
    if ":" not in run.model:
        return []
    return find_modules(root, run.model.partition(":")[0])


def dvc_files_of(root: Path, config: Config, name: str) -> list[str]:
    """Return the .dvc files that training a run needs: its own, and its teacher's."""
    teacher = config.recipe_of(name).teacher
    files = dvc_files(root, config.runs[name])
    return list(dict.fromkeys(files + dvc_files(root, config.runs[teacher]))) if teacher else files


def dvc_files(root: Path, run: Run) -> list[str]:
    """Return the .dvc files that hold a run's weights and other files, whether or not those are checked out."""
    found = []
    for value in run.weights, *run.options.values():
        if isinstance(value, str):
            candidates = [f"{path}.dvc" for path in (Path(value), *Path(value).parents) if path.name]
            found += [name for name in candidates if not os.path.isabs(name) and os.path.isfile(root / name)]
    return found

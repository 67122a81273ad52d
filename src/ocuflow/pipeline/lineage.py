"""Where a model came from."""

import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ocuflow.core.storage import source_digest
from ocuflow.data.settings import SplitRule
from ocuflow.data.task import TaskData
from ocuflow.pipeline.workspace.git import try_git

LIBRARIES = ("ocuflow", "torch", "timm", "albumentations", "numpy", "opencv-python-headless", "pillow")


def lineage(root: Path, data: TaskData, parameters: dict[str, Any], hardware: str) -> dict[str, Any]:
    """Return the commit, code, data, settings and libraries behind a model made in the workspace at `root`."""
    changes = try_git(root, "status", "--porcelain", "--", "params.yaml", "dvc.yaml", "src", "data")
    return {
        "git_commit": try_git(root, "rev-parse", "--verify", "HEAD"),
        "git_uncommitted": bool(changes),
        "code_hash": source_digest("**/*.py"),
        "dataset": data.info.dataset,
        "data_hash": data.info.data_hash,
        "split": _rule(data.info.split),
        "sources": {source.dataset: _rule(source.split) for source in data.info.sources},
        "sample": data.info.sample,
        "parameters": parameters,
        "hardware": hardware,
        "libraries": {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES},
    }


def _rule(split: SplitRule | None) -> dict[str, Any] | None:
    return split.model_dump() if split else None

"""`ocuflow init`."""

import shutil
from contextlib import suppress
from pathlib import Path

from ocuflow.core.errors import OcuflowError
from ocuflow.core.storage import TEMPLATE
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.allowlist import allow_named_files, write_gitignore
from ocuflow.pipeline.workspace.fingerprints import write_fingerprints
from ocuflow.pipeline.workspace.git import git, identity, try_git
from ocuflow.pipeline.workspace.params import editing, remove_datasets
from ocuflow.pipeline.workspace.upgrade import upgrade_workspace

FILES = ("dvc.yaml", "params.yaml", "prefect.yaml", ".gitignore", ".dvcignore", ".dvc/config", ".dvc/.gitignore")


def create_workspace(root: Path, upgrade: bool = False) -> Workspace:
    """Return the workspace in `root`, with the files that it lacked. Only `upgrade` changes files that it has."""
    workspace = Workspace(root.resolve())
    is_new = not workspace.params.exists()
    if is_new:
        _require_no_files(root)
    elif not upgrade and (root / "dvc.yaml").exists():
        workspace.require_upgraded()

    _copy_missing_files(workspace.root)
    if is_new:
        with editing(workspace.params) as params:  # a checkout's own datasets stay its own
            remove_datasets(params, [name for name in params["datasets"] if name not in params["samples"]])
    if not (root / ".git").exists():
        git(root, "init", "--initial-branch=main")
    if upgrade and not is_new:
        upgrade_workspace(workspace)
    allow_named_files(root)
    if (root / "dvc.lock").exists():  # so that `dvc status` is right in a clone
        with suppress(OcuflowError):  # a mistake in params.yaml is for the next command to report
            write_fingerprints(workspace)
    if not try_git(root, "rev-parse", "--verify", "HEAD"):  # every model names a commit, so there must be one
        git(root, "add", *FILES)
        git(root, *identity(root), "commit", "--message=Create an ocuflow workspace", *FILES)
    return workspace


def _require_no_files(root: Path) -> None:
    for name in FILES:
        if (root / name).exists():
            raise OcuflowError(f"{root} has its own {name}; make the workspace in an empty folder")


def _copy_missing_files(root: Path) -> None:
    if not (root / ".gitignore").exists():
        write_gitignore(root)  # which leaves out a checkout's rules for its source
    for name in FILES:
        target = root / name
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(TEMPLATE / name, target)

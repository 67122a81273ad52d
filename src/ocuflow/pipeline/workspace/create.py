"""`ocuflow init`."""

import shutil
from contextlib import suppress
from pathlib import Path

from ocuflow.core.console import private
from ocuflow.core.errors import OcuflowError
from ocuflow.core.storage import TEMPLATE
from ocuflow.pipeline.config import read_yaml
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.allowlist import allow_named_files, tracked_but_unlisted, write_gitignore
from ocuflow.pipeline.workspace.git import ask, git, identity
from ocuflow.pipeline.workspace.inputs import link_all_inputs
from ocuflow.pipeline.workspace.params import editing, remove_datasets

PIPELINE = ("dvc.yaml", "flows")
SETTINGS = ("params.yaml", "prefect.yaml", ".gitignore", ".dvcignore", ".dvc/config", ".dvc/.gitignore")
SHOWN = 20  # file names in a warning


def create_workspace(root: Path, upgrade: bool = False) -> Workspace:
    """Add what is lacking and overwrite nothing, except that `upgrade` renews the pipeline's files."""
    workspace = Workspace(root.resolve())
    is_new = not workspace.params.exists()
    if is_new and (taken := [name for name in (*PIPELINE, *SETTINGS) if (root / name).exists()]):
        raise OcuflowError(f"{root} has its own {taken[0]}; make the workspace in an empty folder")
    workspace.root.mkdir(parents=True, exist_ok=True)
    workspace.link_code()
    if upgrade or not (root / ".gitignore").exists():
        write_gitignore(root)
    for name in *PIPELINE, *SETTINGS:
        source, target = TEMPLATE / name, workspace.root / name
        if source != target and (not target.exists() or (upgrade and name in PIPELINE)):
            target.parent.mkdir(parents=True, exist_ok=True)
            if source.is_dir():
                shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True)
            else:
                shutil.copyfile(source, target)
    if is_new:
        with editing(workspace.params) as params:  # a checkout's own datasets stay its own
            remove_datasets(params, [name for name in params["datasets"] if name not in params["samples"]])
    elif upgrade:
        with editing(workspace.params) as params:  # which also adds the sections that it lacks
            for name, recipe in read_yaml(TEMPLATE / "params.yaml")["recipes"].items():
                params.setdefault("recipes", {}).setdefault(name, recipe)
    allow_named_files(root)
    if (root / "dvc.lock").exists():
        with suppress(OcuflowError):  # a mistake in params.yaml is for the next command to report
            link_all_inputs(workspace)
    if not (root / ".git").exists():
        git(root, "init", "--initial-branch=main")
    if not ask(root, "rev-parse", "--verify", "HEAD"):  # every model names a commit, so there must be one
        git(root, "add", *PIPELINE, *SETTINGS)
        git(root, *identity(root), "commit", "--message=Create an ocuflow workspace", *PIPELINE, *SETTINGS)
    if upgrade:
        _warn_of_tracked_files(root)
    return workspace


def _warn_of_tracked_files(root: Path) -> None:
    names = tracked_but_unlisted(root)
    if not names:
        return
    private.print("Warning: git tracks files that are not on the list in .gitignore:")
    for name in names[:SHOWN]:
        private.print(f"  {name!r}")
    if len(names) > SHOWN:
        private.print(f"  and {len(names) - SHOWN} more: git ls-files --cached --ignored --exclude-standard")
    private.print(
        "If one shows or names a patient, run `git rm --cached FILE` and remove it from the history and its copies. "
        "To keep one, add `!/FILE` to the end of .gitignore."
    )

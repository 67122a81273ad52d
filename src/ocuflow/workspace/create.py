"""`ocuflow init`."""

import shutil
from pathlib import Path

from ocuflow.config import read_yaml
from ocuflow.errors import OcuflowError
from ocuflow.storage import PACKAGE
from ocuflow.workspace import Workspace
from ocuflow.workspace.git import ask, git, identity
from ocuflow.workspace.params import editing, remove_datasets

# A wheel carries the checkout's own copies; pyproject.toml lists them too.
TEMPLATE = PACKAGE / "template" if (PACKAGE / "template").is_dir() else PACKAGE.parents[1]
PIPELINE = ("dvc.yaml", "flows")
SETTINGS = ("params.yaml", "prefect.yaml", ".gitignore", ".dvcignore", ".dvc/config", ".dvc/.gitignore")


def create_workspace(root: Path, upgrade: bool = False) -> Workspace:
    """Add what is lacking and overwrite nothing, except that `upgrade` renews the pipeline's files."""
    workspace = Workspace(root.resolve())
    is_new = not workspace.params.exists()
    if is_new and (taken := [name for name in (*PIPELINE, *SETTINGS) if (root / name).exists()]):
        raise OcuflowError(f"{root} has its own {taken[0]}; make the workspace in an empty folder")
    for name in *PIPELINE, *SETTINGS:
        source, target = TEMPLATE / name, workspace.root / name
        if source != target and (not target.exists() or (upgrade and name in PIPELINE)):
            target.parent.mkdir(parents=True, exist_ok=True)
            if source.is_dir():
                shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True)
            else:
                shutil.copyfile(source, target)
    if is_new:
        with (root / ".gitignore").open("a") as ignored:
            ignored.write("\n# A link to the installed package\n/src/ocuflow\n")
        with editing(workspace.params) as params:  # a checkout's own datasets stay its own
            remove_datasets(params, [name for name in params["datasets"] if name not in params["samples"]])
    elif upgrade:
        _ignore_as_the_template_does(root / ".gitignore")
        with editing(workspace.params) as params:  # which also adds the sections that it lacks
            for name, recipe in read_yaml(TEMPLATE / "params.yaml")["recipes"].items():
                params.setdefault("recipes", {}).setdefault(name, recipe)
    workspace.link_code()
    if not (root / ".git").exists():
        git(root, "init", "--initial-branch=main")
    if not ask(root, "rev-parse", "--verify", "HEAD"):  # every model names a commit, so there must be one
        git(root, "add", *PIPELINE, *SETTINGS)
        git(root, *identity(root), "commit", "--message=Create an ocuflow workspace", *PIPELINE, *SETTINGS)
    return workspace


def _ignore_as_the_template_does(path: Path) -> None:
    """The rules go first and whole, since a later rule outranks an earlier one."""
    rules, own = (TEMPLATE / ".gitignore").read_text(), path.read_text()
    if rules not in own:
        path.write_text(rules + "".join(f"{line}\n" for line in own.splitlines() if line not in rules.splitlines()))

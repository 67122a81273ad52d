"""`ocuflow init . --upgrade`: from a workspace of an earlier release to one of this release."""

import io
import re
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from ocuflow.core.console import out, private
from ocuflow.core.storage import TEMPLATE, atomic, file_digest
from ocuflow.pipeline.config import read_yaml
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.allowlist import allow_named_files, tracked_but_unlisted, write_gitignore
from ocuflow.pipeline.workspace.git import try_git
from ocuflow.pipeline.workspace.params import editing, round_trip_yaml

# Releases up to 0.2.1 copied their flows into each workspace, and named them in prefect.yaml.
COPIED_FLOWS = ("flows/pipeline.py", "flows/retrain.py", "flows/score.py")
COPIED_ENTRYPOINT = re.compile(r"(?:\./)?flows/(?:retrain|score)\.py:(retrain|train|score)")
OLD_PULL_STEP = re.compile(r"ocuflow\.[\w.]+\.fetch_flows")
NEW_DEPLOYMENTS = ("monitor",)  # since 0.2.1
MAX_NAMES_SHOWN = 20


def upgrade_workspace(workspace: Workspace) -> None:
    """Renew what is ocuflow's and keep what is the user's. It can be run again, also after an interruption."""
    root = workspace.root
    if workspace.needs_upgrade():
        _record_splits(workspace)
    _add_recipes(workspace)
    _remove_link(root)
    if not (root / "src" / "ocuflow").is_dir():  # in a checkout of ocuflow, the flows are the source itself
        _remove_flows(root)
    _migrate_deployments(root / "prefect.yaml", NEW_DEPLOYMENTS if workspace.needs_upgrade() else ())
    write_gitignore(root)
    allow_named_files(root)
    _renew_stages(root)  # last, since it marks the workspace as upgraded
    _warn_of_tracked_files(root)


def _add_recipes(workspace: Workspace) -> None:
    with editing(workspace.params) as params:  # which also adds the sections that it lacks
        for name, recipe in read_yaml(TEMPLATE / "params.yaml")["recipes"].items():
            params.setdefault("recipes", {}).setdefault(name, recipe)


def _record_splits(workspace: Workspace) -> None:
    """Start each dataset's record of identities from its last manifest, before DVC deletes that to run `validate`."""
    from ocuflow.pipeline.datasets.records import cache_identities, read_identities  # slow to import

    for name, dataset in workspace.config.datasets.items():
        identities = read_identities(workspace, name, dataset.split)
        if not identities.own_rows.empty:
            cache_identities(workspace, identities)


def _remove_link(root: Path) -> None:
    link = root / "src" / "ocuflow"
    if link.is_symlink():
        link.unlink()
        _remove_if_empty(link.parent)


def _remove_flows(root: Path) -> None:
    """Remove the copies of ocuflow's flows. Any other file in their folder is the user's, and stays."""
    names = [name for name in COPIED_FLOWS if (root / name).is_file()]
    if not names:
        return
    for name in names:
        _back_up_unless_committed(root, name)
        (root / name).unlink()
    shutil.rmtree(root / "flows" / "__pycache__", ignore_errors=True)
    _remove_if_empty(root / "flows")
    out.print(f"Removed {', '.join(names)}. The installed flows run instead, so edits to these no longer apply.")


def _migrate_deployments(path: Path, new: Collection[str]) -> None:
    """Take our code's names out of prefect.yaml, but not its schedules, pools and parameters. Add the `new` flows."""
    if not isinstance(read_yaml(path), dict):
        return
    yaml = round_trip_yaml()
    settings = yaml.load(path)
    _remove_pull_step(settings)
    for deployment in settings.get("deployments") or []:
        _remove_pull_step(deployment)
        entrypoint = COPIED_ENTRYPOINT.fullmatch(str(deployment.get("entrypoint")))
        if entrypoint:
            del deployment["entrypoint"]
            if deployment.get("name") != entrypoint[1]:
                deployment["flow_name"] = entrypoint[1]
    _add_deployments(settings.get("deployments") or [], new)
    if _as_text(settings) == _as_text(yaml.load(path)):
        return
    _replace(path, _as_text(settings))
    out.print("Updated prefect.yaml. Commit, then run `ocuflow deploy` or restart `ocuflow up` if you use them.")
    for deployment in settings.get("deployments") or []:
        if "entrypoint" in deployment and not (deployment.get("pull") or settings.get("pull")):
            out.print(f"Warning: your deployment {deployment.get('name')!r} now needs a `pull` step for its code.")


def _add_deployments(deployments: list[Any], names: Collection[str]) -> None:
    present = {deployment.get("flow_name") or deployment.get("name") for deployment in deployments}
    for shipped in read_yaml(TEMPLATE / "prefect.yaml")["deployments"]:
        if shipped["name"] in names and shipped["name"] not in present:
            deployments.append(shipped)


def _remove_pull_step(section: Any) -> None:
    steps = section.get("pull") or []
    own_steps = [step for step in steps if not any(OLD_PULL_STEP.fullmatch(name) for name in step)]
    if own_steps:
        section["pull"] = own_steps
    elif steps:
        del section["pull"]


def _renew_stages(root: Path) -> None:
    """Replace dvc.yaml by this release's, with any stages and sections that the user has added."""
    path = root / "dvc.yaml"
    text = (TEMPLATE / "dvc.yaml").read_text(encoding="utf-8")
    pipeline = round_trip_yaml().load(text)
    if _add_own_parts(pipeline, read_yaml(path) or {}):
        text = _as_text(pipeline)
    if text.encode() != path.read_bytes():
        _back_up_unless_committed(root, "dvc.yaml")
        _replace(path, text)
        out.print("Renewed ocuflow's stages in dvc.yaml. The next `dvc repro` runs those that have changed.")


def _add_own_parts(pipeline: Any, old: dict[str, Any]) -> bool:
    """Copy into `pipeline` what ocuflow did not write in the old one, and return whether there was any."""
    stages = {}
    for name, stage in (old.get("stages") or {}).items():
        command = str(stage.get("do", stage).get("cmd"))
        if name not in pipeline["stages"] and not command.startswith("ocuflow step"):
            stages[name] = stage
    variables = [entry for entry in old.get("vars") or [] if "workspace_format" not in entry]
    sections = {key: value for key, value in old.items() if key not in pipeline}
    pipeline["stages"].update(stages)
    pipeline["vars"].extend(variables)
    pipeline.update(sections)
    return bool(stages or variables or sections)


def _back_up_unless_committed(root: Path, name: str) -> None:
    """Copy a file that is about to go, unless git has it as it is."""
    committed = try_git(root, "rev-parse", "--verify", "--quiet", f"HEAD:./{name}")
    if committed and committed == try_git(root, "hash-object", name):
        return
    backup = root / "work" / "before-upgrade" / f"{name}.{file_digest(root / name)[:8]}"
    with atomic(backup) as partial:
        shutil.copyfile(root / name, partial)
    out.print(f"Git does not have {name} as it was, so a copy is in {backup.relative_to(root)}.")


def _warn_of_tracked_files(root: Path) -> None:
    names = tracked_but_unlisted(root)
    if not names:
        return
    private.print("Warning: git tracks files that are not on the list in .gitignore:")
    for name in names[:MAX_NAMES_SHOWN]:
        private.print(f"  {name!r}")
    if len(names) > MAX_NAMES_SHOWN:
        private.print(f"  and {len(names) - MAX_NAMES_SHOWN} more: git ls-files --cached --ignored --exclude-standard")
    private.print(
        "If one shows or names a patient, run `git rm --cached FILE` and remove it from the history and its copies. "
        "To keep one, add `!/FILE` to the end of .gitignore."
    )


def _as_text(document: Any) -> str:
    yaml = round_trip_yaml()
    yaml.indent(mapping=2, sequence=4, offset=2)  # as the files of a new workspace are
    text = io.StringIO()
    yaml.dump(document, text)
    return text.getvalue()


def _replace(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()

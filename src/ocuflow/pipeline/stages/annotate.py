"""Bring a dataset's annotations up to date with the service's records, if there are any."""

from ocuflow.core.errors import OcuflowError
from ocuflow.pipeline.config import read_yaml
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.outputs import restore_folder
from ocuflow.records.location import has_records

README = "What graders have said of this dataset's pictures. `dvc repro` adds to it; do not edit it.\n"


def run(workspace: Workspace, name: str) -> None:
    folder = workspace.annotations(name)
    if not folder.exists() and _had_annotations(workspace, name) and not restore_folder(workspace.root, folder):
        raise OcuflowError(
            f"dvc.lock names annotations of {name} that are not here; run `dvc pull`. If they are lost, make the "
            f"empty folder {folder.relative_to(workspace.root)} to go on with those that the service still has",
            private=False,
        )
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "README").exists():
        (folder / "README").write_text(README, encoding="utf-8")  # DVC warns of an empty folder
    if has_records(workspace.root):
        from ocuflow.pipeline.datasets.grades import update_annotations  # pandas and SQLAlchemy are slow to import

        update_annotations(workspace, name)


def _had_annotations(workspace: Workspace, name: str) -> bool:
    lock = workspace.root / "dvc.lock"
    stages = read_yaml(lock).get("stages", {}) if lock.exists() else {}
    return any(output.get("nfiles", 0) > 1 for output in stages.get(f"annotate@{name}", {}).get("outs", []))

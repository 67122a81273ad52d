"""Write the fingerprints by which DVC knows which stages to run again, and let git take the masks in use."""

from ocuflow.core.storage import write_json
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.allowlist import allow_named_files
from ocuflow.pipeline.workspace.fingerprints import write_fingerprints


def run(workspace: Workspace, name: str = "") -> None:
    write_fingerprints(workspace)
    allow_named_files(workspace.root)
    for task in workspace.config.tasks:
        _mark_if_without_runs(workspace, task)


def _mark_if_without_runs(workspace: Workspace, task: str) -> None:
    """Give `promote` the folder of models that it depends on, where no run makes it. DVC warns of an empty one."""
    mark = workspace.root / "work" / "models" / task / "no-runs"
    if workspace.config.runs_of(task):
        mark.unlink(missing_ok=True)
    elif not mark.exists():
        write_json(mark, task)

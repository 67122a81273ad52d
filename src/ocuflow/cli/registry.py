"""Commands on the model registry."""

import sys
import webbrowser
from contextlib import nullcontext, redirect_stdout
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from ocuflow.cli.options import TaskName, with_export
from ocuflow.core.console import out
from ocuflow.core.errors import OcuflowError, suggest
from ocuflow.data.settings import Format

if TYPE_CHECKING:
    from ocuflow.data.mapping import LabelMap
    from ocuflow.pipeline.datasets.exports import Export
    from ocuflow.pipeline.workspace import Workspace
    from ocuflow.registry.store import Registry

app = typer.Typer()


def _open(task: str, any_release: bool = False) -> tuple["Workspace", "Registry"]:
    """Return the workspace and its registry, once `task` is known to be one of its tasks."""
    from ocuflow.pipeline.loading import open_registry
    from ocuflow.pipeline.workspace import Workspace

    workspace = Workspace.here(any_release)
    if task not in workspace.config.tasks:
        raise OcuflowError(f"params.yaml has no task {task!r}; {suggest(task, workspace.config.tasks)}")
    return workspace, open_registry(workspace)


@app.command()
@with_export
def compare(
    task: Annotated[str, Argument(metavar="TASK", help="A task, or a model as `predict` takes it.")],
    versions: Annotated[
        list[str] | None,
        Argument(help="Version numbers, aliases or exported folders; by default the champion and the four newest."),
    ] = None,
    json: Annotated[bool, Option("--json", help="Print JSON instead of tables.")] = False,
    location: Annotated[
        str | None, Option("--on", metavar="PATH", help="Labelled images to compare on, in place of the test set.")
    ] = None,
    format: Annotated[Format | None, Option("--format", help="How those images and labels are laid out.")] = None,
    *,
    export: "Export | None",
    label_map: "LabelMap",
) -> None:
    """Compare models on the same unseen patients."""
    from ocuflow.core.storage import to_json
    from ocuflow.pipeline import comparison
    from ocuflow.reporting.comparison import print_comparison

    with redirect_stdout(sys.stderr) if json else nullcontext():  # how an export was read is no part of the JSON
        result = comparison.compare(task, versions or [], export, label_map)
    if json:
        out.print(to_json(result), end="")
    else:
        print_comparison(result)


@app.command()
def promote(
    task: TaskName,
    version: Annotated[str, Argument(metavar="VERSION", help="A version's number, or an alias such as pcrnet18.")],
    force: Annotated[bool, Option("--force", help="Promote it even if gates fail. Needs --reason.")] = False,
    reason: Annotated[str, Option(help="Why; it is kept in the task's history.")] = "",
) -> None:
    """Make a version the champion, if it passes the gates. The exit code is 1 if it is rejected."""
    from ocuflow.pipeline import promotion
    from ocuflow.reporting.verdicts import print_verdict

    if force and not reason.strip():
        raise OcuflowError("--force needs --reason, which is kept in the task's history")
    workspace, registry = _open(task)
    verdict = promotion.promote(workspace, registry, task, version, force=force, reason=reason.strip())
    print_verdict(verdict)
    if verdict.outcome == "rejected":
        raise typer.Exit(1)


@app.command()
def rollback(
    task: TaskName, reason: Annotated[str, Option(help="Why; it is kept in the task's history.")] = ""
) -> None:
    """Restore the previous champion. Run it again to go further back."""
    from ocuflow.registry import history

    _, registry = _open(task, any_release=True)  # going back must not wait for an upgrade
    record = history.rollback(registry, task, reason)
    out.print(
        f"{task}: version {record.version} is champion again. Only `ocuflow promote` brings {record.previous} back."
    )


@app.command()
def report(open: Annotated[bool, Option(help="Show it in a browser.")] = True) -> None:
    """Write the HTML report, and print each task's latest verdict."""
    from ocuflow.pipeline.stages.report import run
    from ocuflow.pipeline.workspace import Workspace

    workspace = Workspace.here()
    run(workspace)
    if open:
        webbrowser.open(workspace.report.as_uri())

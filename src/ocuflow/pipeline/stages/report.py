"""Write the report, and say where each task stands."""

import shlex

from ocuflow.core.console import out
from ocuflow.pipeline.loading import open_registry
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace_report import TaskReport, write_report
from ocuflow.reporting.verdicts import print_summary


def run(workspace: Workspace, name: str = "") -> None:
    registry = open_registry(workspace)
    tasks = write_report(workspace, registry)
    out.print()
    for task in tasks:
        _print_standing(task, has_runs=bool(workspace.config.runs_of(task.name)))
    out.print(f"\nReport:   {workspace.report}\nMetrics:  ocuflow compare TASK")
    if registry.artifacts:
        out.print(f"Registry: MLFLOW_DISABLE_TELEMETRY=true mlflow ui --backend-store-uri {shlex.quote(registry.uri)}")


def _print_standing(task: TaskReport, has_runs: bool) -> None:
    verdict = task.verdict
    if verdict is None:
        commands = "`dvc repro`" if has_runs else "`ocuflow import` and `ocuflow promote`"
        out.print(f"{task.name}: no verdict yet; run {commands}.")
    else:
        print_summary(verdict)
        for caveat in verdict.caveats:
            out.print(f"  {caveat}")
        if task.champion_version != verdict.champion_after:
            now = f"version {task.champion_version}" if task.champion_version else "none"
            out.print(f"  Since then, the champion has become {now}.")
    if task.champion_failures:
        out.print(f"  The champion failed its gates when it was last checked: {task.champion_failures}.")

"""Write the report, and say where each task stands."""

import shlex

from ocuflow.core.console import out
from ocuflow.core.storage import read_json
from ocuflow.pipeline.loading import open_registry
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace_report import write_report


def run(workspace: Workspace, name: str = "") -> None:
    registry = open_registry(workspace)
    write_report(workspace, registry)
    out.print()
    for task in workspace.config.tasks:
        path = workspace.results("verdicts", f"{task}.json")
        verdict = read_json(path) if path.exists() else {"summary": "no verdict yet; run `dvc repro`.", "caveats": ""}
        out.print(f"{task}: {verdict['summary']} {verdict['caveats']}".strip())
        champion = registry.champion(task) if registry.find(task) else None
        if champion != verdict.get("version" if verdict.get("outcome") == "promoted" else "champion"):
            out.print(f"  Since then, the champion has become version {champion}.")
    out.print(f"\nReport:   {workspace.report}\nMetrics:  ocuflow compare TASK")
    if registry.artifacts:
        out.print(f"Registry: MLFLOW_DISABLE_TELEMETRY=true mlflow ui --backend-store-uri {shlex.quote(registry.uri)}")

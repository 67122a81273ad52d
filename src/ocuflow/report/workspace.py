"""The report on a whole workspace."""

from pathlib import Path
from typing import Any

from ocuflow.evaluation.summary import Evaluation
from ocuflow.registry.history import history
from ocuflow.registry.store import Registry
from ocuflow.report.pages import write_page
from ocuflow.runtime.card import Card
from ocuflow.storage import read_json
from ocuflow.workspace import Workspace


def write_report(workspace: Workspace, registry: Registry) -> None:
    config = workspace.config
    audits = {name: _optional(workspace.results("datasets", f"{name}.json")) for name in config.datasets}
    tasks = [_task(workspace, registry, name) for name in config.tasks]
    write_page(workspace.report, "report.html", tasks=tasks, audits={k: v for k, v in audits.items() if v})


def _task(workspace: Workspace, registry: Registry, name: str) -> dict[str, Any]:
    registered = registry.find(name) is not None
    versions, champion = (registry.versions(name), registry.champion(name)) if registered else ({}, None)
    runs = [workspace.model(run) for run in workspace.config.runs_of(name)]
    return {
        "name": name,
        "champion": champion and {"version": champion, **_model(registry.package(versions[champion]))},
        "verdict": _optional(workspace.results("verdicts", f"{name}.json")),
        "runs": [
            {"folder": run, **_model(run / "package")} for run in runs if (run / "package" / "model.json").exists()
        ],
        "versions": versions,
        "history": history(registry, name) if registered else [],
    }


def _model(package: Path) -> dict[str, Any]:
    return {"card": Card.read(package), "evaluation": Evaluation.read(package)}


def _optional(path: Path) -> Any:
    return read_json(path) if path.exists() else None

"""The report on a whole workspace."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlflow.entities.model_registry import ModelVersion

from ocuflow.core.errors import OcuflowError
from ocuflow.core.storage import read_json
from ocuflow.data.audit import Audit
from ocuflow.evaluation.summary import Evaluation
from ocuflow.evaluation.verdict import Verdict
from ocuflow.inference.card import Card
from ocuflow.pipeline.head_to_head import HeadToHead, head_to_head
from ocuflow.pipeline.workspace import Workspace
from ocuflow.registry.history import Record, history
from ocuflow.registry.store import Registry
from ocuflow.registry.verdicts import WARNING, latest_verdict
from ocuflow.reporting.counts import count_rows, findings_of
from ocuflow.reporting.pages import write_page

FIGURES = ("roc", "precision_recall", "calibration", "confusion", "training", "pcr_maps", "pcr_halves")


@dataclass(frozen=True)
class ModelReport:
    card: Card
    evaluation: Evaluation
    figures: list[Path]
    gallery: list[dict[str, Any]]


@dataclass(frozen=True)
class TaskReport:
    name: str
    champion_version: int | None
    champion: ModelReport | None
    champion_failures: str  # the gates that it failed when it was last checked
    verdict: Verdict | None
    head_to_head: HeadToHead | None
    runs: list[ModelReport]
    versions: dict[int, ModelVersion]
    history: list[Record]


def write_report(workspace: Workspace, registry: Registry) -> list[TaskReport]:
    """Write the page, and return what it says of each task."""
    audits = {}
    for name in workspace.config.datasets:
        path = workspace.results("datasets", f"{name}.json")
        if path.exists():
            audit = Audit(**read_json(path))
            audits[name] = {"counts": count_rows(audit), "remarks": findings_of(audit)}
    tasks = [_task_report(workspace, registry, name) for name in workspace.config.tasks]
    write_page(workspace.report, "report.html", tasks=tasks, audits=audits)
    return tasks


def _task_report(workspace: Workspace, registry: Registry, name: str) -> TaskReport:
    folders = [workspace.model(run) for run in workspace.config.runs_of(name)]
    evaluated = [folder for folder in folders if (folder / "package" / "evaluation.json").exists()]
    runs = [_model_report(folder / "package", folder) for folder in evaluated]
    path = workspace.results("verdicts", f"{name}.json")
    verdict = Verdict.from_json(read_json(path)) if path.exists() else None
    if registry.find(name) is None:
        return TaskReport(name, None, None, "", verdict, None, runs, {}, [])

    # The file has the pipeline's last verdict, and `ocuflow promote` may have given one since.
    registered = latest_verdict(registry, name)
    if registered and (verdict is None or registered.time > verdict.time):
        verdict = registered
    versions = registry.versions(name)
    number = registry.champion(name)
    return TaskReport(
        name=name,
        champion_version=number,
        champion=_champion_report(registry, versions[number], runs) if number else None,
        champion_failures=versions[number].tags.get(WARNING, "") if number else "",
        verdict=verdict,
        head_to_head=_last_head_to_head(workspace, registry, verdict, versions),
        runs=runs,
        versions=versions,
        history=history(registry, name),
    )


def _champion_report(registry: Registry, version: ModelVersion, runs: list[ModelReport]) -> ModelReport:
    """Return the one of `runs` that is the champion, or else the champion as the registry has it."""
    package = registry.package(version)
    card = Card.read(package)
    for run in runs:
        if run.card == card:
            return run
    return _model_report(package, registry.pictures(version))


def _last_head_to_head(
    workspace: Workspace, registry: Registry, verdict: Verdict | None, versions: dict[int, ModelVersion]
) -> HeadToHead | None:
    if verdict is None or verdict.champion is None or verdict.outcome == "champion stays":
        return None
    if verdict.version not in versions or verdict.champion not in versions:
        return None
    try:
        return head_to_head(workspace, registry, verdict.task, verdict.version, verdict.champion)
    except OcuflowError:
        return None  # a clone that has not pulled the images still gets the rest


def _model_report(package: Path, pictures: Path) -> ModelReport:
    figures = [pictures / "figures" / f"{name}.png" for name in FIGURES]
    gallery = pictures / "heatmaps" / "gallery.json"
    return ModelReport(
        card=Card.read(package),
        evaluation=Evaluation.read(package),
        figures=[path for path in figures if path.exists()],
        gallery=read_json(gallery) if gallery.exists() else [],
    )

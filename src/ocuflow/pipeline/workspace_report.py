"""The report on a whole workspace."""

from dataclasses import dataclass
from pathlib import Path

from mlflow.entities.model_registry import ModelVersion

from ocuflow.core.errors import OcuflowError
from ocuflow.core.storage import read_json
from ocuflow.data.audit import Audit
from ocuflow.evaluation.summary import Evaluation, SliceResult
from ocuflow.evaluation.verdict import Verdict
from ocuflow.inference.card import Card
from ocuflow.pipeline.head_to_head import HeadToHead, head_to_head
from ocuflow.pipeline.report_cases import Case, read_cases
from ocuflow.pipeline.workspace import Workspace
from ocuflow.registry.history import Record, history
from ocuflow.registry.store import Registry
from ocuflow.registry.verdicts import WARNING, latest_verdict
from ocuflow.reporting import readings
from ocuflow.reporting.clinical_names import clinical_names
from ocuflow.reporting.counts import count_rows, findings_of, shortcut_checks
from ocuflow.reporting.pages import write_page
from ocuflow.reporting.photographs import Photograph
from ocuflow.reporting.readings import DecisionRate, OutOfFold, Reading

FIGURES = ("roc", "precision_recall", "calibration", "confusion", "training", "pcr_maps", "pcr_halves")


@dataclass(frozen=True)
class ModelReport:
    card: Card
    evaluation: Evaluation
    figures: list[Path]
    gallery: list[Case]
    names: dict[str, str]  # clinical, by finding
    decisions: list[DecisionRate]
    worst_finding: str | None
    worst_slice: SliceResult | None
    shortcuts: dict[str, Reading]  # by finding


@dataclass(frozen=True)
class TaskReport:
    name: str
    champion_version: int | None
    champion: ModelReport | None
    champion_failures: str  # the gates that it failed when it was last checked
    rechecked_score: float | None  # the champion's main metric at its last check, if that differs
    verdict: Verdict | None
    head_to_head: HeadToHead | None
    runs: list[ModelReport]
    out_of_fold: list[OutOfFold]
    versions: dict[int, ModelVersion]
    history: list[Record]


def write_report(workspace: Workspace, registry: Registry) -> list[TaskReport]:
    """Write the page, and return what it says of each task."""
    audits = {}
    for name in workspace.config.datasets:
        path = workspace.results("datasets", f"{name}.json")
        if path.exists():
            audit = Audit(**read_json(path))
            audits[name] = {
                "counts": count_rows(audit),
                "remarks": findings_of(audit),
                "checks": shortcut_checks(audit),
            }
    tasks = [_task_report(workspace, registry, name) for name in workspace.config.tasks]
    write_page(workspace.report, "report.html", tasks=tasks, audits=audits, photograph_of=Photograph.of_jpeg)
    return tasks


def _task_report(workspace: Workspace, registry: Registry, name: str) -> TaskReport:
    reports = {}
    for run in workspace.config.runs_of(name):
        folder = workspace.model(run)
        if (folder / "package" / "evaluation.json").exists():
            reports[run] = _model_report(workspace, name, folder / "package", folder)
    runs = list(reports.values())
    out_of_fold = _out_of_fold(workspace, reports)
    path = workspace.results("verdicts", f"{name}.json")
    stored = read_json(path) if path.exists() else None  # it is empty for a task without runs
    verdict = Verdict.from_json(stored) if stored else None
    if registry.find(name) is None:
        return TaskReport(name, None, None, "", None, verdict, None, runs, out_of_fold, {}, [])

    # The file has the pipeline's last verdict, and `ocuflow promote` may have given one since.
    registered = latest_verdict(registry, name)
    if registered and (verdict is None or registered.time > verdict.time):
        verdict = registered
    versions = registry.versions(name)
    number = registry.champion(name)
    champion = _champion_report(workspace, name, registry, versions[number], runs) if number else None
    return TaskReport(
        name=name,
        champion_version=number,
        champion=champion,
        champion_failures=versions[number].tags.get(WARNING, "") if number else "",
        rechecked_score=readings.rechecked_score(champion.evaluation, verdict, number) if champion else None,
        verdict=verdict,
        head_to_head=_last_head_to_head(workspace, registry, verdict, versions),
        runs=runs,
        out_of_fold=out_of_fold,
        versions=versions,
        history=history(registry, name),
    )


def _out_of_fold(workspace: Workspace, reports: dict[str, ModelReport]) -> list[OutOfFold]:
    """Return the cross-validated score of each run that has one."""
    scores = []
    for run, report in reports.items():
        path = workspace.weights(run) / "training.json"
        if path.exists():
            scores.append(readings.out_of_fold(read_json(path), report.card, report.evaluation.metric))
    return [score for score in scores if score]


def _champion_report(
    workspace: Workspace, task: str, registry: Registry, version: ModelVersion, runs: list[ModelReport]
) -> ModelReport:
    """Return the one of `runs` that is the champion, or else the champion as the registry has it."""
    package = registry.package(version)
    card = Card.read(package)
    for run in runs:
        if run.card == card:
            return run
    return _model_report(workspace, task, package, registry.pictures(version))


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


def _model_report(workspace: Workspace, task: str, package: Path, pictures: Path) -> ModelReport:
    figures = [pictures / "figures" / f"{name}.png" for name in FIGURES]
    card = Card.read(package)
    evaluation = Evaluation.read(package)
    max_shortcuts = workspace.config.tasks[task].gates.max_shortcuts
    shares = evaluation.heatmaps.shortcuts
    return ModelReport(
        card=card,
        evaluation=evaluation,
        figures=[path for path in figures if path.exists()],
        gallery=read_cases(workspace, pictures / "heatmaps" / "gallery.json", card.preprocessing),
        names=clinical_names(card.spec, task),
        decisions=readings.decision_rates(evaluation, card.calibration.promises),
        worst_finding=readings.worst_finding(evaluation, card.spec),
        worst_slice=readings.worst_slice(evaluation),
        shortcuts={finding: readings.read_shortcut(share, max_shortcuts) for finding, share in shares.items()},
    )

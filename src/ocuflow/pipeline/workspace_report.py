"""The report on a whole workspace."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ocuflow.core.errors import OcuflowError
from ocuflow.core.storage import read_json
from ocuflow.data.audit import Audit
from ocuflow.evaluation.summary import Evaluation
from ocuflow.inference.card import Card
from ocuflow.pipeline.head_to_head import compare_to_champion
from ocuflow.pipeline.workspace import Workspace
from ocuflow.registry.history import history
from ocuflow.registry.store import Registry
from ocuflow.reporting.counts import count_rows, findings_of
from ocuflow.reporting.pages import write_page
from ocuflow.reporting.wording import why

FIGURES = ("roc", "precision_recall", "calibration", "confusion", "training", "pcr_maps", "pcr_halves")


@dataclass(frozen=True)
class Shown:
    card: Card
    evaluation: Evaluation
    figures: list[Path]
    cases: list[dict[str, Any]]


def write_report(workspace: Workspace, registry: Registry) -> None:
    found = {name: _optional(workspace.results("datasets", f"{name}.json")) for name in workspace.config.datasets}
    audits = {name: Audit(**audit) for name, audit in found.items() if audit}
    write_page(
        workspace.report,
        "report.html",
        tasks=[_task(workspace, registry, name) for name in workspace.config.tasks],
        audits={name: {"counts": count_rows(audit), "remarks": findings_of(audit)} for name, audit in audits.items()},
    )


def _task(workspace: Workspace, registry: Registry, name: str) -> dict[str, Any]:
    registered = registry.find(name) is not None
    versions, holder = (registry.versions(name), registry.champion(name)) if registered else ({}, None)
    folders = [workspace.model(run) for run in workspace.config.runs_of(name)]
    runs = [_shown(folder / "package", folder) for folder in folders if (folder / "package/evaluation.json").exists()]
    champion = met = None
    if holder:
        card = Card.read(package := registry.package(versions[holder]))
        champion = next((run for run in runs if run.card == card), None)
        champion = champion or _shown(package, registry.pictures(versions[holder]))
    verdict = _optional(workspace.results("verdicts", f"{name}.json"))
    if verdict and len({verdict["version"], verdict["champion"]} & versions.keys()) == 2:
        with suppress(OcuflowError):  # a clone that has not pulled the images still gets the rest
            met = compare_to_champion(workspace, registry, name, verdict["version"], verdict["champion"])
    return {
        "name": name,
        "holder": holder,
        "champion": champion,
        "verdict": verdict,
        "why": verdict and why(verdict),
        "duel": met,
        "runs": runs,
        "versions": versions,
        "history": history(registry, name) if registered else [],
    }


def _shown(package: Path, pictures: Path) -> Shown:
    figures = [path for name in FIGURES if (path := pictures / "figures" / f"{name}.png").exists()]
    cases = _optional(pictures / "heatmaps" / "gallery.json") or []
    return Shown(Card.read(package), Evaluation.read(package), figures, cases)


def _optional(path: Path) -> Any:
    return read_json(path) if path.exists() else None

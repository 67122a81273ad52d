"""Making someone else's package a version of a task. It is tested here, and none of its own results is believed."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from ocuflow.core.console import out
from ocuflow.core.errors import OcuflowError, suggest
from ocuflow.core.spellings import counted
from ocuflow.core.storage import write_json
from ocuflow.data.archives import locate
from ocuflow.data.confounds import Confound
from ocuflow.data.task import TaskInfo
from ocuflow.evaluation.predictions import Predictions
from ocuflow.evaluation.run_summary import summarise_run
from ocuflow.evaluation.summary import Evaluation, HeatmapScores
from ocuflow.evaluation.within_sources import confound_caveats, within_sources
from ocuflow.explain.explained_images import ExplainedImages
from ocuflow.explain.explainer import Explainer
from ocuflow.explain.gallery import write_gallery
from ocuflow.explain.scores import shortcuts
from ocuflow.features.graphs import with_feature_cache
from ocuflow.inference.card import Card
from ocuflow.inference.model import Model
from ocuflow.inference.package import CARD, NETWORK, InvalidPackage
from ocuflow.packaging.assembly import copy_network
from ocuflow.packaging.provenance import CALIBRATED, IMPORTED, checked_card, origin_of
from ocuflow.packaging.seen_images import SeenImages, seen_sketches
from ocuflow.pipeline.image_sets import read_task, unseen_test
from ocuflow.pipeline.loading import is_package, load_model, open_registry, user_networks
from ocuflow.pipeline.packages import describe_package
from ocuflow.pipeline.scoring import predict_images
from ocuflow.pipeline.versions import Package
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.dvc import dvc
from ocuflow.registry.store import version_name
from ocuflow.registry.tracking import find_version, register
from ocuflow.reporting.figures import write_figures


@dataclass(frozen=True)
class OriginalImages:
    """Files as one model preprocesses them, which need not be as the workspace has stored them."""

    model: Model
    root: Path
    names: pd.Series

    def __getitem__(self, row: int) -> np.ndarray:
        framed = self.model.frame(locate(self.root, self.names[row]))
        return self.model.card.preprocessing.enhance(framed.pixels)


def import_package(workspace: Workspace, folder: Path, task: str) -> None:
    """Make the package in `folder` a version of the task, unless it is one. No champion changes."""
    if not is_package(folder):
        raise OcuflowError(f"{folder}: expected a folder with {CARD} and {NETWORK}, as `ocuflow export` writes")
    model = load_model(str(folder))
    card = checked_card(model)
    seen = SeenImages.read(folder)
    _require_fit(workspace, task, card)
    if not workspace.task(task).exists():
        out.print(f"Preparing the data of {task}, on which the package is to be tested.")
        dvc(workspace.root, "repro", f"label@{task}")
    data = read_task(workspace, task)
    waiver = workspace.config.tasks[task].gates.waive_confound
    caveats = dict.fromkeys([*card.caveats, *data.info.caveats, *confound_caveats(data.confounds, waiver)])
    card = replace(card, caveats=tuple(caveats))

    registry = open_registry(workspace)
    with TemporaryDirectory() as scratch:
        package = Path(scratch) / "package"
        copy_network(folder, package)
        _as_version_of(task, data.info, card, model).write(package)
        seen.write(package)
        known = find_version(registry, task, folder) or find_version(registry, task, package)
        if known:
            out.print(f"This package is {version_name(known)} already, so nothing has changed.")
            return
        evaluation = _test(workspace, task, package, model.name, data.confounds)
        version = register(registry, package.parent)

    out.print(f"Imported {model.name} as {version_name(version)}.")
    _print_test(evaluation, data.split("test").patient.nunique())
    out.print(f"To run the gates, and make it champion if it passes: ocuflow promote {task} {version.version}")


def _print_test(evaluation: Evaluation, test_patients: int) -> None:
    new = evaluation.patients["test"]
    if not new:
        out.print(
            f"Warning: it has been trained or calibrated on all {test_patients:,} test patients, so the gates have "
            "nothing to judge it by. Add other patients with `ocuflow data add`, run `dvc repro`, and import it again."
        )
        return
    out.print(f"Its {evaluation.metric} is {evaluation.test[evaluation.metric]} on {counted(new, 'test patient')}.")
    if new < test_patients:
        out.print(f"Left out: {counted(test_patients - new, 'test patient')} on whom it was trained or calibrated.")


def _require_fit(workspace: Workspace, name: str, card: Card) -> None:
    """Raise an error, with the task that would do, unless the package answers this task's question."""
    config = workspace.config
    spec = card.spec
    keys = f"kind: {spec.kind}, findings: {json.dumps(spec.findings, ensure_ascii=False)}"
    if spec.against:
        keys += f", against: {json.dumps(spec.against, ensure_ascii=False)}"
    advice = f"A task like this fits it, and needs no run:\ntasks:\n  NAME: {{dataset: DATASET, {keys}}}"
    if name not in config.tasks:
        raise OcuflowError(f"params.yaml has no task {name!r} ({suggest(name, config.tasks)}). {advice}")
    task = config.tasks[name]
    if spec != task.spec:
        raise OcuflowError(f"the package does not have the kind, findings and `against` of the task {name}. {advice}")

    expected = config.datasets[task.dataset].modality
    if card.preprocessing.modality != expected:
        raise OcuflowError(f"{name}: expected a model of {expected} images, found one of {card.preprocessing.modality}")
    if card.lineage["sample"] and not name.startswith("sample"):
        raise OcuflowError(f"{name}: the package was made from generated images, so it fits only a 'sample' task")


def _as_version_of(task: str, info: TaskInfo, card: Card, original: Model) -> Card:
    """Return the card under the task's name. Its `run` becomes an alias, so the package must not choose that."""
    imported = origin_of(original) | {
        "dataset": info.dataset,
        "split": info.split.model_dump() if info.split else None,
        "data_hash": info.data_hash,
    }
    return replace(
        card,
        task=task,
        run=f"{IMPORTED}-{CALIBRATED}" if CALIBRATED in card.lineage else IMPORTED,
        lineage=card.lineage | {IMPORTED: imported, "sample": info.sample},
    )


def _test(workspace: Workspace, task: str, package: Path, name: str, confounds: Sequence[Confound]) -> Evaluation:
    """Write what the evaluate stage would, from the task's test patients who are new to the package."""
    model = Model(package, name)
    test_set = unseen_test(workspace, task, [Package(package)])
    test = predict_images(model, test_set, workspace.cache)
    SeenImages.from_test(seen_sketches(package), test).write(package)
    if np.count_nonzero(~test.familiar) > len(test) / 2:
        out.print("Warning: it does not know this camera, so it leans to review. Run `ocuflow calibrate` on it first.")

    shown = within_sources(test, confounds, lenient=True)
    heatmaps = _explain(workspace, model, test_set.root, shown[~shown.refused], package.parent / "heatmaps")
    evaluation = _summary(test, workspace.config.tasks[task].gates.metric_for(test.spec), heatmaps, confounds)
    describe_package(model.card, evaluation, package)
    write_figures(shown, pd.DataFrame(), package.parent / "figures")
    return evaluation


def _explain(workspace: Workspace, model: Model, root: Path, graded: Predictions, gallery: Path) -> HeatmapScores:
    """Write the gallery, and return the one score that is gated. The others would need the network in PyTorch."""
    cached = with_feature_cache(model, workspace.cache, save=False)
    explainer = Explainer(cached, user_networks=user_networks(workspace))
    explained = ExplainedImages(explainer, OriginalImages(model, root, graded.images.image), graded)
    try:
        shares = shortcuts(explained)
        write_gallery(explained, gallery)
    except InvalidPackage:
        raise
    except OcuflowError as error:  # its heatmaps need code that is not trusted here, and its answers do not
        out.print(f"Warning: there are no heatmaps, so the gate on shortcuts fails unless it is turned off: {error}")
        shares = {graded.spec.findings[column]: math.nan for column in graded.spec.abnormal}
        write_json(gallery / "gallery.json", [])
    return HeatmapScores(explainer.method, math.nan, math.nan, shares, {})


def _summary(test: Predictions, metric: str, heatmaps: HeatmapScores, confounds: Sequence[Confound]) -> Evaluation:
    """Return the summary of a model that has no validation data here."""
    evaluation = summarise_run(test, test, metric, test.images, [], heatmaps, confounds)
    return replace(
        evaluation,
        selection=math.nan,
        validation={},
        images={"test": evaluation.images["test"]},
        patients={"test": evaluation.patients["test"]},
    )

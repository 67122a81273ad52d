"""Completing a package: a folder that runs without ocuflow or PyTorch. Nothing in it is pickled."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ocuflow.core.console import out
from ocuflow.core.frames import write_csv
from ocuflow.core.storage import read_json, write_json
from ocuflow.data.lesions import annotations_for
from ocuflow.data.manifest import SPLITS
from ocuflow.data.store import open_store
from ocuflow.data.task import TaskData
from ocuflow.evaluation.bootstrap import intervals
from ocuflow.evaluation.metrics import estimate, selection_score
from ocuflow.evaluation.predictions import Predictions
from ocuflow.evaluation.summary import Evaluation, case_counts, slice_results
from ocuflow.explain.explained_images import ExplainedImages
from ocuflow.explain.explainer import Explainer
from ocuflow.explain.gallery import write_gallery
from ocuflow.explain.scores import score_heatmaps
from ocuflow.inference.calibration import Calibration
from ocuflow.inference.card import Card
from ocuflow.inference.model import Model
from ocuflow.packaging.seen_images import SeenImages
from ocuflow.pipeline.loading import user_networks
from ocuflow.pipeline.logits import stored_logits
from ocuflow.pipeline.workspace import Workspace
from ocuflow.reporting.figures import roc_points, write_figures
from ocuflow.reporting.pages import render
from ocuflow.reporting.priors import write_priors

NETWORK, WEIGHTS = "network.onnx", "weights.safetensors"


@dataclass(frozen=True)
class Candidate:
    """What is known of a model whose network and weights lie in its package's folder."""

    architecture: str
    options: dict[str, Any]
    image_size: int
    precision: str
    lineage: dict[str, Any]
    seen: np.ndarray  # the digests of its training and validation images
    history: list[dict[str, float]] = field(default_factory=list)
    members: tuple[Path, ...] = ()  # the networks whose mean it is
    readout: np.ndarray | None = None


def new_package(workspace: Workspace, name: str) -> Path:
    (package := workspace.model(name) / "package").mkdir(parents=True, exist_ok=True)
    return package


def complete(workspace: Workspace, name: str, data: TaskData, candidate: Candidate) -> None:
    """Calibrate on the validation split, then score and explain the test split, all with the packaged network."""
    task, info, folder = workspace.config.entries[name].task, data.info, workspace.model(name)
    package, packaging_options = folder / "package", read_json(workspace.packaging_options(task))
    calibration, val, test = _answers(workspace, data, candidate, package / NETWORK, packaging_options["sensitivity"])
    card = Card(
        task=task,
        run=workspace.config.alias(name),
        spec=info.spec,
        preprocessing=info.preprocessing,
        traits=info.traits,
        calibration=calibration,
        caveats=info.caveats,
        **{key: getattr(candidate, key) for key in ("architecture", "options", "image_size", "precision", "lineage")},
    )
    card.write(package)
    digests = data.split("test").digest
    SeenImages(np.array(candidate.seen, "S32"), np.array(digests, "S32"), test.probabilities).write(package)

    cases = ExplainedImages(
        Explainer(Model(package), user_networks=user_networks(workspace)),
        open_store(workspace.images(info.dataset), info.store, digests),
        test,
    )
    evaluation = Evaluation(
        metric=info.metric,
        selection=selection_score(val, info.metric),
        validation=estimate(val),
        test=intervals(test),
        images={split: len(data.split(split)) for split in SPLITS},
        patients={split: data.split(split).patient.nunique() for split in SPLITS},
        cases=case_counts(test),
        slices=slice_results(test, data.split("test"), info.metric),
        history=candidate.history,
        heatmaps=score_heatmaps(cases, annotations_for(packaging_options.get("marks", []), digests)),
    )
    write_json(package / "evaluation.json", evaluation)
    (package / "README.md").write_text(render("card.md", card=card, evaluation=evaluation), encoding="utf-8")
    write_gallery(cases, folder / "heatmaps")
    write_figures(test, pd.DataFrame(evaluation.history), folder / "figures")
    write_priors(cases, folder / "figures")
    _write_results(workspace.results("runs", name), evaluation, test, info.caveats)
    out.print(f"{name}: {info.metric} {evaluation.selection:.3f} on validation, {evaluation.test[info.metric]} on test")


def _answers(
    workspace: Workspace, data: TaskData, candidate: Candidate, network: Path, sensitivity: float | None
) -> tuple[Calibration, Predictions, Predictions]:
    val, test = (stored_logits(workspace, data, data.split(s), network, candidate.members) for s in ("val", "test"))
    if (readout := candidate.readout) is None:
        calibration = data.calibrate(val, sensitivity)
    else:
        calibration = replace(data.calibrate(val @ readout, sensitivity), readout=tuple(readout.tolist()))
    return calibration, data.predictions("val", calibration, val), data.predictions("test", calibration, test)


def _write_results(folder: Path, evaluation: Evaluation, test: Predictions, caveats: tuple[str, ...]) -> None:
    """What DVC shows and git keeps."""
    if evaluation.history:
        write_csv(pd.DataFrame(evaluation.history), folder / "curves.csv")
    write_csv(roc_points(test), folder / "roc.csv")
    figures = {"val": evaluation.validation, "test": {key: found.value for key, found in evaluation.test.items()}}
    figures["heatmaps"] = evaluation.heatmaps.figures if evaluation.heatmaps else {}
    rounded = {part: {k: round(v, 4) for k, v in values.items() if "/" not in k} for part, values in figures.items()}
    write_json(folder / "metrics.json", rounded | ({"caveat": " ".join(caveats)} if caveats else {}))

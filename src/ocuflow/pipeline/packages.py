"""The steps with which the evaluate, blend and share stages all end, once a network is in its package."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from ocuflow.core.console import out
from ocuflow.core.frames import write_csv
from ocuflow.core.storage import read_json, write_json
from ocuflow.data.lesions import annotations_for
from ocuflow.data.task import TaskData
from ocuflow.evaluation.calibration import fit_calibration
from ocuflow.evaluation.names import DECISION_RATES
from ocuflow.evaluation.predictions import Predictions
from ocuflow.evaluation.run_summary import summarise_run
from ocuflow.evaluation.summary import Evaluation
from ocuflow.evaluation.within_sources import confound_caveats, is_evidence, within_sources
from ocuflow.explain.explained_images import ExplainedImages
from ocuflow.explain.explainer import Explainer
from ocuflow.explain.gallery import write_gallery
from ocuflow.explain.scores import score_heatmaps
from ocuflow.features.graphs import with_feature_cache
from ocuflow.inference.calibration import Promises
from ocuflow.inference.card import Card
from ocuflow.packaging.assembly import write_and_open
from ocuflow.packaging.label_marks import write_label_marks
from ocuflow.packaging.seen_images import SeenImages
from ocuflow.pipeline.datasets.records import read_record
from ocuflow.pipeline.image_sets import split_images
from ocuflow.pipeline.loading import user_networks
from ocuflow.pipeline.scoring import predict_images
from ocuflow.pipeline.workspace import Workspace
from ocuflow.reporting.figures import write_figures
from ocuflow.reporting.pages import render
from ocuflow.reporting.predictions_csv import PREDICTIONS_CSV, predictions_frame
from ocuflow.reporting.run_results import write_run_results


def evaluate_package(
    workspace: Workspace,
    name: str,
    data: TaskData,
    card: Card,
    seen: Mapping[str, bytes],
    history: Sequence[dict[str, float]] = (),
) -> None:
    """Calibrate a packaged network on the validation split, then score, explain and report the test split.

    `card` is not calibrated yet. `seen` has the sketch of each training and validation image, by its digest.
    """
    from ocuflow.reporting.priors import write_priors  # it needs PyTorch, which `ocuflow import` can do without

    info = data.info
    folder = workspace.model(name)
    package = folder / "package"
    options = read_json(workspace.packaging_options(card.task))
    confounds = data.confounds
    card = replace(card, caveats=(*card.caveats, *confound_caveats(confounds, options.get("waive_confound"))))

    val = predict_images(write_and_open(card, package), split_images(workspace, data, "val"), workspace.cache)
    promises = Promises(options["max_false_alarms"], options["max_missed"], options["sensitivity"])
    calibration = fit_calibration(within_sources(val, confounds, lenient=True), promises, card.calibration.readout)
    val = val.with_calibration(calibration)

    model = write_and_open(replace(card, calibration=calibration), package)
    test = predict_images(model, split_images(workspace, data, "test"), workspace.cache)
    SeenImages.from_test(seen, test).write(package)
    write_label_marks(data, read_record(workspace), package)

    cached = with_feature_cache(model, workspace.cache, save=False)
    explainer = Explainer(cached, user_networks=user_networks(workspace))
    explained = _explain(explainer, within_sources(test, confounds, lenient=True), data, workspace.image_stores)
    lesions = annotations_for(options["marks"], explained.predictions.images.digest)
    heatmaps = score_heatmaps(explained, lesions)
    evaluation = summarise_run(val, test, info.metric, data.images, list(history), heatmaps, confounds)

    describe_package(model.card, evaluation, package)
    both_splits = Predictions.concatenate([val, test])
    table = predictions_frame(both_splits, calibration, f"{card.task}@{card.run}")
    table["evidence"] = np.concatenate([is_evidence(split, confounds) for split in (val, test)]).ravel()
    write_csv(table, folder / PREDICTIONS_CSV)
    test = within_sources(test, confounds)
    write_gallery(explained, folder / "heatmaps")
    write_figures(test, pd.DataFrame(evaluation.history), folder / "figures")
    write_priors(explained, folder / "figures")
    write_run_results(evaluation, test, (*card.caveats, *calibration.notes), workspace.results("runs", name))
    out.print(f"{name}: {info.metric} {evaluation.selection:.3f} on validation, {evaluation.test[info.metric]} on test")
    for note in (*confound_caveats(confounds), *calibration.notes):
        out.print(note)


def _explain(explainer: Explainer, test: Predictions, data: TaskData, stores: Path) -> ExplainedImages:
    """Return the test images that the model grades, ready to have their heatmaps drawn."""
    graded = test[~test.refused]
    return ExplainedImages(explainer, data.open_images(stores, graded.images), graded)


def describe_package(card: Card, evaluation: Evaluation, package: Path) -> None:
    """Write a package's evaluation.json and README.md."""
    write_json(package / "evaluation.json", evaluation)
    readme = render("card.md", card=card, evaluation=evaluation, decision_rates=DECISION_RATES)
    (package / "README.md").write_text(readme, encoding="utf-8")

"""The whole pipeline on exports in which one camera has only diseased eyes."""

import shutil
from dataclasses import replace

import pandas as pd
import pytest
from confounded import CAMERAS, write_export
from sklearn.metrics import roc_auc_score
from support import ocuflow, run_stages, sample_workspace

from ocuflow.core.storage import read_json
from ocuflow.data.task import TaskData
from ocuflow.pipeline.fitting import train_run
from ocuflow.pipeline.jobs import create_job
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.params import editing
from ocuflow.training.trainer import predict_logits

NAMED = "Confound: the camera or site alone predicts exudates"
REASON = "The second camera is the only one in use."


def confounded_workspace(root, counts, lesions, **run):
    sample_workspace(root, **run)
    write_export(root / "data" / "sample", counts, lesions)
    with editing(root / "params.yaml") as params:
        params["samples"] = {}
    return root


def results(root):
    """Return the verdict, the run's metrics, its card and the report."""
    return (
        read_json(root / "results/verdicts/sample.json"),
        read_json(root / "results/runs/sample-cnn/metrics.json"),
        (root / "work/models/sample/sample-cnn/package/README.md").read_text(),
        (root / "work/report.html").read_text(),
    )


@pytest.fixture(scope="module")
def camera_alone(tmp_path_factory):
    """A workspace whose images show no disease at all, with each class from its own camera."""
    root = tmp_path_factory.mktemp("camera_alone")
    confounded_workspace(root, {"plain": (50, 0), "cut": (0, 50)}, lesions=False, epochs=15, patience=15)
    run_stages(root)
    return root


@pytest.fixture(scope="module")
def camera_with_one_class(tmp_path_factory):
    root = tmp_path_factory.mktemp("camera_with_one_class")
    confounded_workspace(root, {"plain": (45, 35), "cut": (0, 70)}, lesions=False, epochs=3)
    run_stages(root, "validate", "preprocess", "label")
    return root


def test_the_audit_shows_the_sources_and_names_the_confound(tmp_path):
    export = write_export(tmp_path / "export", {"plain": (30, 5), "notched": (0, 25)})
    printed = " ".join(
        ocuflow("data", "check", export, "--format", "table", "--report", tmp_path / "audit.html").out.split()
    )
    assert f"{CAMERAS['plain']} 35 35 5 30 {CAMERAS['notched']} 25 25 25 0" in printed
    assert NAMED in printed
    assert f'"{CAMERAS["notched"]}", 25 of 25 are labelled exudates; of the others, 5 of 35' in printed
    page = (tmp_path / "audit.html").read_text()
    assert NAMED in page
    assert page.count("<img") == 12


def test_a_model_that_sees_the_disease_is_promoted_on_its_figures_within_sources(tmp_path):
    root = confounded_workspace(tmp_path, {"plain": (140, 80), "notched": (0, 100)}, lesions=True, epochs=8)
    assert "is now champion" in run_stages(root)
    verdict, metrics, card, report = results(root)
    assert all(NAMED in text for text in (verdict["summary"], metrics["caveat"], card, report))

    table = pd.read_csv(root / "work/models/sample/sample-cnn/predictions.csv").query("split == 'test'")
    assert table.evidence.equals(table.source == CAMERAS["plain"])
    within = table[table.evidence]
    assert metrics["within_sources"]["images"] == len(within)
    assert verdict["checks"]["patients with exudates"]["value"] == within.truth.sum()
    assert metrics["test"]["auc"] == pytest.approx(roc_auc_score(within.truth, within.probability), abs=1e-3)
    assert metrics["test"]["accuracy"] == pytest.approx((within.predicted == within.truth).mean(), abs=1e-3)
    assert f"| source {CAMERAS['notched']} | {(~table.evidence).sum()} |" in card


@pytest.mark.parametrize("run", [{"folds": 2}, {"model": "logistic_regression"}])
def test_the_labels_of_a_camera_with_one_class_teach_nothing(camera_with_one_class, run):
    workspace = Workspace(camera_with_one_class)
    data = TaskData.read(workspace.task("sample"))
    job = create_job(workspace, data, workspace.config, "sample-cnn").with_parameters(run)
    is_cut = data.split("test").source == CAMERAS["cut"]

    def shift_by_camera(job, name):
        logits = predict_logits(train_run(job, name).network, job.examples("test"), job.hardware)
        scores = data.info.spec.scores(logits)[:, 0]
        return scores[is_cut].mean() - scores[~is_cut].mean()

    unaware = replace(job, data=TaskData(data.info, data.images.assign(source="")))
    assert shift_by_camera(job, "balanced") < shift_by_camera(unaware, "unaware") / 2


def test_a_model_that_the_camera_alone_matches_is_rejected_and_shows_no_pooled_figure(camera_alone):
    verdict, metrics, card, _ = results(camera_alone)
    table = pd.read_csv(camera_alone / "work/models/sample/sample-cnn/predictions.csv")
    assert roc_auc_score(table.truth, table.probability) > 0.95
    assert verdict["outcome"] == "rejected"
    assert NAMED in verdict["summary"]
    assert "gates.waive_confound" in verdict["summary"]
    assert set(metrics["test"].values()) == set(metrics["val"].values()) == {None}
    assert "| auc | n/a" in card


def test_a_waiver_counts_once_the_card_shows_it(camera_alone, tmp_path):
    root = shutil.copytree(camera_alone, tmp_path / "workspace", symlinks=True)
    with editing(root / "params.yaml") as params:
        params["tasks"]["sample"]["gates"] = {"waive_confound": REASON, "max_shortcuts": None}
    assert "whose card lacks it" in " ".join(ocuflow("promote", "sample", 1, cwd=root, code=1).out.split())

    run_stages(root, "label", "evaluate", "promote", "report")
    verdict, metrics, card, report = results(root)
    assert verdict["outcome"] == "promoted"
    assert verdict["checks"]["sources with both classes"]["outcome"] == "waived"
    assert all(REASON in text for text in (verdict["summary"], card, report))
    assert metrics["test"]["auc"] is None

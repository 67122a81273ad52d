import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from support import ocuflow, save

from ocuflow.data.sample import generate
from ocuflow.pipeline.config import read_yaml
from ocuflow.pipeline.loading import open_registry
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.params import editing
from ocuflow.studies.cells import Cell, plan
from ocuflow.studies.settings import Study

STUDY = """
description: 100% made_up.
seeds: 2
metrics: [accuracy]
base: {model: standard_cnn, recipe: standard, lr: 0.002, batch_size: 16}
rows:
  Trained: {paper: {accuracy: 0.91}}
  Barely & <b>: {lr: 0.0000001, epochs: 1}
"""


@pytest.fixture
def studies(workspace, monkeypatch):
    monkeypatch.setattr("ocuflow.studies.run.dvc", lambda *_: "")  # the copy is prepared already, but has no dvc.lock
    with editing(workspace / "params.yaml") as params:  # as `data add` leaves it, with a blend
        params["runs"]["other"] = dict(params["runs"]["sample-cnn"])
        params["blends"] = {"both": {"task": "sample", "runs": ["sample-cnn", "other"]}}
    (workspace / "studies").mkdir()
    (workspace / "studies/mine.yaml").write_text(STUDY)
    return workspace


@pytest.mark.xdist_group("trained")
def test_a_study_estimates_resumes_reports_and_promotes_nothing(studies, monkeypatch):
    command = "study", "mine", "--set", "epochs=5", "--set", "augment={}"
    assert "4 runs, 0 of them done. The rest take about 0:00:" in ocuflow(*command, "--estimate", cwd=studies).out
    with monkeypatch.context() as killed:
        killed.setattr(Cell, "compute", lambda cell, real=Cell.compute: real(cell) if cell.row == "Trained" else 1 / 0)
        with pytest.raises(ZeroDivisionError):
            ocuflow(*command, cwd=studies)
    printed = ocuflow(*command, cwd=studies).out
    assert "4 runs, 2 of them done" in printed
    assert printed.count("Training on") == 2

    table = pd.read_csv(studies / "studies/mine-sample.csv")
    assert table.auc[0] > 0.95
    assert table.gain[1] == pytest.approx(table.auc[1] - table.auc[0])
    assert table.gain_low[1] < table.gain[1] < min(0, table.gain_high[1])
    assert (table.accuracy_paper[0], table.parameters[0]) == (0.91, 1_274_178)
    markdown, latex = ((studies / f"studies/mine-sample.{suffix}").read_text() for suffix in ("md", "tex"))
    assert "| Barely & &lt;b> |" in markdown
    assert "Sample: the images are generated" in markdown
    assert all(text in latex for text in (r"Barely \& $<$b$>$ &", r"100\% made\_up", r"$\pm$"))

    predictions = pd.read_csv(studies / "work/studies/mine-sample/predictions.csv")
    trained = predictions[(predictions.model == "Trained") & (predictions.split == "test")]
    aucs = [roc_auc_score(seed.truth, seed.probability) for _, seed in trained.groupby("seed")]
    assert len(aucs) == 2
    assert table.auc[0] == pytest.approx(np.mean(aucs))

    registry = open_registry(Workspace(studies))
    runs = registry.client.search_runs([registry.experiment("ocuflow studies")])
    [parent] = [run for run in runs if "mlflow.parentRunId" not in run.data.tags]
    children = [run for run in runs if run.data.tags.get("mlflow.parentRunId") == parent.info.run_id]
    assert np.mean([run.data.metrics["test/auc"] for run in children]) == pytest.approx(table.auc.mean())
    assert (len(children), list(registry.versions("sample")), registry.champion("sample")) == (4, [1], 1)


@pytest.mark.xdist_group("trained")
def test_folds_score_each_patient_once_and_leave_the_test_split_shut(studies):
    study = Study(**read_yaml(STUDY) | {"folds": 3, "seeds": 1})
    folds = [cell.job.data.images for cell in plan(Workspace(studies), study, "sample", {}) if cell.row == "Trained"]
    manifest = pd.read_parquet(studies / "work/datasets/sample/manifest.parquet")
    assert sorted(image for fold in folds for image in fold.image[fold.split == "test"]) == sorted(
        manifest.image[manifest.split != "test"]
    )
    assert all((fold.groupby("patient").split.nunique() == 1).all() and len(fold) == len(folds[0]) for fold in folds)
    options = "--folds", 3, "--seeds", 1, "--set", "model=logistic_regression"
    assert "scored on 3 folds by patient" in ocuflow("study", "mine", *options, cwd=studies).out
    assert pd.read_csv(studies / "studies/mine-sample.csv").runs.tolist() == [3, 3]


@pytest.mark.xdist_group("trained")
def test_a_row_may_have_a_teacher_folds_or_a_frozen_encoder(studies):
    rows = {
        "Taught": {"teacher": "sample-cnn", "folds": 2},
        "Head": {"model": "foundation", "options": {"backbone": "vit_tiny_patch16_224", "blocks": 1, "width": 8}},
    }
    base = {"model": "standard_cnn", "recipe": "standard", "epochs": 1, "augment": {}, "image_size": 32}
    (studies / "studies/more.yaml").write_text(json.dumps({"seeds": 1, "base": base, "rows": rows}))
    assert ocuflow("study", "more", cwd=studies).out.count("The teacher, standard_cnn") == 2
    assert pd.read_csv(studies / "studies/more-sample.csv").auc.notna().tolist() == [True, True]
    assert not list(studies.glob("work/cache/checkpoints/study-*"))


@pytest.mark.xdist_group("trained")
def test_scoring_on_an_external_dataset(studies, tmp_path):
    assert "--outside" in ocuflow("study", "outside", cwd=studies, code=1).err
    generate(tmp_path / "elsewhere", 40, seed=3)
    save(tmp_path / "elsewhere/images/S00000_left.jpg", np.zeros((96, 96, 3), np.uint8))
    ocuflow("data", "add", "sample-b", tmp_path / "elsewhere", "--format", "table", "--no-tasks", cwd=studies)
    options = "--outside", "sample-b", "--row", "Trained", "--seeds", 1, "--set", "model=svm"
    printed = ocuflow("study", "mine", *options, cwd=studies).out
    assert "scored on sample-b" in printed
    assert "Refused images count as wrong answers: 1 of 80" in printed
    predictions = pd.read_csv(studies / "work/studies/mine-sample/predictions.csv")
    external = predictions[predictions.split == "external"]
    assert external.status.value_counts().to_dict() == {"ok": 79, "ungradable": 1}

"""The table of predictions is what `predict` answers, and every stored metric comes from it."""

import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk
from support import ocuflow, read_csv, run_stages, save, shell

from ocuflow.core.errors import OcuflowError
from ocuflow.core.storage import read_json
from ocuflow.data.sample import generate
from ocuflow.data.task import TaskData
from ocuflow.evaluation.metrics import estimate
from ocuflow.inference.model import Model
from ocuflow.models import restore_model
from ocuflow.pipeline.external import external_images
from ocuflow.pipeline.image_sets import split_images
from ocuflow.pipeline.jobs import create_job
from ocuflow.pipeline.scoring import predict_images
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.params import editing
from ocuflow.studies.trained_model import TrainedModel

pytestmark = pytest.mark.xdist_group("trained")

RUN = "work/models/sample/sample-cnn"


def split_of_sample(root, split):
    workspace = Workspace(root)
    return split_images(workspace, TaskData.read(workspace.task("sample")), split)


def test_the_saved_table_is_what_predict_answers(trained, tmp_path):
    saved = pd.read_csv(trained / RUN / "predictions.csv")
    manifest = pd.read_parquet(trained / "work/datasets/sample/manifest.parquet")
    assert set(saved.image) == set(manifest.image[manifest.split.isin(["val", "test"])])

    files = [trained / "data/sample" / image for image in saved.image]
    ocuflow("predict", trained / RUN / "package", *files, "--out", tmp_path / "results.csv")
    results = pd.read_csv(tmp_path / "results.csv")
    results = results.set_index(results.image.str.rpartition("/")[2]).loc[[file.name for file in files]]
    for column in "status", "finding", "positive", "model":
        assert saved[column].tolist() == results[column].tolist()
    for column in "probability", "threshold":
        assert saved[column].to_numpy() == pytest.approx(results[column].to_numpy(), rel=1e-5, abs=1e-6)


def test_the_stored_metrics_can_be_recomputed_from_the_saved_table(trained):
    saved = pd.read_csv(trained / RUN / "predictions.csv")
    evaluation = read_json(trained / RUN / "package/evaluation.json")
    stored = {
        "val": evaluation["validation"],
        "test": {name: interval["value"] for name, interval in evaluation["test"].items()},
    }
    for split, metrics in stored.items():
        rows = saved[saved.split == split]
        assert metrics["auc"] == pytest.approx(sk.roc_auc_score(rows.truth, rows.probability))
        assert metrics["auc"] == pytest.approx(sk.roc_auc_score(rows.truth, rows.logit))
        assert metrics["brier"] == pytest.approx(sk.brier_score_loss(rows.truth, rows.probability))
        assert metrics["sensitivity"] == pytest.approx(sk.recall_score(rows.truth, rows.positive))
        assert metrics["specificity"] == pytest.approx(sk.recall_score(rows.truth, rows.positive, pos_label=0))
        assert metrics["kappa"] == pytest.approx(sk.cohen_kappa_score(rows.truth, rows.positive))


def test_the_saved_table_reaches_neither_git_nor_the_registry_nor_the_package(trained):
    assert shell(f"git check-ignore {RUN}/predictions.csv", trained).out
    image = read_csv(trained / RUN / "predictions.csv").image[0].encode()
    for folder in "registry", "results", f"{RUN}/package":
        files = [path for path in (trained / folder).rglob("*") if path.is_file()]
        assert files
        assert not [path for path in files if image in path.read_bytes()]


def test_a_picture_passes_through_a_network_once(workspace, monkeypatch):
    shutil.rmtree(workspace / "work/cache/predictions")
    read_files = []
    read_all = Model.read_all

    def counted(model, sources):
        sources = list(sources)
        read_files.extend(sources)
        return read_all(model, sources)

    monkeypatch.setattr(Model, "read_all", counted)
    run_stages(workspace, "evaluate", "promote")
    ocuflow("compare", "sample", cwd=workspace)
    saved = read_csv(workspace / RUN / "predictions.csv")
    assert sorted(read_files) == sorted(workspace / "data/sample" / image for image in saved.image)


def test_a_file_that_changed_after_validation_is_not_scored_in_the_place_of_the_old_one(workspace, tmp_path):
    test = split_of_sample(workspace, "test")
    shutil.copyfile(test.root / test.images.image[1], test.root / test.images.image[0])
    with pytest.raises(OcuflowError, match="has changed since it was validated"):
        predict_images(Model(workspace / RUN / "package"), test, tmp_path / "cache")


def test_an_external_dataset_is_scored_with_its_refusals(workspace, tmp_path):
    generate(workspace / "data/sample-b", 20, seed=3)
    labels = read_csv(workspace / "data/sample-b/labels.csv")
    paths = [workspace / "data/sample-b" / image for image in labels.image]
    model = Model(workspace / RUN / "package")
    before = model.predict(paths)
    detected = before.image[before.positive].tolist()
    by_name = {path.name: path for path in paths}
    black, broken = (by_name[image.rpartition("/")[2]] for image in detected[:2])
    save(black, np.zeros((96, 96, 3), np.uint8))
    broken.write_bytes(b"not an image")
    with editing(workspace / "params.yaml") as params:
        params["datasets"]["sample-b"] = {"format": "table", "path": "data/sample-b", "modality": "fundus"}

    images = external_images(Workspace(workspace), "sample-b", model.card.spec, [])
    predictions = predict_images(model, images, tmp_path / "cache")
    answers = model.predict([images.root / image for image in images.images.image])
    assert len(predictions) == 40
    assert sorted(predictions.status[predictions.refused]) == ["ungradable", "unreadable"]
    assert predictions.y_pred.sum() == answers.positive.sum() == len(detected) - 2
    diseased = predictions.y_true[:, 0] == 1
    assert estimate(predictions)["sensitivity"] == predictions.y_pred[diseased].mean() < 1


def test_a_studys_network_reads_images_as_its_package_would(trained):
    workspace = Workspace(trained)
    job = create_job(workspace, TaskData.read(workspace.task("sample")), workspace.config, "sample-cnn")
    packaged = Model(trained / RUN / "package")
    card = packaged.card
    weights = packaged.folder / "weights.safetensors"
    network = restore_model(card.architecture, card.outputs, card.image_size, card.options, weights)

    val = split_of_sample(trained, "val")
    in_pytorch = predict_images(TrainedModel(job, network, "cell"), val, cache=None)
    in_onnx = predict_images(packaged, val, cache=None)
    assert in_pytorch.status.tolist() == in_onnx.status.tolist()
    assert in_pytorch.logits == pytest.approx(in_onnx.logits, abs=1e-3)

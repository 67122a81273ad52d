"""Folds, teachers, warm starts and packages as starting weights, through the train stage."""

import shutil

import numpy as np
import pandas as pd
import pytest
import timm
from safetensors.torch import save_file
from sklearn.metrics import roc_auc_score
from support import QUICK, ocuflow, run_stages, sample_workspace, shell

from ocuflow.core.storage import read_json
from ocuflow.data.task import TaskData
from ocuflow.inference.card import Card
from ocuflow.packaging.seen_images import SeenImages
from ocuflow.pipeline.jobs import Job
from ocuflow.pipeline.learned import seen_digests
from ocuflow.pipeline.workspace.params import editing

DATA_STAGES = "generate", "validate", "preprocess", "label"
LINEAR = {"model": "logistic_regression"}
HEAD = {"model": "foundation", "options": {"backbone": "vit_tiny_patch16_224", "blocks": 1, "width": 8}, "epochs": 2}


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    root = sample_workspace(tmp_path_factory.mktemp("labelled"), patients=100)
    with editing(root / "params.yaml") as params:
        params["tasks"]["sample"]["auxiliary"] = ["haemorrhage"]
    run_stages(root, *DATA_STAGES)
    return root


@pytest.fixture
def root(labelled, tmp_path):
    return shutil.copytree(labelled, tmp_path / "workspace", symlinks=True)


def add_run(root, name, **run):
    with editing(root / "params.yaml") as params:
        params["runs"][name] = {"task": "sample", **QUICK, "image_size": 24, **run}


def train(root, name, code=0, **run):
    add_run(root, name, **run)
    return ocuflow("step", "train", name, cwd=root, code=code).text


def training_of(root, name):
    return read_json(root / "work/weights" / name / "training.json")


def table_of(root, name):
    return pd.read_parquet(root / "work/weights" / name / "out_of_fold.parquet")


def test_folds_predict_each_training_image_without_its_label_and_runs_are_compared(root):
    assert "Out of fold, on" in train(root, "linear", folds=3, **LINEAR)
    data = TaskData.read(root / "work/tasks/sample")
    table = table_of(root, "linear")
    assert table.image.tolist() == data.split("train").image.tolist()
    assert (table.groupby("patient").fold.nunique() == 1).all()
    auc = roc_auc_score(data.targets("train")[:, 0], np.stack(table.probabilities)[:, 0])
    interval = training_of(root, "linear")["out_of_fold"]["metrics"]["auc"]
    assert interval["low"] < interval["value"] == pytest.approx(auc)

    train(root, "barely", folds=2, lr=1e-8, epochs=1)
    other = training_of(root, "barely")["out_of_fold"]["metrics"]["auc"]["value"]
    printed = ocuflow("folds", "barely", "linear", cwd=root).out
    assert f"{auc:.3f} ({interval['low']:.3f} to" in printed
    assert f"{auc - other:+.3f} (" in printed
    assert "S000" not in printed
    assert "auc/exudates" in ocuflow("folds", "linear", "--metric", "auc/exudate", cwd=root, code=1).err
    assert "give it `folds: 5`" in ocuflow("folds", "sample-cnn", cwd=root, code=1).err
    add_run(root, "barely", folds=2, lr=0.1, epochs=1)
    assert "dvc repro train@barely" in ocuflow("folds", "linear", "barely", cwd=root, code=1).err


def test_neither_a_network_nor_its_teacher_learns_from_its_own_fold(root, monkeypatch):
    """A forest learns labels by heart. With one fold's labels turned around, that fold's logits must not move."""
    monkeypatch.setattr("ocuflow.pipeline.fitting.task_folds", lambda images, spec, count: np.arange(len(images)) % 2)
    add_run(root, "forest", model="random_forest")
    train(root, "student", folds=2, teacher="forest", epochs=2)
    before = table_of(root, "student")

    data = TaskData.read(root / "work/tasks/sample")
    first_fold = data.images.index[data.images.split == "train"][::2]
    has_exudates = data.images.labels[first_fold].str.contains("exudates")
    data.images.loc[first_fold, "labels"] = np.where(has_exudates, "normal", "exudates")
    data.write(root / "work/tasks/sample")
    shutil.rmtree(root / "work/cache/checkpoints")
    ocuflow("step", "train", "student", cwd=root)
    has_moved = (np.stack(before.logits) != np.stack(table_of(root, "student").logits)).any(axis=1)
    assert has_moved.tolist() == (before.fold == 2).tolist()


def test_killed_folds_resume_and_share_one_encoder_in_their_package(root, monkeypatch):
    epoch_score = Job.epoch_score
    epochs = []

    def die_in_fourth_epoch(job, logits):
        epochs.append(job)
        if len(epochs) == 4:
            raise ZeroDivisionError
        return epoch_score(job, logits)

    monkeypatch.setattr(Job, "epoch_score", die_in_fourth_epoch)
    weights = root / "backbone.safetensors"
    save_file(timm.create_model("vit_tiny_patch16_224", depth=1).state_dict(), weights)
    with pytest.raises(ZeroDivisionError):
        train(root, "heads", folds=3, weights=str(weights), **HEAD)
    printed = ocuflow("step", "train", "heads", cwd=root).out
    assert len(epochs) == 3 * 2 + 1
    assert printed.count("Encoding 0 of") == printed.count("Encoding") == 2

    ocuflow("step", "evaluate", "heads", cwd=root)
    card = Card.read(root / "work/models/sample/heads/package")
    assert (card.architecture, card.options["heads"]) == ("foundation", 3)
    metrics = read_json(root / "results/runs/heads/metrics.json")["out_of_fold"]
    assert metrics["auc_low"] < metrics["auc"] < metrics["auc_high"]


def test_a_student_follows_its_teacher_whose_stage_then_has_nothing_left_to_train(root):
    add_run(root, "teacher", epochs=2)
    assert train(root, "student", teacher="teacher", epochs=1).count("Epoch 2/2:") == 1
    assert "Epoch" not in ocuflow("step", "train", "teacher", cwd=root).out
    train(root, "alone", epochs=1)
    assert training_of(root, "student")["weights_digest"] != training_of(root, "alone")["weights_digest"]
    assert training_of(root, "student")["lineage"]["parameters"]["teacher_parameters"]["epochs"] == 2


def test_a_package_of_folds_starts_another_run_and_its_patients_stay_seen(root):
    train(root, "first", folds=2, epochs=2)
    ocuflow("step", "evaluate", "first", cwd=root)
    shutil.copytree(root / "work/models/sample/first/package", root / "weights/first")
    assert Card.read(root / "weights/first").architecture == "blend"
    seen = SeenImages.read(root / "weights/first").seen_digests

    with editing(root / "params.yaml") as params:
        params["samples"]["sample"]["patients"] = 80
    shutil.rmtree(root / "data/sample")
    run_stages(root, *DATA_STAGES)
    printed = train(root, "second", weights="weights/first", folds=2, epochs=1)
    assert "no out-of-fold figures" in printed
    assert len(TaskData.read(root / "work/tasks/sample").seen_digests) < len(seen)
    assert set(seen_digests(root / "work/weights/second")) == set(seen)
    for record in "work/identities", "work/cache/identities":  # as in a partner's workspace, which never had them
        shutil.rmtree(root / record)
    ocuflow("step", "evaluate", "second", cwd=root)
    sketches = SeenImages.read(root / "work/models/sample/second/package").sketch_by_digest
    assert all(sketches[digest] for digest in seen)

    for split, refused in ({"val": 0.3, "test": 0.35}, "val"), ({"val": 0.15, "test": 0.35, "seed": 1}, "test"):
        with editing(root / "params.yaml") as params:
            params["datasets"]["sample"]["split"] = split
        run_stages(root, *DATA_STAGES)
        assert f"patients in the {refused} split" in train(root, "third", code=1, weights="weights/first")


@pytest.mark.xdist_group("trained")
def test_a_registered_model_is_a_start_and_is_recorded_by_its_version(workspace):
    train(workspace, "next", weights="sample@champion", image_size=48, epochs=1, lr=1e-9)
    training = training_of(workspace, "next")
    best = max(epoch["val_score"] for epoch in training_of(workspace, "sample-cnn")["history"])
    assert training["lineage"]["parameters"]["weights"] == "sample/1"
    assert training["history"][0]["val_score"] == pytest.approx(best, abs=1e-3)


def test_dvc_retrains_from_the_last_weights_and_afresh_when_forced(root):
    add_run(root, "sample-cnn", epochs=2)
    shell("dvc repro train@sample-cnn", root)
    first = training_of(root, "sample-cnn")
    with editing(root / "params.yaml") as params:
        params["samples"]["sample"]["patients"] = 110
    shutil.rmtree(root / "work/weights")  # as on a worker that has only DVC's copy
    assert "Going on from the last weights" in shell("dvc repro train@sample-cnn", root).out
    second = training_of(root, "sample-cnn")
    assert second["lineage"]["warm_start"]["weights_digest"] == first["weights_digest"]
    assert second["lineage"]["warm_start"]["data_hash"] == first["lineage"]["data_hash"]
    assert len(second["history"]) == 1
    assert second["history"][0]["train_loss"] < first["history"][0]["train_loss"]

    assert "Starting afresh" in shell("dvc repro --force --single-item train@sample-cnn", root).out
    assert training_of(root, "sample-cnn")["lineage"]["warm_start"] is None

"""One task on the exports of three clinics, tested on a fourth."""

import contextlib
import shutil

import numpy as np
import pandas as pd
import pytest
from dvc.repo import Repo
from PIL import Image
from support import QUICK, fundus, ocuflow, read_csv, run_stages, save

from ocuflow.core.storage import read_json
from ocuflow.core.task_spec import UNKNOWN
from ocuflow.data.settings import SplitRule
from ocuflow.data.split import split_of
from ocuflow.data.task import TaskData
from ocuflow.pipeline.external import external_images
from ocuflow.pipeline.image_sets import split_images, unseen_test
from ocuflow.pipeline.loading import open_registry
from ocuflow.pipeline.orchestration.stages import stage_graph
from ocuflow.pipeline.versions import open_version
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.params import editing

FIRST_PICTURES = {"north": 1000, "south": 2000, "east": 3000, "west": 4000}
PATIENTS = {"north": range(1, 91), "south": range(1, 61), "east": range(1, 31), "west": range(1, 31)}
NORTHERN_TEST = [patient for patient in PATIENTS["north"] if split_of(str(patient), SplitRule()) == "test"]
COPIED = NORTHERN_TEST[0]  # the east has this patient's photograph too, as its patient 99


def photograph(clinic, patient):
    findings = ["exudates"] * (patient % 2) + ["haemorrhage"] * (patient % 3 == 0)
    return Image.fromarray(fundus(FIRST_PICTURES[clinic] + patient, *findings))


def write_clinic(folder, clinic):
    """The north flags two lesions. The others have a grade, which is 2 or 3 with exudates."""
    pictures = {patient: photograph(clinic, patient) for patient in PATIENTS[clinic]}
    table = pd.DataFrame({"image": [f"p{patient}.png" for patient in pictures], "patient": list(pictures)})
    if clinic == "north":
        table = table.assign(exudates=table.patient % 2, haemorrhage=(table.patient % 3 == 0).astype(int))
    else:
        table["grade"] = table.patient % 2 * 2 + table.patient // 2 % 2
    if clinic == "east":
        pictures[99] = photograph("north", COPIED).resize((160, 160))
        table.loc[len(table)] = ["p99.png", 99, COPIED % 2 * 2]
    for patient, picture in pictures.items():
        save(folder / f"p{patient}.png", picture, compress_level=1)
    table.to_csv(folder / "labels.csv", index=False)
    if clinic == "south":
        boxes = table[table.grade == 3][["image"]].assign(finding="grade_3", left=60, top=60, right=90, bottom=90)
        boxes.to_csv(folder / "boxes.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def clinics(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clinics")
    root = folder / "workspace"
    ocuflow("init", root)
    for clinic in PATIENTS:
        labels = "exudates,haemorrhage" if clinic == "north" else "grade"
        export = write_clinic(folder / clinic, clinic)
        ocuflow("data", "add", clinic, export, "--format", "table", "--labels", labels, "--no-tasks", cwd=root)
    with editing(root / "params.yaml") as params:
        params["samples"] = {}
        del params["datasets"]["sample"]
        for clinic, dataset in params["datasets"].items():
            dataset["preprocess"]["size"] = 48 if clinic == "north" else 32
            dataset["derived"] = {"exudates": ["grade_2", "grade_3"], "refer": "grade_2 or worse"}
        params["datasets"]["north"]["derived"] = {"refer": "exudates"}
        gates = {"min_patients": 2, "outside": {"west": [{"metric": "auc", "finding": "exudates", "min": 0}]}}
        lesions = {"kind": "multilabel", "findings": ["exudates", "haemorrhage"], "auxiliary": ["refer"]}
        params["tasks"] = {
            "eyes": {"dataset": "north", **lesions, "gates": gates},
            "refer": {"dataset": "north", "kind": "binary", "findings": ["refer"]},
        }
        params["sources"] = {
            "eyes-south": {"task": "eyes", "dataset": "south"},
            "eyes-east": {"task": "eyes", "dataset": "east", "train_only": True},
        }
        params["runs"] = {"eyes-cnn": {"task": "eyes", **QUICK, "epochs": 1}}
        params["shares"] = {"refer-shared": {"task": "refer", "source": "eyes"}}
    run_stages(root)
    return Workspace(root)


@pytest.fixture
def data(clinics):
    return TaskData.read(clinics.task("eyes"))


def test_each_dataset_gives_what_it_knows_and_keeps_its_place(data):
    images = data.images
    assert images.dataset.value_counts().to_dict() == {"north": 89, "south": 60, "east": 31}
    assert set(images.split[images.dataset == "east"]) == {"train"}
    assert str(COPIED) not in set(images.patient)
    assert images.group.is_unique

    train = data.split("train")
    has_exudates = train.patient.str.extract(r"(\d+)$")[0].astype(int).replace(99, COPIED) % 2
    assert data.targets("train")[:, 0].tolist() == has_exudates.tolist()
    assert data.auxiliary_targets("train")[:, 0].tolist() == has_exudates.tolist()
    assert (data.targets("train")[:, 1] == UNKNOWN).tolist() == (train.dataset != "north").tolist()


def test_training_sees_the_pixels_that_prediction_would(clinics, data):
    val = split_images(clinics, data, "val")
    stored = data.open_images(clinics.image_stores, val.images)
    assert set(val.images.dataset) == {"north", "south"}
    for row, image in enumerate(val.images.image):
        assert np.array_equal(stored[row], data.info.preprocessing(val.root / image))


def test_the_gates_score_the_test_images_of_all_and_an_external_dataset_whole(clinics, data):
    registry = open_registry(clinics)
    version = open_version(registry, registry.version("eyes", 1))
    assert unseen_test(clinics, "eyes", [version]).images.equals(data.split("test"))
    external = external_images(clinics, "west", data.info.spec, data.seen_digests).images
    assert external.labels.value_counts().to_dict() == {"exudates": 15, "": 15}
    assert set(external.unknown) == {"haemorrhage"}
    assert "on west" in clinics.results("verdicts", "eyes.json").read_text()
    assert "Version 1" in ocuflow("compare", "eyes", cwd=clinics.root).out.title()


def test_a_union_has_the_lesions_of_its_labels(clinics, data):
    marks = read_json(clinics.packaging_options("eyes"))["marks"]
    southern = data.split("test").query("dataset == 'south'")
    worst = southern.digest[southern.identifier.astype(int) % 4 == 3]
    assert marks
    assert sorted((mark["digest"], mark["finding"]) for mark in marks) == [(one, "exudates") for one in sorted(worst)]


def test_a_share_is_not_tested_on_a_patient_whom_its_source_met_elsewhere(clinics):
    predictions = read_csv(clinics.model("refer-shared") / "predictions.csv")
    assert set(predictions.patient[predictions.split == "test"].astype(int)) == set(NORTHERN_TEST) - {COPIED}
    registry = open_registry(clinics)
    version = open_version(registry, registry.version("refer", 1))
    assert np.array(version.card.calibration.readout).tolist() == [[0, 0], [0, 0], [0, 1]]
    assert set(unseen_test(clinics, "refer", [version]).images.patient.astype(int)) == set(NORTHERN_TEST) - {COPIED}


def test_a_task_depends_on_its_own_datasets_alone(clinics):
    graph = stage_graph(clinics.root)

    def datasets(stage):
        return {name.partition("@")[2] for name in graph[stage].upstream if name.startswith("preprocess")}

    assert datasets("train@eyes-cnn") == {"north", "south", "east"}
    assert datasets("label@refer") == {"north"}


def test_what_later_changes_cost_and_what_stays_unseen(clinics, tmp_path):
    root = shutil.copytree(clinics.root, tmp_path / "workspace", symlinks=True)
    with contextlib.chdir(root), Repo() as repo:
        repo.commit(force=True)

    with editing(root / "params.yaml") as params:
        params["datasets"]["south"]["derived"]["exudates"] = "grade_3"
        params["datasets"]["west"]["derived"]["exudates"] = "grade_3"
        params["sources"]["eyes-east"]["train_only"] = False
        params["tasks"]["new"] = {"dataset": "north", "kind": "binary", "findings": ["exudates"]}
        params["sources"]["new-south"] = {"task": "new", "dataset": "south"}
        params["runs"]["new-cnn"] = {"task": "new", **QUICK}
    run_stages(root, "watch", "validate", "source", "label")
    with contextlib.chdir(root), Repo() as repo:
        stale = set(repo.status())
    assert {"train@eyes-cnn", "promote@eyes"} <= stale
    assert not {stage for stage in stale if stage.startswith("preprocess") or "@refer" in stage}

    workspace = Workspace(root)
    registry = open_registry(workspace)
    version = open_version(registry, registry.version("eyes", 1))
    assert "east" in set(TaskData.read(workspace.task("eyes")).split("test").dataset)
    assert set(unseen_test(workspace, "eyes", [version]).images.dataset) == {"north", "south"}

    with editing(root / "params.yaml") as params:
        del params["sources"]["eyes-east"]
        del params["datasets"]["south"]["derived"]
    run_stages(root, "watch", "validate")
    assert [path.name for path in workspace.sources("eyes").glob("*.json")] == ["eyes-south.json"]
    error = ocuflow("step", "label", "eyes", cwd=root, code=1).text
    assert "south has no image that is labelled for 'exudates', 'haemorrhage'" in error

"""Grades reach the next version of a dataset, and no test label is changed by someone who saw the model's answer."""

import shutil

import pandas as pd
import pytest
from exports import encoded, photos, write_export
from feedback import COMMIT, grade, post, prepare
from support import ocuflow, run_stages, shell

from ocuflow.data.annotations import Annotations
from ocuflow.data.settings import SplitRule
from ocuflow.data.split import split_of
from ocuflow.pipeline.datasets.held_out import HeldOut
from ocuflow.pipeline.datasets.records import read_dataset
from ocuflow.pipeline.orchestration.clone import open_clone
from ocuflow.pipeline.orchestration.stages import stale_stages
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.params import editing

EXPORT = photos(range(40))
RULE = SplitRule(seed=2)  # the first that serves so few patients


def healthy_in(split):
    return [photo for photo in EXPORT if split_of(photo.patient, RULE) == split and photo.label == "normal"]


def newcomer_in(split):
    return next(name for name in map("NEWZQ{}".format, range(99)) if split_of(name, RULE) == split)


def add(root, export):
    ocuflow("data", "add", "clinic", write_export(root.parent / "clinic", export), "--format", "table", cwd=root)


def manifest_of(root):
    run_stages(root, "annotate")
    return read_dataset(Workspace(root), "clinic").manifest.set_index("image")


def added_rows(manifest):
    rows = manifest[manifest.index.str.contains("annotations")]
    return sorted(zip(rows.patient, rows.split, rows.labels, strict=True))


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    root = tmp_path_factory.mktemp("prepared") / "workspace"
    ocuflow("init", root)
    add(root, EXPORT)
    assert Workspace(root).config.datasets["clinic"].split == RULE
    prepare(root)
    shell(COMMIT, root)
    return root


@pytest.fixture
def root(prepared, tmp_path):
    return shutil.copytree(prepared, tmp_path / "workspace", symlinks=True)


def test_a_correction_follows_its_picture_into_any_later_export(root):
    photo, other, *_ = healthy_in("train")
    grade(root, post(root, encoded(photo.picture, "png"), patient=photo.patient), "cataract", blind=False)
    grade(root, post(root, encoded(other.picture, "original")), None)
    manifest = manifest_of(root)
    assert manifest.labels[photo.name] == "cataract"
    assert manifest.status[other.name] == "unlabelled: graders could not grade it"
    assert len(manifest) == len(EXPORT)

    add(root, [one.but(name=f"new-{one.name}", encoding="smaller") for one in EXPORT])
    labels = manifest_of(root).labels
    assert [one for one in EXPORT if labels[f"new-{one.name}"] != one.label] == [photo]


def test_a_test_label_is_changed_only_by_a_blind_grade(root):
    photo = healthy_in("test")[0]
    photograph = post(root, encoded(photo.picture, "compressed"), patient=newcomer_in("train"))
    grade(root, photograph, "cataract", blind=False)
    assert manifest_of(root).loc[photo.name, ["labels", "split"]].tolist() == ["normal", "test"]
    grade(root, photograph, None, blind=False)
    assert manifest_of(root).loc[photo.name, ["labels", "split"]].tolist() == ["normal", "test"]
    grade(root, photograph, "cataract", grader="Grader ZQB")
    assert manifest_of(root).loc[photo.name, ["labels", "split"]].tolist() == ["cataract", "test"]


def test_only_a_blind_grade_takes_a_new_photograph_out_of_the_test_split(root):
    patients = [newcomer_in("test"), newcomer_in("train")]
    for picture, patient in enumerate(patients, 500):
        photograph = post(root, encoded(picture, "original"), patient=patient)
        grade(root, photograph, "cataract")
        grade(root, photograph, None, blind=False)
    withdrawn = post(root, encoded(502, "original"), patient=healthy_in("test")[0].patient)
    grade(root, withdrawn, "cataract")
    grade(root, withdrawn, None)
    assert added_rows(manifest_of(root)) == [(patients[0], "test", "cataract")]


def test_a_correction_stops_counting_once_a_new_split_tests_its_patient(root):
    rule = SplitRule(seed=1)
    photo = next(one for one in healthy_in("train") if split_of(one.patient, rule) == "test")
    grade(root, post(root, encoded(photo.picture, "original")), "cataract", blind=False)
    assert manifest_of(root).labels[photo.name] == "cataract"
    with editing(root / "params.yaml") as params:
        params["datasets"]["clinic"]["split"] = {"seed": 1}
    assert manifest_of(root).loc[photo.name, ["labels", "split"]].tolist() == ["normal", "test"]


def test_graded_photographs_join_their_patients_split_as_the_review_app_foresees(root):
    tested = healthy_in("test")[0].patient
    trained = healthy_in("train")[0].patient
    patients = [tested.lower(), trained, newcomer_in("test"), newcomer_in("val")]
    held_out = HeldOut.of(Workspace(root), "clinic")
    assert [held_out.includes("", patient) for patient in patients] == [True, False, True, False]
    for picture, patient in enumerate(patients, 500):
        grade(root, post(root, encoded(picture, "original"), patient=patient), "cataract")
    grade(root, post(root, encoded(510, "original"), patient=tested), "normal", grader="Grader ZQB", blind=False)
    grade(root, post(root, encoded(511, "original")), "normal")
    post(root, encoded(512, "original"), patient=trained)
    disputed = post(root, encoded(513, "original"), patient=trained)
    grade(root, disputed, "normal")
    grade(root, disputed, "cataract", grader="Grader ZQC")

    said = prepare(root)
    assert "0 images relabelled, 4 graded photographs added" in said
    assert "Not added: 1 graded photograph (no patient)" in said
    assert "Not added: 1 graded photograph (no label that counts" in said
    splits = zip([tested, *patients[1:]], ["test", "train", "test", "val"], strict=True)
    expected = sorted((patient, split, "cataract") for patient, split in splits)
    assert added_rows(pd.read_parquet(root / "work/datasets/clinic/manifest.parquet").set_index("image")) == expected
    assert f"{len(EXPORT) + 4} images stored" in said

    # The export catches up with one of them, under the label that it had before it was graded.
    late = EXPORT[0].but(picture=501, patient=trained, name="late.jpg", encoding="png", label="normal")
    add(root, [*EXPORT, late])
    manifest = manifest_of(root)
    assert len(added_rows(manifest)) == 3
    assert manifest.labels["late.jpg"] == "cataract"


def test_a_stated_patient_does_not_unsettle_the_patients_that_are_guessed(root):
    eyes = ["left", "right"]
    export = [one.but(name=f"{one.patient}_{eyes[one.picture % 2]}.jpg", patient="") for one in EXPORT]
    add(root, export)
    before = manifest_of(root)
    patient = healthy_in("test")[0].patient
    grade(root, post(root, encoded(500, "original"), patient=patient, site="north"), "cataract")
    after = manifest_of(root)
    assert after.loc[before.index, ["patient", "split", "status"]].equals(before[["patient", "split", "status"]])
    assert added_rows(after) == [(patient, "test", "cataract")]


def test_dvc_keeps_annotations_that_the_records_have_lost_and_git_has_none(root):
    photo = healthy_in("train")[0]
    grade(root, post(root, encoded(photo.picture, "original"), patient=photo.patient), "cataract", blind=False)
    grade(root, post(root, encoded(500, "original"), patient=photo.patient), "cataract")
    prepare(root)
    shell(COMMIT, root)
    assert shell("git grep -l ZQ", root, code=1).out == ""

    shutil.rmtree(root / "records")
    shutil.rmtree(root / "work/annotations")
    grade(root, post(root, encoded(501, "original"), patient=photo.patient), "normal", grader="Grader ZQB")
    manifest = manifest_of(root)
    assert manifest.labels[photo.name] == "cataract"
    assert len(added_rows(manifest)) == 2
    grades = Annotations.read(root / "work/annotations/clinic").grades
    assert grades[["grader", "labels", "saw_answer"]].to_numpy().tolist() == [
        ["Grader ZQA", "cataract", True],
        ["Grader ZQA", "cataract", True],
        ["Grader ZQB", "normal", False],
    ]

    shutil.rmtree(root / "work/annotations")
    shutil.rmtree(root / ".dvc/cache")
    assert "run `dvc pull`" in ocuflow("step", "annotate", "clinic", cwd=root, code=1).out


def test_only_a_new_grade_makes_a_stage_stale_also_in_a_workers_clone(root, tmp_path, monkeypatch):
    monkeypatch.setenv("OCUFLOW_REPOSITORY", str(root))
    monkeypatch.setenv("OCUFLOW_WORKDIR", str(tmp_path / "worker"))
    assert not (root / "records").exists()
    photo = healthy_in("train")[0]
    photograph = post(root, encoded(photo.picture, "original"))
    with open_clone() as clone:
        clone.check_out_latest()
        clone.pull()
        ocuflow("step", "watch", cwd=clone.root)
        assert stale_stages(clone.root, "annotate", "validate") == set()
        grade(root, photograph, "cataract")
        ocuflow("step", "watch", cwd=clone.root)
        assert stale_stages(clone.root, "annotate", "validate") == {"annotate@clinic"}
        assert manifest_of(clone.root).labels[photo.name] == "cataract"

import os

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support import fundus, oct_scan, read_csv, save, save_dicom, shell
from support import ocuflow as cli

import ocuflow
from ocuflow.data.sample import draw_eye
from ocuflow.data.store import open_stores
from ocuflow.data.task import TaskData
from ocuflow.explain.overlays import encode_jpeg
from ocuflow.inference.files import HEATMAP_MARK
from ocuflow.pipeline.loading import open_registry
from ocuflow.pipeline.workspace import Workspace

pytestmark = pytest.mark.xdist_group("trained")


@pytest.fixture
def model(trained, monkeypatch):
    monkeypatch.chdir(trained)
    return ocuflow.load("sample")


def test_a_batch_with_bad_files(trained, tmp_path):
    save(tmp_path / "in/1_left.png", fundus(1, "exudates"))
    save(tmp_path / "in/1_right.png", fundus(2))
    save(tmp_path / "in/2_left.png", oct_scan(0))
    (tmp_path / "in/3_left.jpg").write_bytes(b"")
    options = ["--out", tmp_path / "r.csv", "--per-patient", tmp_path / "p.csv"]
    result = cli(
        "predict",
        "sample",
        tmp_path / "in",
        tmp_path / "in/1_left.png",
        tmp_path / "in/3_right.jpg",
        *options,
        cwd=trained,
    )
    table = read_csv(tmp_path / "r.csv")
    assert list(table.columns[:6]) == ["image", "status", "finding", "probability", "positive", "model"]
    assert table[["status", "finding", "positive", "model"]].to_numpy().tolist() == [
        ["ok", "exudates", "True", "sample/1"],
        ["ok", "exudates", "False", "sample/1"],
        ["ungradable", "", "", "sample/1"],
        ["unreadable", "", "", "sample/1"],
        ["unreadable", "", "", "sample/1"],
    ]
    assert table.probability[2:].tolist() == ["", "", ""]
    assert table.reason[3:].tolist() == ["empty file", "No such file or directory"]
    assert "Sample: the images are generated" in result.err
    patients = read_csv(tmp_path / "p.csv")
    assert table.decision.tolist() == ["refer", "clear", "retake", "retake", "retake"]
    assert patients[["patient", "status", "decision", "positive", "missing_eye"]].to_numpy().tolist() == [
        ["1", "ok", "refer", "exudates", ""],
        ["2", "ungradable", "retake", "", "right"],
        ["3", "ungradable", "retake", "", ""],
    ]
    assert float(patients.exudates[0]) > 0.9
    assert patients.exudates[1:].tolist() == ["", ""]


def test_a_batch_with_nothing_gradable(trained, tmp_path):
    image = save(tmp_path / "2_left.png", oct_scan(0))
    options = ["--out", tmp_path / "r.csv", "--per-patient", tmp_path / "p.csv", "--heatmaps", tmp_path / "maps"]
    cli("predict", "sample", image, *options, cwd=trained)
    assert read_csv(tmp_path / "r.csv")[["status", "peak_x"]].to_numpy().tolist() == [["ungradable", ""]]
    assert read_csv(tmp_path / "p.csv").status.tolist() == ["ungradable"]


def test_prediction_sees_exactly_what_training_saw(model, trained):
    data = TaskData.read(trained / "work/tasks/sample")
    stored = open_stores([trained / "work/images/sample"], data.info.store, data.images.digest)
    for row in range(0, len(data.images), 40):
        assert np.array_equal(
            model.network_input(model.frame(trained / "data/sample" / data.images.image[row])), stored[row]
        )


def test_a_prediction_does_not_depend_on_the_other_images(model, trained):
    images = sorted((trained / "data/sample/images").iterdir())[:40]
    assert model.predict(images).probability[7] == model.predict(images[7]).probability[0]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("smaple", "did you mean 'sample'"),
        ("sample/9", "has no version 9"),
        ("sample@cn", "did you mean 'cnn'"),
        ("a b", "expected TASK"),
    ],
)
def test_a_wrong_model_name_is_explained(trained, name, message):
    assert message in cli("predict", name, trained / "data/sample/images", cwd=trained, code=1).err


def test_heatmaps_peak_on_the_lesion_in_the_original_pixels(trained, tmp_path):
    places = []
    for number in range(10):
        pixels, lesions = draw_eye(np.random.default_rng([7, number]), "left", ["exudates"])
        save(tmp_path / f"in/{number}/eye.png", np.pad(pixels, ((20, 0), (150, 30), (0, 0))).repeat(6, 0).repeat(6, 1))
        places.append(6 * (np.array(lesions["exudates"]) + np.array([150, 20])))
    cli("predict", "sample", tmp_path / "in", "--out", tmp_path / "r.csv", "--heatmaps", tmp_path / "maps", cwd=trained)
    table = pd.read_csv(tmp_path / "r.csv")
    assert np.median(np.hypot(*(table[["peak_x", "peak_y"]].to_numpy() - places).T)) < 6 * 30
    assert len(list((tmp_path / "maps").iterdir())) == 10
    width, height = Image.open(table.heatmap[0]).size
    assert width / height == pytest.approx(372 / 212, abs=0.01)


def test_a_name_is_looked_up_again_whenever_the_registry_changes(workspace):
    registry = open_registry(Workspace(workspace))
    code = "import ocuflow, sys; print(ocuflow.load('sample').name, 'mlflow' in sys.modules)"
    answers = [shell(f'python -c "{code}"', workspace).out.split() for _ in range(2)]
    assert answers == [["sample/1", "True"], ["sample/1", "False"]]
    registry.client.delete_registered_model_alias("sample", "champion")
    assert "no champion" in cli("predict", "sample", "data/sample/images", cwd=workspace, code=1).err


def test_git_never_sees_what_predict_writes_in_a_workspace(workspace):
    before = shell("git status --porcelain", workspace).out
    save(workspace / "photos/S00000.JPG", fundus(0))
    outputs = "--out", "out/r.csv", "--heatmaps", "maps", "--report", "out/today.html"
    cli("predict", "sample", "photos", *outputs, cwd=workspace)
    assert list((workspace / "maps").glob("S00000*.jpg"))
    assert shell("git status --porcelain", workspace).out == before


@pytest.mark.parametrize("option", ["--out", "--report", "--per-patient", "--odir-submission"])
def test_a_slip_of_the_shell_never_overwrites_a_photograph(trained, tmp_path, option):
    first, second = (save(tmp_path / f"{seed}_left.JPG", fundus(seed)) for seed in range(2))
    before = first.read_bytes()
    for target in first, tmp_path, tmp_path / "results.xlsx":
        assert "expected a name for a CSV" in cli("predict", "sample", option, target, second, cwd=trained, code=1).err
    assert first.read_bytes() == before


def test_a_submission_that_the_model_cannot_give_is_refused_before_grading(trained, tmp_path):
    options = "--out", tmp_path / "r.csv", "--odir-submission", tmp_path / "s.csv"
    assert "lacks normal" in cli("predict", "sample", "data/sample/images", *options, cwd=trained, code=1).err
    assert not list(tmp_path.iterdir())


@pytest.fixture(scope="module")
def exported(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported") / "model"
    cli("export", "sample", "--out", folder, cwd=trained)
    return folder


@pytest.fixture
def grade(exported, tmp_path):
    """Grade `tmp_path`, and return each patient's status and findings."""

    def run(*options):
        cli("predict", exported, ".", "--per-patient", "p.csv", *options, cwd=tmp_path)
        return {row.patient: (row.status, row.positive) for row in read_csv(tmp_path / "p.csv").itertuples()}

    return run


HEALTHY, DISEASED, INCOMPLETE = ("ok", ""), ("ok", "exudates"), ("incomplete", "")


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("alice/fundus_left.png", "bob/fundus_left.png", {"alice": HEALTHY, "bob": DISEASED}),
        ("siteA/17_left.png", "siteB/17_left.png", {"siteA/17": HEALTHY, "siteB/17": DISEASED}),
        ("007_left.png", "7_right.png", {"007": DISEASED}),
        ("A1_left.png", "a1_right.png", {"A1": DISEASED}),
        ("1_left.png", "snapshot.png", {"1": HEALTHY, "snapshot.png": DISEASED}),
    ],
)
def test_patients_are_told_by_their_paths(grade, tmp_path, first, second, expected):
    save(tmp_path / first, fundus(2))
    save(tmp_path / second, fundus(1, "exudates"))
    assert grade() == expected


def test_a_header_beats_a_name_and_an_issuer_parts_patients(grade, tmp_path):
    save_dicom(tmp_path / "00004_OS.dcm", fundus(2), PatientID="P1")
    save_dicom(tmp_path / "00004_OD.dcm", fundus(1, "exudates"), PatientID="P2")
    save_dicom(tmp_path / "a.dcm", fundus(2), PatientID="0001", IssuerOfPatientID="north")
    save_dicom(tmp_path / "b.dcm", fundus(1, "exudates"), PatientID="0001", IssuerOfPatientID="south")
    assert grade() == {"P1": HEALTHY, "P2": DISEASED, "north/0001": HEALTHY, "south/0001": DISEASED}


def test_an_eye_that_cannot_be_read_leaves_its_patient_incomplete(grade, tmp_path):
    for number in 1, 2:
        save_dicom(tmp_path / f"IM{number}", fundus(2), PatientID=f"P{number}")
    save_dicom(tmp_path / "IM3", np.stack([fundus(3)] * 2), "RGB", PatientID="P2")
    for name, patient in ("IM4", "P1"), ("IM5", "P3"):
        path = save_dicom(tmp_path / name, fundus(3), PatientID=patient)
        path.write_bytes(path.read_bytes()[:5000])
    save(tmp_path / "photos/4_left.png", fundus(2))
    (tmp_path / "photos/4_right.e2e").write_bytes(bytes(range(256)))
    assert grade() == {"4": INCOMPLETE, "P1": INCOMPLETE, "P2": INCOMPLETE, "P3": ("ungradable", "")}
    rows = read_csv(tmp_path / "p.csv")
    assert set(rows.exudates) == {""}
    assert [reason.split(":")[0] for reason in rows.reason] == ["photos/4_right.e2e", "IM4", "IM3", "IM5"]


@pytest.mark.parametrize("suffix", ["jp2", "gif", "ppm", "avif", "img"])
def test_the_other_eye_is_read_whatever_its_ending(grade, exported, tmp_path, suffix):
    save(tmp_path / "1_left.png", fundus(2))
    (save_dicom if suffix == "img" else save)(tmp_path / f"1_right.{suffix}", fundus(1, "exudates"))
    assert grade() == {"1": DISEASED}
    table = ocuflow.load(exported).predict(tmp_path)
    assert table.positive.tolist() == [False, True]
    assert table.attrs["skipped"] == 2  # the command's two tables


def test_a_name_that_is_not_utf_8_is_graded(grade, exported, tmp_path):
    save(tmp_path / os.fsdecode(b"\xe9t\xe9/Ren\xe9_left.png"), fundus(2))
    save(tmp_path / os.fsdecode(b"\xe9t\xe9/Ren\xe8_left.png"), fundus(1, "exudates"))
    found = grade("--heatmaps", os.fsdecode(b"cart\xe9s"), "--report", os.fsdecode(b"\xe9.html"))
    assert found == {r"Ren\xe8": DISEASED, r"Ren\xe9": HEALTHY}
    table = ocuflow.load(exported).predict(tmp_path / os.fsdecode(b"\xe9t\xe9"))
    assert table.positive.tolist() == [True, False]


def test_no_patient_at_all_stops_before_the_work(exported, grade, tmp_path):
    (tmp_path / "broken.png").touch()
    assert grade() == {"broken.png": ("ungradable", "")}
    save(tmp_path / "snapshot.png", fundus(2))
    result = cli("predict", exported, ".", "--out", "r.csv", "--per-patient", "p.csv", cwd=tmp_path, code=1)
    assert "snapshot.png: cannot tell its patient; give --patient-pattern" in result.err
    assert not (tmp_path / "r.csv").exists()


def test_a_second_run_replaces_its_own_outputs_and_grades_none_of_them(exported, tmp_path):
    save(tmp_path / "1_left.png", fundus(2))
    (tmp_path / "1_right.txt").write_text("dilated")
    options = "--heatmaps", ".", "--per-patient", "p.csv", "--report", "page.html"
    for skipped in "1 of 2", "5 of 6":
        result = cli("predict", exported, ".", *options, cwd=tmp_path)
        assert f"{skipped} files" in result.err
        assert "1 from file names" in result.err
        assert read_csv(tmp_path / "results.csv").image.tolist() == ["1_left.png"]

    cli("predict", exported, *sorted(os.listdir(tmp_path)), *options, cwd=tmp_path)  # as `*` names them
    assert read_csv(tmp_path / "results.csv").image.tolist() == ["1_left.png", "1_right.txt"]
    assert read_csv(tmp_path / "p.csv").status.tolist() == ["ok"]
    assert ocuflow.load(exported).predict(sorted(tmp_path.glob("*g"))).status.tolist() == ["ok"]


def test_a_table_alone_gets_a_row_and_no_patient(exported, tmp_path):
    (tmp_path / "labels.csv").write_text("image,labels\n")
    cli("predict", exported, "labels.csv", "--per-patient", "p.csv", "--report", "page.html", cwd=tmp_path)
    assert read_csv(tmp_path / "results.csv").status.tolist() == ["unreadable"]
    assert read_csv(tmp_path / "p.csv").empty


def test_an_overlay_replaces_only_an_overlay(exported, grade, tmp_path):
    save(tmp_path / "1_left.png", fundus(2))
    grade("--heatmaps", "maps")
    [overlay] = (tmp_path / "maps").iterdir()
    overlay.write_bytes(encode_jpeg(np.asarray(Image.open(overlay))))  # without the mark, as 0.2.1 wrote it
    grade("--heatmaps", "maps")
    assert read_csv(tmp_path / "results.csv").image.tolist() == ["1_left.png"]
    assert Image.open(overlay).info["comment"] == HEATMAP_MARK

    photograph = save(overlay, fundus(3)).read_bytes()
    assert "did not write it" in cli("predict", exported, ".", "--heatmaps", "maps", cwd=tmp_path, code=1).err
    assert overlay.read_bytes() == photograph


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--out", "labels.csv"], "did not write it"),
        (["labels.csv", "--report", "labels.csv"], "did not write it"),
        (["--per-patient", "results.csv"], "would replace --out"),
        (["--heatmaps", "results.csv"], "written as a file"),
        (["--out", ""], "expected a name"),
    ],
)
def test_a_refused_output_leaves_everything_as_it_was(exported, tmp_path, options, message):
    save(tmp_path / "1_left.png", fundus(2))
    (tmp_path / "labels.csv").write_text("image,labels\n")
    assert message in cli("predict", exported, ".", *options, cwd=tmp_path, code=1).err
    assert sorted(os.listdir(tmp_path)) == ["1_left.png", "labels.csv"]
    assert (tmp_path / "labels.csv").read_text() == "image,labels\n"

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support import fundus, oct_scan, read_csv, save, shell
from support import ocuflow as cli

import ocuflow
from ocuflow.data.sample import draw_eye
from ocuflow.data.store import open_store
from ocuflow.data.task import TaskData
from ocuflow.patients import per_patient
from ocuflow.registry.store import Registry
from ocuflow.runtime.question import Question
from ocuflow.workspace import Workspace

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
        tmp_path / "3_right.jpg",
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
    assert patients[["patient", "status", "positive", "exudates"]].to_numpy().tolist() == [
        ["1", "ok", "exudates", table.probability[0]],
        ["2", "ungradable", "", ""],
        ["3", "ungradable", "", ""],
    ]


def test_a_batch_with_nothing_gradable(trained, tmp_path):
    image = save(tmp_path / "2_left.png", oct_scan(0))
    options = ["--out", tmp_path / "r.csv", "--per-patient", tmp_path / "p.csv", "--heatmaps", tmp_path / "maps"]
    cli("predict", "sample", image, *options, cwd=trained)
    assert read_csv(tmp_path / "r.csv")[["status", "peak_x"]].to_numpy().tolist() == [["ungradable", ""]]
    assert read_csv(tmp_path / "p.csv").status.tolist() == ["ungradable"]


def test_a_patient_is_healthy_only_if_every_image_is():
    rows = [
        (image, "ok", finding, p, p > 0.5)
        for image, normal in [("a1", 0.9), ("a2", 0.8), ("b1", 0.9), ("b2", 0.3), ("c1", 0.9)]
        for finding, p in [("normal", normal), ("amd", round(1 - normal, 1))]
    ]
    table = pd.DataFrame(
        [*rows, ("c2", "ungradable", None, None, None)],
        columns=["image", "status", "finding", "probability", "positive"],
    )
    table = table.assign(model="m", caveat="")
    result = per_patient(table, table.image.str[0], Question("multilabel", ("normal", "amd"), "normal"))
    assert result[["status", "positive", "normal", "amd"]].to_numpy().tolist() == [
        ["ok", "normal", 0.8, 0.2],
        ["ok", "amd", 0.3, 0.7],
        ["incomplete", "", 0.9, 0.1],
    ]


def test_prediction_sees_exactly_what_training_saw(model, trained):
    data = TaskData.read(trained / "work/tasks/sample")
    stored = open_store(trained / "work/images/sample", data.info.store, data.images.digest)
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
    registry = Registry(Workspace(workspace))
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

"""`ocuflow evaluate`, and `ocuflow compare` on folders, as a partner runs them: mostly with no workspace."""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from browser import MARKUP, check_layout, chromium
from PIL import Image
from stored_workspaces import workspace_of_0_2_1
from support import REPOSITORY, ocuflow, read_csv, save

from ocuflow.core.storage import read_json
from ocuflow.core.task_spec import TaskSpec
from ocuflow.data.sample import generate
from ocuflow.inference.card import Card
from ocuflow.inference.model import Model
from ocuflow.packaging.seen_images import FILE

PACKAGE = "work/models/sample/sample-cnn/package"
PATIENTS = 24


@pytest.fixture(scope="module")
def model(trained, tmp_path_factory):
    return shutil.copytree(trained / PACKAGE, tmp_path_factory.mktemp("partner") / "model")


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    """An export with grades, in which some files are bad, some labels wrong, and a name and a site are markup."""
    root = tmp_path_factory.mktemp("exports") / "clinic"
    generate(root, PATIENTS, seed=3)
    (root / "boxes.csv").unlink()
    table = read_csv(root / "labels.csv")
    grades = np.select([table.labels.str.contains("exudates"), table.labels != "normal"], ["2", "1"], "0")
    table = table.assign(grade=grades, site=np.where(table.index < PATIENTS, MARKUP, "east")).drop(columns="labels")
    healthy = table.index[table.grade == "0"]
    diseased = table.index[table.grade == "2"]

    save(root / table.image[diseased[0]], np.zeros((96, 96, 3), np.uint8))
    (root / table.image[healthy[0]]).write_bytes(b"not an image")
    (root / table.image[healthy[1]]).unlink()
    table.loc[healthy[2], "grade"] = "-"
    table.loc[healthy[3], "grade"] = "2"
    table.loc[diseased[1], "grade"] = "0"
    (root / table.image[diseased[1]]).rename(root / f"images/{MARKUP}.jpg")
    table.loc[diseased[1], "image"] = f"images/{MARKUP}.jpg"
    table.to_csv(root / "labels.csv", index=False)
    return root


def evaluate(model, export, out, *options, code=0):
    return ocuflow("evaluate", model, export, "--format", "table", "--out", out, *options, cwd=export.parent, code=code)


@pytest.fixture(scope="module")
def evaluated(model, clinic, tmp_path_factory):
    out = tmp_path_factory.mktemp("results") / "new"
    printed = evaluate(model, clinic, out, "--map", "exudates=2 or worse", "--prevalence", 0.05).out
    return out, printed


def test_every_answer_is_predicts_and_every_image_is_accounted_for(model, clinic, evaluated):
    out, printed = evaluated
    table = pd.read_csv(out / "predictions.csv")
    answers = Model(model).predict([clinic / image for image in table.image])
    assert table.decision.tolist() == answers.decision.tolist()
    for column in "probability", "risk":
        assert table[column].tolist() == pytest.approx(answers[column].tolist(), abs=1e-6, nan_ok=True)

    metrics = read_json(out / "metrics.json")
    assert {key: count for key, count in metrics["left_out"].items() if count} == {"missing": 1, "unlabelled": 1}
    assert (metrics["images"], metrics["refused"]) == (2 * PATIENTS - 2, 2)
    assert "without (grade_0, grade_1)" in printed
    assert not re.search(r"S000|\.jpg", printed + (out / "metrics.json").read_text())


def test_the_figures_can_be_recomputed_from_the_predictions(evaluated):
    table = pd.read_csv(evaluated[0] / "predictions.csv")
    metrics = read_json(evaluated[0] / "metrics.json")
    diseased = table[table.truth == 1]
    assert metrics["referred"]["per_eye"]["sensitivity"]["value"] == (diseased.decision == "refer").mean()
    is_kept = (diseased.decision != "clear") & (diseased.status == "ok")
    assert metrics["not_cleared"]["per_eye"]["sensitivity"]["value"] == is_kept.mean() < 1

    patients = table.assign(refer=table.decision == "refer").groupby("patient")[["truth", "refer"]].max()
    by_patient = metrics["referred"]["per_patient"]
    assert by_patient["sensitivity"]["value"] == patients.refer[patients.truth == 1].mean()
    assert by_patient["ppv_at_prevalence"]["value"] < by_patient["ppv"]["value"]
    assert metrics["decisions"]["by_label"]["grade_2"] == metrics["decisions"]["per_eye"]["diseased"]
    assert sum(part["images"] for part in metrics["slices"] if part["name"].startswith("site")) == len(table)


def test_every_key_of_the_metrics_is_documented(evaluated):
    metrics = read_json(evaluated[0] / "metrics.json")
    page = (REPOSITORY / "docs/external-validation.md").read_text()
    keys = [*metrics, *metrics["referred"]["per_eye"], *metrics["left_out"], *metrics["slices"][0]]
    assert [key for key in keys if f"`{key}`" not in page] == []


def test_the_page_names_and_shows_the_mistakes_and_fits_any_screen(evaluated, program):
    with chromium(program("chromium")) as visit, visit(evaluated[0] / "report.html") as page:
        assert page.locator("#curves img").count() == 3
        assert f"images/{MARKUP}.jpg" in page.locator("#mistakes").inner_text()
        assert "listed, but not found" in page.locator("#inclusion").inner_text()
        assert "PPV at a prevalence of 5%" in page.locator("#accuracy").inner_text()
        page.locator(".photo").first.click()
        assert page.locator("#viewer").is_visible()
        page.keyboard.press("Escape")
        check_layout(page)

        page.emulate_media(media="print")
        page.set_viewport_size({"width": 700, "height": 1000})  # A4 within its margins
        assert page.evaluate("document.documentElement.scrollWidth") <= 700


def with_copies(trained, folder):
    """Return an export in which six patients have one eye that is an edited copy of a training or validation image."""
    generate(folder, 16, seed=4)
    manifest = pd.read_parquet(trained / "work/datasets/sample/manifest.parquet")
    originals = [*manifest.image[manifest.split == "train"][:4], *manifest.image[manifest.split == "val"][:2]]
    for number, image in enumerate(originals):
        copy = Image.open(trained / "data/sample" / image).resize((150, 150))
        copy.save(folder / f"images/S{number:05d}_left.jpg", quality=75)
    return folder


def test_copies_of_seen_images_are_left_out_with_their_patients(trained, model, tmp_path):
    printed = evaluate(model, with_copies(trained, tmp_path / "export"), tmp_path / "out").out
    left_out = read_json(tmp_path / "out/metrics.json")["left_out"]
    assert (left_out["seen"], left_out["seen_patient"]) == (6, 6)
    assert set(read_csv(tmp_path / "out/predictions.csv").patient) == {f"S{number:05d}" for number in range(6, 16)}
    assert "exact files" not in printed


def test_a_package_of_0_2_1_knows_exact_files_and_says_so(tmp_path):
    old = next((workspace_of_0_2_1(tmp_path) / "registry").rglob("model.json")).parent
    generate(tmp_path / "export", 10)
    evaluate(old, tmp_path / "export", tmp_path / "out")
    assert read_json(tmp_path / "out/metrics.json")["left_out"]["seen"] > 0
    assert "only as exact files" in (tmp_path / "out/report.html").read_text()

    (old / FILE).unlink()
    assert "could not be left out" in evaluate(old, tmp_path / "export", tmp_path / "out").out


@pytest.mark.parametrize(
    ("spec", "maps", "findings"),
    [
        (TaskSpec("multilabel", ("normal", "spots", "other"), "normal"), ["spots=2"], ["spots"]),
        (TaskSpec("multiclass", ("normal", "spots", "other"), "normal"), ["spots=2", "other=1"], ["spots", "other"]),
        (TaskSpec("ordinal", ("grade_0", "grade_1", "grade_2"), "grade_0"), [], ["grade_1 or worse", "grade_2"]),
    ],
)
def test_every_kind_of_model_is_judged(model, clinic, tmp_path, spec, maps, findings):
    folder = shutil.copytree(model, tmp_path / "model")
    card = Card.read(folder)
    readout = ([1.0, -1.0, 0.0], [-1.0, 1.0, 0.0])
    fields = {"slopes": (1,) * 3, "offsets": (0,) * 3, "thresholds": (0.5,) * 3, "base_rates": (), "both_eyes": ()}
    replace(card, spec=spec, calibration=replace(card.calibration, readout=readout, **fields)).write(folder)

    evaluate(folder, clinic, tmp_path / "out", *(f"--map={text}" for text in maps))
    metrics = read_json(tmp_path / "out/metrics.json")
    assert list(metrics["findings"]) == findings
    assert metrics["findings"][findings[0]]["per_eye"]["auc"]["value"] > 0.6
    assert (metrics["confusion"] is not None) == spec.exclusive


def test_another_camera_that_gives_the_label_away_is_named(model, tmp_path):
    export = tmp_path / "export"
    generate(export, 60, seed=6)
    table = read_csv(export / "labels.csv")
    moved = table.image[table.labels.str.contains("exudates") & (table.patient >= "S00015")]
    for image in moved:
        Image.open(export / image).crop((0, 36, 192, 156)).save(export / image)

    printed = evaluate(model, export, tmp_path / "out").out
    metrics = read_json(tmp_path / "out/metrics.json")
    assert metrics["unfamiliar"] == len(moved)
    assert "`ocuflow calibrate`" in printed
    assert [confound["finding"] for confound in metrics["within_sources"]["confounds"]] == ["exudates"]
    pooled_cases = metrics["referred"]["per_eye"]["positives"]
    assert metrics["within_sources"]["referred"]["per_eye"]["positives"] == pooled_cases - len(moved)
    assert printed.index("Within sources") < printed.index("Sources pooled")


def test_one_class_without_patients_gives_what_can_be_measured(model, clinic, tmp_path):
    table = read_csv(clinic / "labels.csv").query("grade == '2'").tail(3)
    (tmp_path / "export").mkdir()
    names = ["oak.jpg", "elm.jpg", "ash.jpg"]
    for name, image in zip(names, table.image, strict=True):
        shutil.copyfile(clinic / image, tmp_path / "export" / name)
    pd.DataFrame({"image": names, "exudates": 1}).to_csv(tmp_path / "export/labels.csv", index=False)

    printed = evaluate(model, tmp_path / "export", tmp_path / "out", "--labels", "exudates").out
    found = read_json(tmp_path / "out/metrics.json")["referred"]["per_eye"]
    assert (found["positives"], found["specificity"]["value"], found["auc"]["value"]) == (3, None, None)
    assert found["sensitivity"]["low"] < 0.3
    assert "No eye is healthy" in printed
    assert "Patients are not stated" in printed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "--map 'exudates=grade_2 or worse'"),
        (["--map", "exudates=2", "--prevalence", 5], "between 0 and 1"),
        (["--map", "exudates=2", "--modality", "oct"], "reads fundus images"),
        (["--map", "exudates=2", "--max-bad-share", 0.01], "--max-bad-share: expected at most 1.0%"),
    ],
)
def test_a_faulty_request_writes_nothing(model, clinic, tmp_path, options, message):
    assert message in evaluate(model, clinic, tmp_path / "out", *options, code=1).text
    assert not (tmp_path / "out").exists()


def test_it_replaces_only_its_own_results_which_may_lie_in_the_export(model, tmp_path):
    export = tmp_path / "export"
    generate(export, 4, seed=5)
    for _ in range(2):
        evaluate(model, export, export / "results")
    (export / "results/metrics.json").write_text('{\n  "mine": 1\n}\n')
    assert "did not write it" in evaluate(model, export, export / "results", code=1).text
    assert "model's folder" in evaluate(model, export, model / "results", code=1).text


def test_a_workspace_lends_its_cache_and_compares_its_champion_with_a_folder(workspace, model, clinic, monkeypatch):
    export = [clinic, "--format", "table", "--map", "exudates=2"]
    ocuflow("evaluate", "sample", *export, "--out", "report", cwd=workspace)
    evaluated = read_json(workspace / "report/metrics.json")

    monkeypatch.delattr(Model, "read_all")  # from here on, no picture may pass through a network
    on_export = json.loads(ocuflow("compare", "sample", model, "--on", *export, "--json", cwd=workspace).out)
    assert [version["version"] for version in on_export["versions"]] == [1, str(model)]
    assert on_export["versions"][1]["metrics"] == evaluated["metrics"]
    assert (on_export["reference"], on_export["consulted"]) == (1, None)

    on_test_set = json.loads(ocuflow("compare", "sample", model, "--json", cwd=workspace).out)
    assert on_test_set["versions"][1]["gain"]["value"] == 0
    assert on_test_set["consulted"] > 0
    assert "say --on" in ocuflow("compare", "sample", clinic, cwd=workspace, code=1).text


def test_folders_are_compared_without_a_workspace_on_patients_new_to_all(trained, model, tmp_path):
    old = next((workspace_of_0_2_1(tmp_path) / "registry").rglob("model.json")).parent
    export = with_copies(trained, tmp_path / "export")
    printed = ocuflow("compare", old, model, "--on", export, "--format", "table", cwd=tmp_path).out
    assert "20 images of 10 patients" in printed
    assert "DeLong p, exudates" in printed
    assert "--on PATH" in ocuflow("compare", old, model, cwd=tmp_path, code=1).text

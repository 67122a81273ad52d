"""The report, and the worklist as `predict` writes it, in headless Chromium."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from browser import MARKUP, check_layout, chromium
from playwright.sync_api import expect
from support import QUICK, fundus, oct_scan, ocuflow, read_csv, run_stages, save

from ocuflow.core.storage import read_json
from ocuflow.data.sample import SIDE
from ocuflow.inference.model import UNJUDGED
from ocuflow.pipeline.workspace.params import editing

pytestmark = pytest.mark.xdist_group("trained")


@pytest.fixture(scope="module")
def visit(program):
    with chromium(program("chromium")) as visit:
        yield visit


@pytest.fixture(scope="module")
def odd(trained, tmp_path_factory):
    """A multi-label task with HTML for a label. Its champion has met, and rejected, a weak challenger."""
    root = shutil.copytree(trained, tmp_path_factory.mktemp("odd") / "workspace", symlinks=True)
    table = read_csv(root / "data/sample/labels.csv")
    labels = table.labels.map(lambda labels: f"exudates;{MARKUP}" if "exudates" in labels else "normal")
    table.assign(labels=labels).to_csv(root / "data/sample/labels.csv", index=False)
    with editing(root / "params.yaml") as params:
        task = {
            "dataset": "sample",
            "kind": "multilabel",
            "findings": ["normal", "exudates", MARKUP],
            "against": "normal",
        }
        params["tasks"] = {"sample-odd": task}
        params["runs"] = {"cnn": {"task": "sample-odd", **QUICK}}
    run_stages(root, "validate", "preprocess", "label", "train", "evaluate", "promote")
    with editing(root / "params.yaml") as params:
        params["runs"]["cnn"].update(epochs=1, lr=1e-5, folds=2)
    run_stages(root, "train", "evaluate", "promote", "report")
    return root


def test_the_report_gives_the_verdict_and_the_decisions_beside_their_promises(odd, visit):
    with visit(odd / "work/report.html") as page:
        opening = page.locator(".card").first.inner_text()
        assert "In use: version 1" in opening
        assert "version 2 (cnn) was rejected because it is not accurate enough" in opening
        assert page.locator(".head-to-head figure", has_text=".jpg").count() == 10
        assert page.locator(".champion img[alt=roc]").is_visible()  # from the registry: its run has moved on
        assert "Not checked for a shortcut: image size" in page.locator("main").inner_text()
        assert "checked: no shortcut found" in page.locator(".champion").inner_text()
        check_layout(page)

        folds = read_json(odd / "work/weights/cnn/training.json")["out_of_fold"]
        score = "{value:.3f} ({low:.3f} to {high:.3f})".format(**folds["metrics"]["auc_vs_normal"])
        cells = page.locator("table", has_text="Out of fold").locator("td").all_inner_texts()
        assert cells == ["cnn", score, str(folds["patients"]), "2"]

        test = read_json(odd / "work/models/sample-odd/cnn/package/evaluation.json")["test"]
        newest = page.locator("details", has_text="Newest model of cnn")
        for title, name, promise in [
            ("Healthy eyes referred", "false_alarms", "at most 10%"),
            ("Diseased eyes cleared", "missed", "at most 10%"),
            ("Images left for review", "review", ""),
            ("Images sent for a retake", "retake", ""),
        ]:
            cells = newest.locator("tr", has_text=title).locator("td").all_inner_texts()
            assert cells[1:3] == ["{value:.1%} ({low:.1%} to {high:.1%})".format(**test[name]), promise]
        worst = min(["exudates", MARKUP], key=lambda finding: test[f"auc_vs_normal/{finding}"]["value"])
        worst_finding, _ = newest.locator("td", has=page.locator(".worst")).all_inner_texts()  # and a slice
        assert worst_finding == f"{worst} ▼ worst"
        assert newest.get_by_role("columnheader", name="AUC against all other eyes").count() == 1


def test_a_mistake_can_be_followed_up_on_the_page_alone(odd, visit):
    answers = pd.read_csv(odd / "work/models/sample-odd/cnn/predictions.csv").query("finding == 'exudates'")
    with visit(odd / "work/report.html") as page:
        gallery = page.locator(".gallery").last
        gallery.locator("xpath=../summary").click()
        captions = gallery.locator("figure:visible figcaption")
        mistakes = ["False" in text for text in captions.all_inner_texts()]
        assert mistakes == sorted(mistakes, reverse=True)
        assert len(set(mistakes)) == 2

        gallery.locator("[name=finding]").select_option(MARKUP)
        gallery.locator("[name=outcome]").select_option("False negative")
        page.goto("about:blank")
        page.go_back()
        gallery.evaluate("(gallery) => (gallery.closest('details').open = true)")
        assert [MARKUP in text and "False negative" in text for text in captions.all_inner_texts()] == [True] * 3
        assert f"(finding: {MARKUP}; outcome: False negative)" in gallery.get_by_role("status").inner_text()

        image, patient = captions.first.locator(".origin").inner_text().split("\n")
        row = answers.set_index("image").loc[image]
        assert (row.truth, row.positive, patient) == (1, False, f"Patient {row.patient}, {row.eye} eye")
        assert gallery.locator(".photo:visible").first.bounding_box()["width"] <= SIDE
        gallery.locator(".photo:visible").first.click()
        expect(page.locator("#viewer-size")).to_contain_text(f"{SIDE} \N{MULTIPLICATION SIGN} {SIDE} pixels")
        check_layout(page)

    for logged in (odd / "registry").rglob("gallery.json"):
        assert Path(image).name not in logged.read_text()


def test_predict_writes_the_decisions_of_its_tables_into_the_worklist(odd, visit, tmp_path):
    eyes = {
        "1_left.png": fundus(2),
        "1_right.png": fundus(3),
        "2_left.png": fundus(4),
        "2_right.png": oct_scan(0),
        "3_left.png": fundus(1, "exudates"),
        "=<img src=x onerror=alert(1)>.png": oct_scan(1),
    }
    for name, pixels in eyes.items():
        save(tmp_path / name, pixels)
    ocuflow("export", "sample-odd", "--out", tmp_path / "model", cwd=odd)
    ocuflow("predict", "model", *eyes, "absent.png", "--report", "page.html", "--per-patient", "p.csv", cwd=tmp_path)
    table = read_csv(tmp_path / "results.csv")
    assert f"'{MARKUP}" in set(table.finding)
    assert "'=<img src=x onerror=alert(1)>.png" in set(table.image)
    patients = read_csv(tmp_path / "p.csv")

    with visit(tmp_path / "page.html") as page:
        assert "Model sample-odd/1 · 5 patients, 7 images" in page.locator("header").inner_text()
        for decision, names in patients.groupby("decision").patient:
            titles = page.locator(f".patient.{decision} h3").all_text_contents()
            assert {title.removeprefix("Patient ") for title in titles} == {name.lstrip("'") for name in names}
        third = page.locator(".patient", has_text="Patient 3")
        assert set(third.locator(".named").all_text_contents()) == {"exudates", MARKUP}
        assert third.locator(".heat").count() == 2
        assert "The right eye is missing" in third.text_content()
        retakes = page.locator("#retakes td .quiet").all_text_contents()
        assert retakes == ["2_right.png", "=<img src=x onerror=alert(1)>.png", "absent.png"]


def test_a_model_says_what_it_cannot_judge(workspace, visit, tmp_path):
    splits = pd.read_parquet(workspace / "work/datasets/sample/manifest.parquet").set_index("image").split
    table = read_csv(workspace / "data/sample/labels.csv")
    labels = table.labels.map(lambda labels: "exudates" if "exudates" in labels else "normal")
    in_training = table.image.map(lambda image: splits[f"images/{Path(image).name}"]) == "train"
    labels[in_training & (labels == "exudates") & (table.index % 3 == 0)] = "exudates;rare"
    table.assign(labels=labels).to_csv(workspace / "data/sample/labels.csv", index=False)
    with editing(workspace / "params.yaml") as params:
        task = {"kind": "multilabel", "findings": ["normal", "exudates", "rare"], "against": "normal"}
        params["tasks"] = {"sample-rare": {"dataset": "sample", **task}}
        params["runs"] = {"cnn": {"task": "sample-rare", **QUICK}}
    run_stages(workspace, "validate", "preprocess", "label", "train", "evaluate")
    package = workspace / "work/models/sample-rare/cnn/package"
    card = json.loads((package / "model.json").read_text(), parse_constant=pytest.fail)
    assert card["calibration"]["unjudged"] == ["rare"]
    assert "cannot judge rare" in (package / "README.md").read_text()

    save(tmp_path / "in/1_left.png", fundus(2))
    save(tmp_path / "in/2_left.png", fundus(1, "exudates"))
    ocuflow("predict", package, "in", "--per-patient", "p.csv", "--report", "page.html", cwd=tmp_path)
    rare = read_csv(tmp_path / "results.csv").query("finding == 'rare'")
    assert rare[["probability", "positive", "threshold", "reason"]].to_numpy().tolist() == [["", "", "", UNJUDGED]] * 2
    patients = read_csv(tmp_path / "p.csv")
    assert patients[["predicted", "rare"]].to_numpy().tolist() == [["normal", ""], ["exudates", ""]]
    assert patients.caveat.str.contains("cannot judge rare").all()
    with visit(tmp_path / "page.html") as page:
        assert page.locator(".caveat", has_text="cannot judge rare").count() == 1
        assert "looks only for: exudates. An eye" in page.locator("body").inner_text()
        page.locator(".photo").first.click()
        assert page.locator("#viewer tr", has_text="rare").inner_text().split() == ["rare", "cannot", "judge"]

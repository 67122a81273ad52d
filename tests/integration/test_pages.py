"""Both pages in headless Chromium."""

import json
import shutil
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright
from support import QUICK, fundus, oct_scan, ocuflow, read_csv, run_stages, save

from ocuflow.inference.model import UNJUDGED
from ocuflow.pipeline.workspace.params import editing

pytestmark = pytest.mark.xdist_group("trained")
LABEL = """=<img src=x onerror="document.title='run'"><b>x"""
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def visit(program):
    @contextmanager
    def open_page(path, width=1280):
        page, trouble = browser.new_page(viewport={"width": width, "height": 800}), []
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("request", lambda request: request.url == path.as_uri() or trouble.append(request.url))
        page.goto(path.as_uri())
        yield page
        assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.title() != "run"
        assert not trouble
        page.close()

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)
        yield open_page


@pytest.fixture(scope="module")
def odd(trained, tmp_path_factory):
    """A multi-label task with HTML for a label. Its champion has met, and rejected, a weak challenger."""
    root = shutil.copytree(trained, tmp_path_factory.mktemp("odd") / "workspace", symlinks=True)
    table = read_csv(root / "data/sample/labels.csv")
    labels = table.labels.map(lambda labels: f"exudates;{LABEL}" if "exudates" in labels else "normal")
    table.assign(labels=labels).to_csv(root / "data/sample/labels.csv", index=False)
    with editing(root / "params.yaml") as params:
        task = {
            "dataset": "sample",
            "kind": "multilabel",
            "findings": ["normal", "exudates", LABEL],
            "against": "normal",
        }
        params["tasks"] = {"sample-odd": task}
        params["runs"] = {"cnn": {"task": "sample-odd", **QUICK}}
    run_stages(root, "validate", "preprocess", "label", "train", "evaluate", "promote")
    with editing(root / "params.yaml") as params:
        params["runs"]["cnn"].update(epochs=1, lr=1e-5)
    run_stages(root, "train", "evaluate", "promote", "report")
    return root


def check_slider(gallery):
    for value, opacity in ("0", "0"), ("100", "1"):
        gallery.locator("input[type=range]").fill(value)
        assert gallery.locator(".heat").first.evaluate("(heat) => getComputedStyle(heat).opacity") == opacity


@pytest.mark.parametrize("width", [1280, 375])
def test_the_report(odd, visit, width):
    with visit(odd / "work/report.html", width) as page:
        opening = page.locator(".card").first.inner_text()
        assert "In use: version 1" in opening
        assert "version 2 (cnn) was rejected because it is not accurate enough" in opening
        assert page.locator(".head-to-head figure").count() == 10
        assert page.locator(".champion img[alt=roc]").is_visible()  # from the registry: its run has moved on

        gallery = page.locator(".gallery").last
        gallery.locator("xpath=../summary").click()
        captions = gallery.locator("figure:visible figcaption")
        mistakes = ["False" in text for text in captions.all_inner_texts()]
        assert mistakes == sorted(mistakes, reverse=True)
        assert len(set(mistakes)) == 2
        gallery.locator("[data-filter=finding]").select_option(LABEL)
        assert 0 < captions.count() < len(mistakes)
        gallery.locator("[data-filter=outcome]").select_option("False positive")
        assert [LABEL in text and "False positive" in text for text in captions.all_inner_texts()] == [True] * 3
        check_slider(gallery)


@pytest.mark.parametrize("width", [1280, 375])
def test_the_clinicians_page(odd, visit, tmp_path, width):
    eyes = {
        "1_left.png": fundus(2),
        "1_right.png": fundus(3),
        "2_left.png": fundus(4),
        "2_right.png": oct_scan(0),
        "3_left.png": fundus(1, "exudates"),
        "3_right.png": fundus(5),
        "=<img src=x onerror=alert(1)>.png": oct_scan(1),
    }
    for name, pixels in eyes.items():
        save(tmp_path / name, pixels)
    ocuflow("export", "sample-odd", "--out", tmp_path / "model", cwd=odd)
    ocuflow("predict", "model", *eyes, "absent.png", "--report", "page.html", cwd=tmp_path)
    table = read_csv(tmp_path / "results.csv")
    assert f"'{LABEL}" in set(table.finding)
    assert "'=<img src=x onerror=alert(1)>.png" in set(table.image)

    with visit(tmp_path / "page.html", width) as page:
        titles = page.locator(".patient h3").all_text_contents()
        assert [title[:9] for title in titles] == ["Patient 3", "Patient 2", "Patient 1"]
        assert LABEL in titles[0]
        assert "Incomplete" in page.locator(".patient").nth(1).text_content()
        right, left = page.locator(".patient").first.locator(".eye").all()
        assert (right.inner_text()[:9], left.locator(".heat").count()) == ("Right eye", 2)
        assert right.bounding_box()["y"] == left.bounding_box()["y"]
        apart = page.locator("#refused ~ .cases figcaption").all_text_contents()
        assert [text.split(".png")[0] for text in apart] == ["2_right", "=<img src=x onerror=alert(1)>", "absent"]
        check_slider(page.locator(".gallery"))
        page.locator("[data-filter=finding]").select_option(LABEL)
        assert page.locator("output").inner_text() == "1 of 3 shown"
        page.emulate_media(media="print")
        assert not page.locator(".controls").is_visible()


def test_the_page_never_clears_a_patient_who_was_not_wholly_graded(trained, visit, tmp_path):
    for name in "1_left.png", "2_left.png", "2_right.png", "snapshot.png":
        save(tmp_path / name, fundus(2))
    save(tmp_path / "4_left.png", fundus(1, "exudates"))
    for name in "1_right.png", "3_left.png", "4_right.png":
        (tmp_path / name).touch()
    ocuflow("predict", "sample", tmp_path, "--out", tmp_path / "r.csv", "--report", tmp_path / "page.html", cwd=trained)
    with visit(tmp_path / "page.html") as page:
        assert sorted(page.locator(".patient h3").all_text_contents()) == [
            f"{tmp_path}/snapshot.png: no finding",
            "Patient 1: incomplete",
            "Patient 2: no finding",
            "Patient 3: not graded",
            "Patient 4: exudates (incomplete)",
        ]
        assert "1 of 5 patients have a finding. 2 are incomplete. 1 has no graded" in page.locator("body").inner_text()
        assert "(right eye) could not be graded: empty file" in page.locator(".patient").first.text_content()
        assert page.locator(".patient.good").count() == 2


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
    assert patients[["positive", "rare"]].to_numpy().tolist() == [["normal", ""], ["exudates", ""]]
    assert patients.caveat.str.contains("cannot judge rare").all()
    with visit(tmp_path / "page.html") as page:
        assert page.locator(".caveat", has_text="cannot judge rare").count() == 1
        assert page.locator("tr", has_text="cannot judge").count() == 2
        assert "looks only for exudates, so" in page.locator("body").inner_text()

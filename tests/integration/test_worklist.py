"""The worklist in headless Chromium, from tables and generated pictures."""

import os
import re
import shutil
from dataclasses import dataclass, field
from datetime import date

import cv2
import numpy as np
import pandas as pd
import pytest
from browser import MARKUP, check_layout, chromium
from photographs import SAVED
from playwright.sync_api import expect
from support import fundus, save

from ocuflow.core.task_spec import ODIR_FINDINGS, TaskSpec
from ocuflow.data.archives import file_stamp
from ocuflow.explain.explanations import GradedFile
from ocuflow.explain.overlays import Heatmap
from ocuflow.inference.calibration import Calibration, Promises
from ocuflow.inference.card import Card
from ocuflow.inference.decisions import BEHIND_LENS
from ocuflow.inference.decoding.images import decode
from ocuflow.inference.headers import Header
from ocuflow.inference.listing import find_files
from ocuflow.inference.model import COLUMNS
from ocuflow.inference.patients import find_people, per_patient
from ocuflow.inference.preprocessing import Preprocessing
from ocuflow.pipeline.outputs import is_own
from ocuflow.reporting import photographs
from ocuflow.reporting.worklist import build_worklist, write_worklist

ODIR = TaskSpec("multilabel", ODIR_FINDINGS, "normal")
GRADES = TaskSpec("ordinal", tuple(f"dr_{grade}" for grade in range(5)), "dr_0")
UID = "1.2.826.0.1.3680043.8.498.74829173650918273645501928374650192837"
LARGE = (2400, 1600)


@dataclass
class Eye:
    """What the model said of one image. Findings from 0.5 up are named, and those not given are improbable."""

    decision: str
    probabilities: dict = field(default_factory=dict)
    reason: str = ""
    status: str = "ok"
    header: Header = field(default_factory=Header)
    size: tuple = (384, 256)


BATCH = {
    "1_left.jpg": Eye("clear"),
    "1_right.jpg": Eye("clear"),
    "2_left.jpg": Eye("refer", {"diabetes": 0.98, "glaucoma": 0.6}),
    "2_right.jpg": Eye("refer", {"diabetes": 0.9}, size=LARGE),
    "3_left.jpg": Eye("refer", {"glaucoma": 0.8}),
    "3_right.jpg": Eye("retake", {"amd": 0.77}, reason="too dark, blurred"),
    "4_left.jpg": Eye("review", {"glaucoma": 0.3}),
    "4_right.jpg": Eye("clear"),
    "5_right.jpg": Eye("clear", {"other": 0.02}),
    "6_left.jpg": Eye("refer", {"cataract": 0.7}, reason=BEHIND_LENS),
    "6_right.jpg": Eye("clear"),
    "10_left.jpg": Eye("retake", reason="empty file", status="unreadable"),
    "10_right.jpg": Eye("clear"),
}


def result_rows(name, eye, spec):
    row = {"image": name, "status": eye.status, "model": "odir/3", "caveat": "", "decision": eye.decision}
    if eye.status != "ok":
        return [row | {"reason": eye.reason}]
    rows = []
    for finding in spec.findings:
        probability = eye.probabilities.get(finding, 0.01)
        positive = eye.decision == "refer" and probability >= 0.5
        cells = {"probability": probability, "positive": positive, "predicted": positive, "reason": eye.reason}
        if eye.reason == BEHIND_LENS:
            cells |= {"reason": ""} if positive else {"positive": None, "predicted": None}
        risk = max(eye.probabilities.values(), default=0.01)
        rows.append(row | cells | {"finding": finding, "quality": 0.8, "risk": risk})
    return rows


def graded_file(path, eye, spec):
    """Each finding's heatmap is hot at a place of its own, further right for later findings."""
    if not path.exists():
        width, height = eye.size
        disc = cv2.resize(fundus(len(path.name), "exudates"), (height, height), interpolation=cv2.INTER_CUBIC)
        save(path, np.pad(disc, ((0, 0), ((width - height) // 2,) * 2, (0, 0))), format="JPEG")
    heatmaps = {}
    for column, finding in enumerate(spec.findings):
        values = np.zeros((12, 12), np.float32)
        values[5, 2 + column] = 1
        heatmaps[finding] = Heatmap(values)
    return GradedFile(path, file_stamp(path), heatmaps)


def prepare(folder, eyes, spec=ODIR):
    """Return the worklist and the graded files, as `predict` has them when it writes the page."""
    rows = [row for name, eye in eyes.items() for row in result_rows(name, eye, spec)]
    table = pd.DataFrame(rows, columns=list(COLUMNS)).astype(COLUMNS)
    people = find_people({name: eye.header for name, eye in eyes.items()}, None, spec)
    patients = per_patient(table, table.image.map(people.patient), spec, table.image.map(people.eye))
    ones = (1.0,) * len(spec.findings)
    calibration = Calibration(ones, ones, ones, promises=Promises())
    card = Card("eyes", "run", spec, Preprocessing("fundus", 64), 64, (), calibration, "cnn", {}, (), {})
    files = {name: graded_file(folder / name, eye, spec) for name, eye in eyes.items() if eye.status != "unreadable"}
    return build_worklist(card, table, people, patients), files


def write(folder, eyes, spec=ODIR):
    write_worklist(str(folder / "today.html"), *prepare(folder, eyes, spec))
    return folder / "today.html"


@pytest.fixture(scope="module")
def visit(program):
    with chromium(program("chromium")) as visit:
        yield visit


@pytest.fixture(scope="module")
def worklist(tmp_path_factory):
    return write(tmp_path_factory.mktemp("worklist"), BATCH)


def shown(page):
    return [text.removeprefix("Patient ") for text in page.locator(".patient:not([hidden]) h3").all_text_contents()]


def words(locator):
    return " ".join(locator.text_content().split())


def patient(page, name):
    return page.locator(".patient", has=page.get_by_role("heading", name=f"Patient {name}", exact=True))


def heatmaps_in(locator):
    return locator.locator(".heat:not([hidden])").evaluate_all("(all) => all.map((heat) => heat.dataset.finding)")


def wait_for_full_size(page):
    expect(page.locator("#viewer-size")).not_to_contain_text("Loading")
    return page.locator(".picture img").evaluate("(image) => [image.naturalWidth, image.naturalHeight]")


def test_the_summary_counts_every_patient_and_the_list_is_in_order_of_urgency(worklist, visit):
    with visit(worklist) as page:
        assert "Model odir/3 · 7 patients, 13 images" in words(page.locator("header"))
        assert abs(date.fromisoformat(page.locator("time").get_attribute("datetime")[:10]) - date.today()).days <= 1
        assert page.locator(".tile b").all_text_contents() == ["7", "3", "1", "1", "2"]
        assert shown(page) == ["2", "3", "6", "4", "10", "5", "1"]
        decisions = page.locator(".about .badge").all_text_contents()
        assert decisions == ["▲ Refer"] * 3 + ["◆ Review", "↻ Retake"] + ["✓ Clear"] * 2
        assert patient(page, 2).locator(".named").all_text_contents() == ["Diabetic retinopathy", "Glaucoma"]
        assert patient(page, 2).locator("figcaption p:first-child b").all_text_contents() == ["Right eye", "Left eye"]
        assert "Possibly: Glaucoma 30%" in words(patient(page, 4))
    with worklist.open("rb") as file:
        assert is_own(file)


def test_an_eye_that_was_not_seen_is_said_and_gets_no_answer(worklist, visit):
    with visit(worklist) as page:
        assert "The left eye is missing" in words(patient(page, 5))
        assert "An eye is missing for 1 patient," in words(page.locator("#summary"))
        assert "Incomplete: 1 photograph must be taken again" in words(patient(page, 3))
        assert "77%" not in patient(page, 3).inner_html()
        assert [words(row) for row in page.locator("#retakes tbody tr").all()] == [
            "3Right too dark, blurred3_right.jpg",
            "10Left empty file10_left.jpg",
            "5LeftNo photograph of this eye",
        ]

        patient(page, 6).locator(".photo").last.click()
        assert "The lens hides the retina" in words(page.locator("#viewer-details"))
        assert page.locator("#viewer td:last-child").all_inner_texts() == ["70%"] + ["cannot judge"] * 7


def test_a_finding_brings_its_own_order_and_heatmaps(worklist, visit):
    with visit(worklist) as page:
        assert heatmaps_in(patient(page, 2)) == ["diabetes", "diabetes"]
        page.get_by_role("combobox").select_option(label="Glaucoma (3)")
        assert shown(page) == ["3", "2", "4"]
        assert heatmaps_in(patient(page, 2)) == ["glaucoma"]
        assert patient(page, 2).locator(".heat-name").all_text_contents() == ["", "Heatmap: Glaucoma"]
        patient(page, 2).locator(".photo").last.click()
        assert heatmaps_in(page.locator("#viewer")) == ["glaucoma"]
        expect(page.locator("#viewer-position")).to_have_text("4 of 6")
        page.get_by_role("button", name="Close").click()

        page.get_by_role("button", name="Show all").click()
        assert shown(page) == ["2", "3", "6", "4", "10", "5", "1"]
        assert heatmaps_in(patient(page, 2)) == ["diabetes", "diabetes"]


@pytest.mark.parametrize(
    ("typed", "found"),
    [("10", ["10"]), ("RETINOPATHY", ["2"]), ("diabetes", ["2"]), ("glaucoma 4_", ["4"]), (".*", [])],
)
def test_search(worklist, visit, typed, found):
    with visit(worklist) as page:
        page.keyboard.press("/")
        page.keyboard.type(typed)
        assert shown(page) == found
        assert f"{len(found)} of 7 patients shown" in page.locator("#shown").inner_text()


def test_filters_survive_back_and_are_named_in_print(worklist, visit):
    with visit(worklist) as page:
        page.locator(".tile.refer").click()
        page.get_by_role("combobox").select_option("glaucoma")
        page.get_by_role("searchbox").fill("left")
        page.get_by_role("link", name="2 photographs must be taken again").click()
        page.go_back()
        page.goto("about:blank")
        page.go_back()
        assert page.url == worklist.as_uri()
        assert shown(page) == ["3", "2"]
        assert page.get_by_role("combobox").input_value() == "glaucoma"
        assert page.locator(".tile.refer input").is_checked()

        page.emulate_media(media="print")
        assert not page.locator("#filters").is_visible()
        expect(page.locator("#shown")).to_be_visible()
        named = "2 of 7 patients shown (decision: refer; finding: Glaucoma; search: “left”)."
        assert page.locator("#shown").inner_text() == named


def test_the_retake_list_prints_alone(worklist, visit):
    with visit(worklist) as page:
        page.evaluate("window.print = () => {}; 0")
        page.get_by_role("button", name="Print this list").click()
        page.emulate_media(media="print")
        assert [page.locator(part).is_visible() for part in ("time", "#patients", "#retakes")] == [True, False, True]
        page.evaluate("dispatchEvent(new Event('afterprint'))")
        assert page.locator("#patients").is_visible()


def test_the_viewer_by_keyboard_alone(worklist, visit):
    with visit(worklist) as page:
        viewer = page.locator("#viewer")
        page.keyboard.press("j")
        page.keyboard.press("Enter")
        expect(page.locator("#viewer-title")).to_have_text("Patient 2, right eye")
        assert wait_for_full_size(page) == list(LARGE)
        assert 900 < page.locator(".picture").bounding_box()["width"] <= 1280
        page.keyboard.press("z")
        assert page.locator(".picture img").bounding_box()["width"] == LARGE[0]
        assert page.locator(".picture .heat").bounding_box() == page.locator(".picture img").bounding_box()
        page.keyboard.press("z")

        page.keyboard.press("ArrowRight")
        expect(page.locator("#viewer-title")).to_have_text("Patient 2, left eye")
        for key, expected in ("f", ["glaucoma"]), ("h", []), ("h", ["glaucoma"]), ("f", ["diabetes"]):
            page.keyboard.press(key)
            assert heatmaps_in(viewer) == expected
        page.keyboard.press("Escape")
        expect(viewer).to_be_hidden()
        expect(patient(page, 2).locator(".photo").last).to_be_focused()

        page.keyboard.press("h")
        assert not page.locator(".patient .heat").first.is_visible()


def test_the_viewer_zooms_where_it_is_clicked_and_is_dragged(worklist, visit):
    with visit(worklist) as page:
        page.locator(".photo").first.click()
        fitted = page.locator(".picture").bounding_box()
        x = fitted["x"] + 0.25 * fitted["width"]
        y = fitted["y"] + 0.5 * fitted["height"]
        page.mouse.click(x, y)
        zoomed = page.locator(".picture").bounding_box()
        assert zoomed["x"] + 0.25 * LARGE[0] == pytest.approx(x, abs=4)
        page.mouse.down()
        page.mouse.move(x - 100, y, steps=4)
        page.mouse.up()
        assert page.locator(".picture").bounding_box() == zoomed | {"x": zoomed["x"] - 100}


def test_on_a_tablet_a_tap_opens_the_viewer_and_back_closes_it(worklist, visit):
    with visit(worklist, 768, has_touch=True, is_mobile=True) as page:
        patient(page, 2).locator(".photo").last.tap()
        page.get_by_role("button", name="Heatmap: Glaucoma").tap()
        assert heatmaps_in(page.locator("#viewer")) == ["glaucoma"]
        assert min(button.bounding_box()["height"] for button in page.locator("#viewer button").all()) >= 44
        page.go_back()
        expect(page.locator("#viewer")).to_be_hidden()
        assert page.url == worklist.as_uri()


def test_grades_are_named_and_the_highest_comes_first(visit, tmp_path):
    eyes = {
        "1_left.jpg": Eye("refer", {"dr_2": 0.99}),
        "2_left.jpg": Eye("refer", {"dr_4": 0.6}),
        "2_right.jpg": Eye("refer", {"dr_1": 0.7}),
    }
    with visit(write(tmp_path, eyes, GRADES)) as page:
        assert page.locator(".named").all_text_contents() == [
            "Proliferative diabetic retinopathy (grade 4)",
            "Moderate non-proliferative diabetic retinopathy (grade 2)",
        ]


@pytest.mark.parametrize("spec", [ODIR, GRADES, TaskSpec("multilabel", ("normal", MARKUP, "w" * 80), "normal")])
def test_nothing_overflows_and_users_text_stays_text(visit, tmp_path, spec):
    diseases = spec.findings[1:2] if spec.exclusive else spec.findings[1:]
    sick = dict.fromkeys(diseases, 0.9)
    eyes = {
        f"{UID}/{UID}.1.dcm": Eye("refer", sick, header=Header(UID, eye="left")),
        f"{UID}/{UID}.2.dcm": Eye("retake", reason=MARKUP, status="ungradable", header=Header(UID, eye="right")),
        f"{UID}/{UID}.3.dcm": Eye("retake", reason="empty file", status="unreadable", header=Header(UID)),
        "a.dcm": Eye("review", {diseases[0]: 0.4}, header=Header(f"</script></template>{MARKUP}", eye="left")),
        f"{MARKUP}.jpg": Eye("clear", size=(2000, 100)),
    }
    with visit(write(tmp_path, eyes, spec)) as page:
        assert shown(page) == [UID, f"</script></template>{MARKUP}", f"{MARKUP}.jpg"]
        assert page.locator("#retakes .reason").first.text_content() == MARKUP
        page.get_by_role("searchbox").fill(".")
        page.get_by_role("combobox").select_option(diseases[0])
        assert len(shown(page)) == 2
        check_layout(page)
        page.locator(".photo").nth(1).click()
        check_layout(page)


@pytest.mark.parametrize("name", ["photo.JPG", "rotated.jpg", "cmyk.jpg", "photo.dcm", "deep.tif"])
def test_the_full_size_is_the_picture_that_the_model_saw(visit, tmp_path, name):
    SAVED[name](tmp_path / name)
    pixels = decode(tmp_path / name, 10_000).pixels
    with visit(write(tmp_path, {name: Eye("clear")})) as page:
        page.locator(".photo").click()
        page.keyboard.press("1")
        assert wait_for_full_size(page) == [pixels.shape[1], pixels.shape[0]]
        on_screen = decode(page.locator(".picture").screenshot(), 10_000).pixels
    height, width = pixels.shape[:2]
    assert np.abs(on_screen[:height, :width].astype(int) - pixels).mean() < 4


def test_a_file_that_changed_after_grading_is_not_shown(tmp_path):
    _, files = prepare(tmp_path, {"1_left.jpg": Eye("clear"), "1_right.jpg": Eye("clear")})
    save(tmp_path / "1_left.jpg", fundus(7))
    assert list(photographs.gather_photographs(files, None)) == ["1_right.jpg"]


def test_too_many_photographs_for_one_file_go_into_a_folder_beside_it(visit, tmp_path, monkeypatch):
    monkeypatch.setattr(photographs, "MAX_EMBEDDED_BYTES", 20_000)
    eyes = {"1_right.jpg": Eye("clear"), "1_left.jpg": Eye("clear", size=LARGE)}
    [note] = write_worklist(str(tmp_path / "day #1.html"), *prepare(tmp_path, eyes))
    assert "are in day #1_files/" in note
    assert len(list((tmp_path / "day #1_files").iterdir())) == 2
    assert sorted(file.name for file in find_files([tmp_path]).files) == sorted(eyes)

    moved = shutil.copytree(tmp_path, tmp_path / "moved", ignore=shutil.ignore_patterns("1_*"))
    folder = moved / "day #1_files"
    with visit(moved / "day #1.html", beside=folder) as page:
        assert "are in the folder day #1_files. Keep it beside this page" in words(page.locator("#summary"))
        page.locator(".photo").last.click()
        assert wait_for_full_size(page) == list(LARGE)
    shutil.rmtree(folder)
    with visit(moved / "day #1.html", beside=folder) as page:
        page.locator(".photo").last.click()
        assert wait_for_full_size(page) == [384, 256]
        assert "only 384 pixels wide. The full size is missing" in words(page.locator("#viewer-size"))


def test_a_new_page_removes_the_old_ones_copies_and_nothing_else(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(photographs, "MAX_EMBEDDED_BYTES", 0)
        write(tmp_path, {"1_left.jpg": Eye("clear")})
    own = save(tmp_path / "today_files" / f"{'a' * 16}_{'b' * 8}.jpg", fundus(0))
    write(tmp_path, {"2_left.jpg": Eye("clear")})
    assert list(own.parent.iterdir()) == [own]


def test_a_page_for_a_stream_is_one_file_with_the_most_urgent_at_full_size(tmp_path, monkeypatch):
    worklist, files = prepare(tmp_path, {"1_left.jpg": Eye("clear"), "2_left.jpg": Eye("refer", {"amd": 0.9})})
    monkeypatch.setattr(photographs, "MAX_EMBEDDED_BYTES", os.path.getsize(tmp_path / "2_left.jpg"))
    with (tmp_path / "out").open("wb") as stream:
        assert write_worklist(f"/dev/fd/{stream.fileno()}", worklist, files) == []
    text = (tmp_path / "out").read_text()
    assert re.findall(r'data-title="([^"]*)"[^>]* data-attachment', text) == ["Patient 2, left eye"]
    assert "the last 1 photograph will open only as previews" in text

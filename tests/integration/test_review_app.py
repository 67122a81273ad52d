"""The review app in Chromium."""

import pytest
from browser import LOW_CONTRAST, MARKUP, OVERFLOWING
from playwright.sync_api import expect
from review_pages import TABLET, graders
from serving import photo, running, submit, tiny_service

from ocuflow.grading.cases import Holdout, catch_up, change_settings
from ocuflow.grading.labels import present_labels, read_grades
from ocuflow.grading.tasks import Settings, note_task


@pytest.fixture
def sign_in(program):
    with graders(program("chromium")) as sign_in:
        yield sign_in


@pytest.fixture
def service(tmp_path):
    service = tiny_service(tmp_path, sample_cleared=1.0)
    with service.records.write() as session:
        note_task(session, service.task, service.model.card.spec)
        change_settings(session, service.task, Settings(twice=0))
    return service


def visit(service, patient, right, left, seed):
    for place, (eye, decision) in enumerate({"right": right, "left": left}.items()):
        submit(service, f"{eye}.png", photo(2 * seed + place, decision), patient=patient, eye=eye)


def labels(service, column="labels"):
    with service.records.read() as session:
        return present_labels(session, service.task)[column].tolist()


def check_screen(page):
    assert page.evaluate(OVERFLOWING) == []
    assert page.evaluate(LOW_CONTRAST) == []
    assert page.title() != "run"


def test_two_graders_disagree_and_a_third_decides(service, sign_in):
    visit(service, "1", "clear", "clear", 1)
    visit(service, MARKUP, "refer", "clear", 2)
    with running(service) as server:
        first, second, third = (sign_in(server.url, name) for name in ("A", "B", MARKUP))
        expect(first.look_at("worklist").first).to_contain_text("Refer Glaucoma")
        check_screen(first.page)
        first.start("worklist")
        first.expect_title(f"Patient {MARKUP}")
        assert first.chosen() == ["glaucoma"]
        first.page.keyboard.press("h")
        expect(first.eye.locator(".heat path").first).to_be_attached()
        check_screen(first.page)
        for key in "2", "1", "Enter":
            first.page.keyboard.press(key)
        first.grade()
        first.expect_title("Patient 1")
        first.grade()
        first.grade()
        first.expect_end()
        expect(first.look_at("second")).to_have_count(0)

        second.start("second")
        second.page.keyboard.press("Enter")
        expect(second.page.locator("#progress")).to_contain_text("choose a label first")
        expect(second.page.locator(".details, .eye .badge")).to_have_count(0)
        second.grade("glaucoma")
        second.grade("normal")
        second.expect_end()
        expect(second.look_at("adjudication")).to_have_count(0)

        third.start("adjudication")
        expect(third.eye).to_contain_text("Cataract (not blind)")
        assert third.chosen() == []
        third.grade("glaucoma", "cataract")
        third.expect_end()
        assert labels(service) == ["normal", "normal", "glaucoma;cataract", "normal"]

        first.find(MARKUP)
        expect(first.eye.locator("td:last-child")).to_have_text(["Awaiting second", "Disputed", "Adjudicated"])
        check_screen(first.page)
        first.page.goto(f"{server.url}/review/agreement")
        expect(first.page.get_by_role("heading", name="A and B")).to_be_visible()
        check_screen(first.page)


def test_grades_outlast_a_reload_an_undo_and_a_server_that_is_away(service, sign_in):
    for patient, decision in enumerate(("refer", "review", "clear")):
        visit(service, str(patient), decision, "clear", patient)
    with running(service) as server:
        grader = sign_in(server.url, "A")
        page = grader.page
        grader.start("worklist")
        grader.grade("cataract")
        page.keyboard.press("u")
        page.reload()
        expect(grader.eye).to_contain_text("Left eye")
        expect(page.get_by_label("Ungradable")).to_be_checked()
        page.keyboard.press("Backspace")
        expect(grader.eye).to_contain_text("Right eye")
        grader.grade()
        grader.wait_until_saved()
        grader.wait_until_fetched(3, 4)  # the next visit's

    grader.grade()
    grader.expect_title("Patient 1")
    page.keyboard.press("Backspace")
    grader.expect_title("Patient 0")
    grader.grade("cataract")
    grader.grade("glaucoma")
    expect(page.locator("#connection")).to_contain_text("No answer from the server")
    expect(page.locator("#saved")).to_have_text("4 to send")
    page.goto("about:blank")
    assert labels(service) == ["glaucoma"]

    with running(service, port=int(server.url.rpartition(":")[2])):
        page.route("**/review/grades", lambda route: route.fetch() and route.abort(), times=1)  # the answer is lost
        grader.start("worklist")
        grader.expect_title("Patient 1")
        expect(grader.eye).to_contain_text("Left eye")
    assert labels(service) == ["glaucoma", "cataract", "glaucoma"]
    with service.records.read() as session:
        assert [len(grades) for grades in read_grades(session, service.task).values()] == [3, 3, 1]


def test_a_test_patient_is_graded_blind_by_touch(service, sign_in):
    visit(service, "7", "refer", "clear", 1)
    catch_up(service.records, service.task, Holdout(lambda photograph: True, "all"))
    with running(service) as server:
        grader = sign_in(server.url, "A", TABLET)
        page = grader.page
        grader.start("blind")
        expect(page.get_by_role("button", name="Heatmap")).to_be_disabled()
        assert grader.chosen() == []
        check_screen(page)

        picture = grader.eye.locator(".picture")
        before = picture.bounding_box()
        x, y = before["x"] + before["width"] / 2, before["y"] + before["height"] / 2
        grader.swipe(x, y, directions=(-1, 1))
        grader.swipe(x, y, directions=(1,))
        page.get_by_role("button", name="Red-free").tap()
        expect(grader.eye.locator("img")).not_to_have_css("filter", "none")
        assert picture.bounding_box()["width"] == pytest.approx(3 * before["width"], rel=0.02)

        for name in "Ungradable", "Normal":
            grader.wait_for_eye()
            page.locator("#choices").get_by_text(name).tap()
            page.get_by_role("button", name="Confirm").tap()
        grader.expect_end()
    assert labels(service, "gradable") == [False, True]
    assert labels(service, "blind") == [True, True]

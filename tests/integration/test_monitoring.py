import json

import pandas as pd
import pytest
from browser import MARKUP, QUIET, check_layout
from cluster import Webhook
from playwright.sync_api import sync_playwright
from serving import running, tiny_service
from sqlalchemy import delete, select
from streams import ROUND, TASK, WIDE, Clinic
from support import ocuflow

from ocuflow.inference import people
from ocuflow.monitoring import tables
from ocuflow.monitoring.alerts import act_on_alerts, deliver_alerts, raise_alerts
from ocuflow.monitoring.changes import Finding
from ocuflow.monitoring.report import monitor
from ocuflow.monitoring.settings import Monitoring
from ocuflow.records.schema import Answer, Photograph
from ocuflow.records.store import open_at

SOUND = {"refer": 0.8, "review": 0.3, "clear": 0.02}
SICKER = {"refer": 0.6, "review": 0.1, "clear": 0.25, "retake": 0.05}


@pytest.fixture
def records(tmp_path):
    return open_at(tmp_path / "records")


@pytest.fixture
def clinic(records):
    """A clinic with three unremarkable weeks behind it."""
    clinic = Clinic(records)
    for week in range(3):
        clinic.see(week, 60)
    return clinic


def report_of(records, **settings):
    return monitor(records, TASK, Monitoring(**settings))


def alerts(records):
    return [(alert.kind, alert.text) for alert in reversed(report_of(records).alerts)]


def test_an_unchanged_stream_is_counted_by_week_and_raises_nothing(clinic, records):
    clinic.see(4, 30, site="North")
    clinic.see(1, 10, site="North")
    clinic.see(0, 10, site="North")
    report = report_of(records)
    assert [(str(week.week), week.answers) for week in report.totals] == [
        ("2026-03-02", 140),
        ("2026-03-09", 140),
        ("2026-03-16", 120),
        ("2026-03-30", 60),
    ]
    assert {week.source for week in report.weeks} == {"all sources", ROUND, f"North / {ROUND}"}
    assert {week.drift for week in report.weeks} == {"none found"}
    assert all(sum(week.decisions.values()) == pytest.approx(1) for week in report.weeks)
    assert report.alerts == []
    assert len(report_of(records, weeks=3).totals) == 2


def test_a_new_camera_in_part_of_the_stream_is_one_alert_however_long_it_stays(clinic, records):
    clinic.see(3, 100)
    clinic.see(3, 15, wide=True)
    [(kind, text)] = alerts(records)
    assert kind == "new camera"
    assert f'"{WIDE}", has photographed 15 patients since 2026-03-2' in text
    for week in 4, 10:
        clinic.see(week, 60)
        clinic.see(week, 20, wide=True, familiar=False)
        assert len(alerts(records)) == 1
    drift = [week.drift for week in report_of(records).weeks if week.source == WIDE]
    assert drift[0] == "new camera"
    assert all("unfamiliar" in kinds and "new camera" not in kinds for kinds in drift[1:])


def test_the_first_photographs_ever_raise_an_alert_if_the_model_does_not_know_their_camera(records):
    Clinic(records).see(0, 12, familiar=False, patient="", patient_key="")
    assert alerts(records) == [
        ("unfamiliar", f'eyes/1 does not know the camera for 12 of the last 12 patients from "{ROUND}"')
    ]


def test_a_name_that_a_device_gives_to_every_file_is_not_one_patient(records):
    Clinic(records).see(0, 20, familiar=False, patient="1", patient_key="1", basis=people.NAME)
    assert [kind for kind, _ in alerts(records)] == ["unfamiliar"]


def test_a_camera_with_the_same_outline_is_told_by_its_appearance(clinic, records):
    clinic.see(3, 60)
    clinic.see(3, 20, look=2)
    [(kind, text)] = alerts(records)
    assert kind == "drift"
    assert "some or all of their photographs look different" in text


def test_more_referrals_are_one_alert_while_they_last(clinic, records):
    for week in 3, 4:
        clinic.see(week, 60, shares=SICKER)
        [(_, text)] = alerts(records)
    assert "the share with the decision refer went from" in text


def test_a_change_that_returns_after_a_quiet_month_is_a_new_event(records):
    start = pd.Timestamp("2026-03-02")
    findings = [Finding("drift", ROUND, f"week {week}", start + pd.Timedelta(weeks=week)) for week in (0, 3, 6, 11)]
    assert [alert.text for alert in raise_alerts(records, TASK, findings[:2])] == ["week 0"]
    assert [alert.text for alert in raise_alerts(records, TASK, findings)] == ["week 11"]
    assert raise_alerts(records, TASK, findings) == []


def test_a_new_champion_is_no_drift(clinic, records):
    clinic.see(3, 100, version="eyes/2", shares=SICKER)
    clinic.see(4, 60)  # after a rollback
    report = report_of(records)
    assert report.alerts == []
    assert [week.versions for week in report.totals[-2:]] == [["eyes/2"], ["eyes/1"]]


def test_a_camera_that_changes_with_the_champion_is_still_drift(clinic, records):
    clinic.see(3, 40, version="eyes/2", look=-1.5)
    [(_, text)] = alerts(records)
    assert "the median contrast went from" in text


def test_a_picture_that_is_sent_again_and_again_is_no_evidence(clinic, records):
    clinic.see(3, 1, wide=True, familiar=False, patient="", patient_key="")
    with records.write() as session:
        last = session.execute(select(Answer.__table__).order_by(Answer.id.desc())).mappings().first()
        session.add_all(Answer(**{**last, "id": None}) for _ in range(100))
    report = report_of(records)
    assert report.totals[-1].answers == 102
    assert report.alerts == []


def test_a_source_keeps_its_name_when_its_first_photographs_are_forgotten(clinic, records):
    clinic.see(3, 20, wide=True)
    names = {week.source for week in report_of(records).weeks}
    with records.write() as session:
        session.execute(delete(Photograph).where(Photograph.id <= 398))
    assert {week.source for week in report_of(records).weeks} == {"all sources", WIDE}
    assert WIDE in names


def test_a_broken_promise_is_found_through_the_sample_of_cleared_eyes(clinic, records):
    clinic.see(3, 400)
    clinic.grade({"refer": 0.8, "review": 0.3})
    report = report_of(records)
    assert report.alerts == []
    assert "has n/a: too few grades to tell" in tables.remarks(report)[1]
    assert tables.remarks(report)[2].startswith("Ungraded or disputed")

    clinic.grade({"clear": 0.3})
    report = report_of(records)
    missed = report.standings[0].agreement.rates["missed"]
    assert missed.low < 0.18 / (0.18 + 0.16 + 0.045) < missed.high
    [alert] = report.alerts
    assert alert.kind == "broken promise"
    assert "of diseased eyes, and promised at most 10%" in alert.text
    assert "had seen the model's answer" in tables.remarks(report)[-1]


def test_a_version_that_has_been_replaced_raises_no_alert(clinic, records):
    clinic.grade({"refer": 0.2, "review": 0.2, "clear": 0.9})
    clinic.see(3, 5, version="eyes/2")
    report = report_of(records)
    assert [standing.version for standing in report.standings[:4]] == ["eyes/2"] * 3 + ["eyes/1"]
    assert report.standings[3].agreement.rates["missed"].low > 0.5
    assert report.alerts == []


def test_a_model_that_keeps_its_promises_raises_nothing(clinic, records):
    clinic.grade(SOUND, blind=True)
    report = report_of(records)
    found = report.standings[0].agreement
    assert found.queued == found.graded == found.blind > 100
    assert report.alerts == []
    assert len(tables.remarks(report)) == 2


def test_an_alert_is_delivered_and_acted_on_once_and_waits_for_a_webhook_that_is_down(clinic, records):
    clinic.see(3, 20, wide=True)
    report_of(records)
    calls = []
    for succeeds in False, True, True:
        deliver_alerts(records, TASK, lambda alert, succeeds=succeeds: calls.append(alert.kind) or succeeds)
    assert calls == ["new camera"] * 2
    with pytest.raises(ZeroDivisionError):
        act_on_alerts(records, [TASK], lambda: 1 / 0)
    assert [act_on_alerts(records, [TASK], lambda: None) for _ in range(2)] == [True, False]


def test_the_command_prints_tables_or_json_and_posts_each_alert_once(clinic, records, tmp_path, monkeypatch):
    clinic.see(3, 20, wide=True)
    clinic.grade(SOUND)
    monkeypatch.setenv("OCUFLOW_RECORDS", str(records.folder))
    with Webhook() as webhook:
        monkeypatch.setenv("OCUFLOW_WEBHOOK_URL", webhook.url)
        printed = ocuflow("monitor", TASK, cwd=tmp_path).out
        written = ocuflow("monitor", TASK, "--json", "--weeks", 2, cwd=tmp_path).out
    assert all(text in printed for text in ("400 answers", WIDE, "new camera", "Sensitivity", "promised at most 10%"))
    assert [week["answers"] for week in json.loads(written)["weeks"]] == [120, 120, 40, 40]
    [event] = webhook.events
    assert (event["event"], event["task"], event["kind"]) == ("alert", TASK, "new camera")
    assert "patient3" not in (printed + written + str(event)).casefold()
    assert "did you mean 'eyes'" in ocuflow("monitor", "eye", cwd=tmp_path, code=1).err


def test_the_command_makes_no_records_in_a_workspace_that_has_none(tmp_path):
    (tmp_path / "params.yaml").write_text(
        "datasets: {d: {format: table, path: d, modality: fundus}}\n"
        "tasks: {eyes: {dataset: d, kind: binary, findings: [amd]}}\n"
    )
    (tmp_path / "dvc.yaml").touch()
    assert "no answer has been recorded yet" in ocuflow("monitor", TASK, cwd=tmp_path).out
    assert not (tmp_path / "records").exists()


def test_the_page_shows_the_report_as_text_and_asks_for_nothing_else(program, tmp_path):
    service = tiny_service(tmp_path)
    with running(service) as server, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)
        page = browser.new_page(extra_http_headers={"X-Grader": "first"})
        trouble = []
        page.on("request", lambda request: request.url.startswith(server.url) or trouble.append(request.url))
        page.on("console", lambda message: trouble.append(message.text))
        page.goto(f"{server.url}/monitor")
        assert "no answer has been recorded yet" in page.inner_text("#headline")

        clinic = Clinic(service.records)
        for week in 0, 1, 3:
            clinic.see(week, 60)
        clinic.see(3, 20, wide=True, familiar=False, site=MARKUP)
        clinic.grade(SOUND)
        page.reload()
        assert f'a new camera, "{MARKUP} / {WIDE}"' in page.inner_text("#alerts")
        assert page.locator("svg").count() == 4
        assert page.locator("rect.volume").count() == page.locator("rect.point").count() / 2 == 3
        assert page.locator("#weeks tbody tr").count() == 5

        page.select_option("[name=source]", f"{MARKUP} / {WIDE}")
        page.click("text=Show")
        page.wait_for_url("**/monitor?source=*")
        assert page.locator("#weeks tbody tr").count() == 1
        assert page.title() != "run"
        assert not trouble

        # Measuring the layout adds a style, which the page's policy forbids.
        page = browser.new_page(extra_http_headers={"X-Grader": "first"}, bypass_csp=True)
        page.goto(f"{server.url}/monitor")
        check_layout(page)
        assert server.client.get("/monitor").status_code == 401

"""Queues, blindness and tables of grades, through the review app's requests and the commands."""

import json
import math
import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import timedelta

import pandas as pd
import pytest
from cluster import start_postgres
from fastapi.testclient import TestClient
from hypothesis import given
from hypothesis import strategies as st
from serving import SPEC, photo, submit, tiny_model
from sklearn.metrics import cohen_kappa_score
from sqlalchemy import select, update
from typer.testing import CliRunner

from ocuflow.cli import app
from ocuflow.core.errors import OcuflowError
from ocuflow.core.task_spec import TaskSpec
from ocuflow.data.settings import SplitRule
from ocuflow.data.split import split_of
from ocuflow.grading.agreement import agreement
from ocuflow.grading.cases import Holdout, catch_up, change_settings, queue_suspects
from ocuflow.grading.labels import present_labels
from ocuflow.grading.rules import UNGRADABLE, Reading
from ocuflow.grading.tasks import Settings, note_task
from ocuflow.pipeline.workspace import Workspace
from ocuflow.records.accounts import add_account
from ocuflow.records.grading_tables import Case, Claim, Grade
from ocuflow.records.photographs import describe_photograph, keep_photograph
from ocuflow.records.schema import now
from ocuflow.records.store import open_records
from ocuflow.server.app import create_app
from ocuflow.server.service import Service


@dataclass
class Clinic:
    service: Service
    client: TestClient
    photographs: int = 0

    def visit(self, patient, *decisions, time=None):
        for eye, decision in zip(("right", "left"), decisions, strict=False):
            self.photographs += 1
            content = photo(self.photographs, decision)
            submit(self.service, f"{patient}_{eye}.png", content, time, patient=patient, eye=eye)

    def hold_out(self, *patients):
        holdout = Holdout(lambda photograph: photograph.patient in patients, str(patients))
        catch_up(self.service.records, self.service.task, holdout)

    def ask(self, who, path, **body):
        response = self.client.post(f"/review/{path}", json=body, headers={"X-Grader": who})
        assert response.status_code == 200, response.text
        return response.json()

    def rows(self, who, queue, **options):
        return self.ask(who, "list", queue=queue, **options)["rows"]

    def open(self, who, queue, **options):
        return self.ask(who, "visit", queue=queue, **options)

    def history(self, who, patient):
        return self.open(who, "history", visit=self.rows(who, "history", search=patient)[0]["visit"])

    def send(self, who, queue, eye, **grade):
        """Send a grade, and return its key and the reasons for which it was refused."""
        sent = {"key": secrets.token_hex(16), "photograph": eye["photograph"], "picture": eye["picture"]}
        answer = self.ask(who, "grades", grader=who, grades=[sent | {"queue": queue} | grade])
        return sent["key"], answer["refused"]

    def grade(self, who, queue, *labels):
        """Give a label to each eye that is asked for in the next visit, and go back to the list."""
        visit = self.open(who, queue)
        for eye, label in zip([eye for eye in visit["eyes"] if eye["asked"]], labels, strict=True):
            assert self.send(who, queue, eye, labels=[label])[1] == []
        self.rows(who, queue, rows=0)
        return visit

    def labels(self, **options):
        with self.service.records.read() as session:
            table = present_labels(session, self.service.task, **options)
        return list(zip(table.state, table.labels, strict=True))

    def column(self, column):
        with self.service.records.read() as session:
            return session.scalars(select(column).order_by(column.table.c.photograph_id)).all()

    def settings(self, **settings):
        with self.service.records.write() as session:
            note_task(session, self.service.task, SPEC)
            change_settings(session, self.service.task, Settings(**{"twice": 0} | settings))


@pytest.fixture
def clinic(request, program, tmp_path, monkeypatch):
    monkeypatch.setenv("OCUFLOW_RECORDS", str(tmp_path / "records"))
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:
        if getattr(request, "param", "") == "postgresql":
            program("initdb")
            password = secrets.token_hex(8)
            address = start_postgres(stack, tmp_path, password)
            monkeypatch.setenv("OCUFLOW_RECORDS_URL", f"postgresql://ocuflow:{password}@{address}/records")
        service = Service(open_records(None), "eyes", tiny_model(tmp_path / "model"), sample_cleared=0.0)
        stack.callback(service.records.engine.dispose)
        clinic = Clinic(service, TestClient(create_app(service), "http://127.0.0.1"))
        clinic.settings()
        yield clinic


on_both_databases = pytest.mark.parametrize("clinic", ["sqlite", "postgresql"], indirect=True)


def grades(*arguments):
    return CliRunner().invoke(app, ["grades", *arguments], catch_exceptions=False).stdout


def test_the_worklist_has_whole_visits_by_urgency_and_records_their_chances(clinic):
    clinic.visit("1", "clear", "clear")
    clinic.visit("2", "review")
    clinic.visit("3", "clear", "refer")
    clinic.visit("3", "clear", time=now() + timedelta(days=300))
    clinic.service.sample_cleared = 0.999
    clinic.visit("4", "clear", "clear")
    rows = clinic.rows("A", "worklist")
    assert [(row["title"], len(row["eyes"])) for row in rows] == [("Patient 3", 2), ("Patient 2", 1), ("Patient 4", 2)]
    assert clinic.column(Case.probability) == [0, 0, 1, 1, 1, 0, 0.999999, 0.999999]
    assert [eye["proposed"] for eye in clinic.open("A", "worklist")["eyes"]] == [["normal"], ["glaucoma"]]


@pytest.mark.parametrize(
    ("spec", "healthy", "names"),
    [
        (TaskSpec("binary", ("dr",)), "none", ["Diabetic retinopathy: absent", "Diabetic retinopathy"]),
        (TaskSpec("multiclass", ("drusen", "normal"), "normal"), "normal", ["Normal", "Drusen"]),
        (TaskSpec("ordinal", ("0", "1", "2")), "0", ["0", "1", "2"]),
    ],
)
def test_every_kind_of_task_is_confirmed_and_exported(clinic, tmp_path, spec, healthy, names):
    clinic.service.model = tiny_model(tmp_path / "other", spec=spec)
    clinic.visit("1", "refer", "clear")
    disease = spec.findings[spec.abnormal[0]]
    visit = clinic.grade("A", "worklist", disease, healthy)
    assert [eye["proposed"] for eye in visit["eyes"]] == [[disease], [healthy]]
    assert [choice["name"] for choice in visit["choices"]] == names
    assert [state for state, _ in clinic.labels()] == ["graded", "graded"]
    grades("export", "eyes", "--out", "g.csv")
    assert pd.read_csv("g.csv", dtype=str).labels.tolist() == [disease, healthy]
    assert "Recorded already: 2 rows" in grades("import", "eyes", "g.csv")


def test_an_eye_that_comes_later_joins_its_fellow(clinic):
    submit(clinic.service, "a.png", photo(1, "clear"), patient="1", eye="left")
    assert clinic.rows("A", "worklist") == []
    submit(clinic.service, "b.png", photo(2, "refer"), patient="01", eye="right")
    assert [eye["side"] for eye in clinic.open("A", "worklist")["eyes"]] == ["Right eye", "Left eye"]


def test_a_backlog_is_queued_over_several_requests(clinic, monkeypatch):
    monkeypatch.setattr("ocuflow.grading.cases.BATCH", 1)
    monkeypatch.setattr("ocuflow.server.review.CATCH_UP_SECONDS", 0)
    clinic.visit("1", "clear", "refer")
    assert [clinic.ask("A", "list", queue="worklist") for _ in range(2)] == [{"behind": True}] * 2
    assert len(clinic.rows("A", "worklist")[0]["eyes"]) == 2


@pytest.mark.parametrize("is_test", [True, False])
def test_what_a_blind_grader_is_sent_does_not_depend_on_any_answer(clinic, is_test):
    clinic.settings(blind=0 if is_test else 1)
    clinic.visit("1", "refer", "review")
    clinic.visit("2", "clear", "clear")
    clinic.hold_out(*"12" * is_test)

    def sent(who, queue):
        """Return what is sent of each visit, without its own names."""
        rows = clinic.rows(who, queue)
        assert len(rows) == 2
        found = set()
        for row in rows:
            visits = [clinic.open(who, route, visit=row["visit"]) for route in (queue, "history")]
            for eye in [eye for visit in visits for eye in visit["eyes"]]:
                path = f"/review/photographs/{eye.pop('photograph')}/heatmaps"
                assert clinic.client.get(path, headers={"X-Grader": who}).status_code == 403
                del eye["picture"]
            assert clinic.open(who, "worklist", visit=row["visit"]) is None
            found.add(json.dumps([row, visits]).replace(row["visit"], "").replace(row["visit"][:6], ""))
        return found

    assert len(sent("A", "blind")) == 1
    clinic.grade("A", "blind", "normal", "normal")  # which contradicts the model in only one of the visits
    clinic.grade("A", "blind", "normal", "normal")
    assert len(sent("B", "second")) == 1
    clinic.grade("B", "second", "cataract", "glaucoma")
    clinic.grade("B", "second", "glaucoma", "cataract")
    if is_test:
        assert len(sent("C", "adjudication")) == 1
    assert not any(clinic.column(Grade.saw_answer) + clinic.column(Grade.saw_grades))


@on_both_databases
def test_a_patient_who_turns_out_to_be_a_test_patient_is_graded_again_by_people_who_saw_nothing(clinic):
    clinic.visit("1", "refer", time=now() - timedelta(days=300))
    earlier = clinic.grade("A", "worklist", "glaucoma")
    clinic.history("B", "1")
    assert clinic.labels() == [("graded", "glaucoma")]
    assert clinic.labels(as_test=True) == []

    clinic.visit("1", "clear")
    clinic.hold_out("1")
    assert clinic.labels() == []
    assert [len(clinic.rows(who, "blind")) for who in ("A", " a", "B", "C")] == [0, 0, 0, 2]
    path = f"/review/photographs/{earlier['eyes'][0]['photograph']}/heatmaps"
    assert clinic.client.get(path, headers={"X-Grader": "A"}).status_code == 403

    later = clinic.history("A", "1")["eyes"][0]
    assert not later["asked"]
    clinic.send("A", "blind", later, labels=["cataract"])
    assert clinic.labels() == []
    for who, queue in ("C", "blind"), ("C", "blind"), ("D", "second"), ("D", "second"):
        eye = clinic.grade(who, queue, "normal")["eyes"][0]
    assert clinic.labels() == [("agreed", "normal")] * 2

    settled = clinic.history("D", "1")["eyes"][0]
    assert "answer" not in settled
    assert "does not count" in settled["history"][0][2]
    clinic.send("D", "history", eye, labels=["glaucoma"])
    assert clinic.labels() == [("agreed", "normal")] * 2


@pytest.mark.parametrize("needs_token", [False, True])
def test_a_grader_who_sends_a_photograph_has_seen_its_patients_answer(clinic, needs_token):
    clinic.visit("1", "refer", "clear")
    clinic.hold_out("1")
    records = clinic.service.records
    clinic.service.needs_token = needs_token
    grader = {"Authorization": f"Bearer {add_account(records, 'A')}", "X-Grader": "a"}
    device = {"Authorization": f"Bearer {add_account(records, 'B', may_grade=False)}"}
    for headers in grader, device:
        clinic.client.post("/predict", content=photo(1, "refer"), headers=headers).raise_for_status()
    clinic.service.needs_token = False
    assert [len(clinic.rows(who, "blind")) for who in "AB"] == [0, 1]


def test_the_monitoring_page_does_not_give_away_an_answer_that_waits_for_a_blind_grade(clinic):
    def page():
        return clinic.client.get("/monitor", headers={"X-Grader": "A"}).text

    for _ in range(2):  # both answers on a picture tell
        submit(clinic.service, "1.png", photo(1, "refer"), patient="1")
    clinic.hold_out("1")
    assert "eyes: 0 answers, and no alert. Left out until graded blind: 2 answers." in page()
    assert "100%" not in page()
    clinic.grade("A", "blind", "normal")
    assert "100%" not in page()
    clinic.grade("B", "second", "normal")
    assert "100% refer" in page()


def test_a_workspace_says_who_its_test_patients_are(clinic, tmp_path):
    (tmp_path / "params.yaml").write_text(
        "datasets: {own: {format: table, path: data/own, modality: fundus}}\n"
        "tasks: {eyes: {dataset: own, kind: multilabel, findings: [normal, glaucoma, cataract], against: normal}}\n"
        "runs: {}\nrecipes: {}\n"
    )
    clinic.service.workspace = Workspace(tmp_path)
    patients = {split_of(str(number), SplitRule()): str(number) for number in range(30)}
    clinic.visit(patients["train"], "refer")
    clinic.visit(patients["test"], "refer")
    assert [row["title"] for row in clinic.rows("A", "worklist")] == [f"Patient {patients['train']}"]
    assert len(clinic.rows("A", "blind")) == 1


def test_graders_at_once_get_different_visits_until_a_claim_runs_out(clinic):
    for patient in "123":
        clinic.visit(patient, "refer")
    with ThreadPoolExecutor(4) as pool:
        visits = list(pool.map(lambda who: clinic.open(who, "worklist"), "ABCD"))
    assert sorted(visit["title"] if visit else "" for visit in visits) == ["", "Patient 1", "Patient 2", "Patient 3"]
    assert all(row["holder"] for row in clinic.rows("E", "worklist"))
    with clinic.service.records.write() as session:
        session.execute(update(Claim).values(expires_at=now()))
    assert clinic.open("E", "worklist")


def test_nobody_is_their_own_second_grader_or_adjudicator(clinic):
    clinic.visit("1", "refer")
    eye = clinic.grade("Grader A", "worklist", "cataract")["eyes"][0]
    assert clinic.open("grader  a", "second") is None
    clinic.send("grader a", "second", eye, labels=["cataract"])
    assert clinic.labels() == [("awaiting second", "cataract")]
    clinic.history("C", "1")
    assert clinic.open("C", "second") is None

    clinic.grade("B", "second", "normal")
    assert clinic.open("B", "adjudication") is None
    key, _ = clinic.send("B", "adjudication", eye, labels=["normal"])
    assert clinic.send("C", "adjudication", eye, withdraws=key)[1] == ["there is no such grade of yours to undo"]
    assert clinic.labels() == [("disputed", None)]
    clinic.grade("C", "adjudication", "glaucoma")
    assert clinic.labels() == [("adjudicated", "glaucoma")]


def test_a_wrong_grade_is_refused_with_its_reason(clinic):
    clinic.visit("1", "refer")
    eye = clinic.open("A", "worklist")["eyes"][0]
    assert "did you mean 'glaucoma'" in clinic.send("A", "worklist", eye, labels=["glaucom"])[1][0]
    assert "no longer" in clinic.send("A", "worklist", eye | {"picture": "0" * 16}, labels=["normal"])[1][0]
    response = clinic.client.post("/review/grades", json={"grader": "A", "grades": []}, headers={"X-Grader": "B"})
    assert response.status_code == 409
    assert clinic.labels() == []


def test_a_suspect_label_is_confirmed_by_one_grader_and_changed_by_two(clinic):
    records = clinic.service.records
    with records.write() as session:
        contents = [photo(seed) for seed in range(3)]
        ids = [keep_photograph(records, session, describe_photograph(file, "fundus"), file).id for file in contents]
        suspects = pd.DataFrame({"photograph_id": ids, "labels": ["normal", "cataract", "normal"], "score": [1, 2, 3]})
        queue_suspects(session, "eyes", SPEC, suspects)
        queue_suspects(session, "eyes", SPEC, suspects[:2])
    assert clinic.grade("A", "suspects", "cataract")["eyes"][0]["proposed"] == ["cataract"]
    clinic.grade("A", "suspects", "glaucoma")
    assert clinic.open("A", "suspects") is None
    assert clinic.labels() == [("awaiting second", "glaucoma"), ("graded", "cataract")]
    assert grades("settings", "eyes", "--no-second-grader") == "--no-second-grader --twice 0 --blind 0\n"
    assert clinic.labels() == [("graded", "glaucoma"), ("graded", "cataract")]


@on_both_databases
def test_a_filled_in_table_is_imported_once(clinic, tmp_path):
    clinic.visit("=1", "refer", "clear")
    clinic.visit("2", "clear", "clear")
    clinic.hold_out("2")
    grades("export", "eyes", "--waiting", "--grader", "@A", "--out", "sheet.csv")
    sheet = pd.read_csv("sheet.csv", dtype=str).sort_values("image")
    assert sheet.patient.tolist() == ["'=1", "'=1", "2", "2"]
    sheet.assign(labels=["Cataract,\nglaucoma\ncataract", "Ungradable", "NORMAL", "?"]).to_excel(
        "filled.xlsx", startrow=2, index=False
    )

    with pytest.raises(OcuflowError, match="row 4: say whether the grader saw the model's answer"):
        grades("import", "eyes", "filled.xlsx")
    assert grades("import", "eyes", "filled.xlsx", "--blind") == "Imported 3 grades.\nWithout a label: 1 row.\n"
    assert [labels for _, labels in clinic.labels()] == ["", "glaucoma;cataract", "normal"]
    assert set(clinic.column(Grade.grader)) == {"@A"}

    clinic.send("@A", "history", clinic.history("@A", "=1")["eyes"][0], labels=["glaucoma"])
    assert "changed or undone them: 1 row" in grades("import", "eyes", "filled.xlsx", "--blind")
    grades("export", "eyes", "--out", "all.csv")
    assert grades("import", "eyes", "all.csv") == "Imported 0 grades.\nRecorded already: 3 rows.\n"
    with pytest.raises(OcuflowError, match="this file exists"):
        grades("export", "eyes", "--out", "sheet.csv")
    assert len(clinic.column(Grade.id)) == 4
    assert [row["title"][:5] for row in clinic.rows("B", "history")] == ["Patie", "Visit"]


def test_an_import_cannot_claim_more_blindness_than_there_was(clinic, tmp_path):
    clinic.visit("1", "refer", "refer")
    clinic.rows("A", "worklist")
    clinic.hold_out("1")
    rows = "1_left;A;normal;no\n1_left;B;normal;no\n1_right;B;normal;yes\n1_left;C;cataract;\n"
    (tmp_path / "g.csv").write_text(f"File;Reader;Label;Saw answer\n{rows}")
    assert "without counting: 3 rows" in grades("import", "eyes", "g.csv", "--blind")
    assert clinic.labels() == [("awaiting second", "cataract")]


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ("9_left.png,normal,", "no photograph '9_left.png'"),
        ("1_left.png,glaucom,", "did you mean 'glaucoma'"),
        ("1_left.png,glaucoma?,", "no label 'glaucoma\\?'"),
        ("1_left.png,normal;cataract,", "cannot all hold"),
        ("1_left.png,normal,2", "another folder, digest, patient or eye"),
        ("1_right.png,cataract,", "another label in g.csv, row 2"),
        ("2_right.png,normal,", "2 photographs are called"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_imported(clinic, tmp_path, row, problem):
    clinic.visit("1", "refer", "refer")
    clinic.visit("2", "refer")
    clinic.visit("2", "refer")
    (tmp_path / "g.csv").write_text(f"image,labels,patient\n1_right.png,normal,001\n{row}\n")
    with pytest.raises(OcuflowError, match=f"g.csv, row 3: .*{problem}"):
        grades("import", "eyes", "g.csv", "--grader", "A", "--saw-answer")
    assert clinic.labels() == []


def test_a_grade_keeps_its_sign_and_an_adjudication_may_stand_first(clinic, tmp_path):
    clinic.service.model = tiny_model(tmp_path / "other", spec=TaskSpec("ordinal", ("0", "1", "2")))
    clinic.visit("1", "refer")
    table = tmp_path / "g.csv"
    for row, problem in ("-1,A", "no label '-1'"), ("1," + "A" * 101, "expected a name"):
        table.write_text(f"image,labels,grader\n1_right,{row}\n")
        with pytest.raises(OcuflowError, match=f"row 2: .*{problem}"):
            grades("import", "eyes", "g.csv", "--blind")
    table.write_text("image,labels,grader,role\n1_right,2,A,Adjudication\n1_right,1.0,B,\n1_right,0,C,\n")
    grades("import", "eyes", "g.csv", "--blind")
    assert clinic.labels() == [("adjudicated", "2")]


def test_in_the_app_graders_move_only_their_own_grades(clinic):
    clinic.visit("1", "refer")

    def upload(who, table):
        form = {"files": {"table": ("../g.csv", table)}, "data": {"saw_answer": "false"}}
        return clinic.client.post("/review/tables", headers={"X-Grader": who}, **form).text

    assert "only your own grades" in upload("A", "image,labels,grader\n1_right.png,normal,B\n")
    assert "Imported 1 grade." in upload("A", "image,labels\n1_right.png,normal\n")
    assert "Imported 1 grade." in upload("B", "image,labels\n1_right.png,cataract\n")
    own = clinic.client.get("/review/grades.csv", headers={"X-Grader": "a"}).text
    assert ",A,normal," in own
    assert "cataract" not in own
    assert "disputed" not in own
    assert "A and B" in grades("agreement", "eyes")


@pytest.mark.filterwarnings("ignore")  # scikit-learn's, where kappa has no value
@given(st.lists(st.tuples(st.integers(-1, 3), st.integers(-1, 3)), min_size=1), st.booleans())
def test_kappa_is_scikit_learns(pairs, is_ordinal):
    spec = TaskSpec("ordinal" if is_ordinal else "multiclass", ("0", "1", "2", "3"))
    readings = [tuple(UNGRADABLE if grade < 0 else Reading(str(grade)) for grade in pair) for pair in pairs]
    ungradable, *others = agreement(spec, readings, dict(zip(spec.findings, spec.findings, strict=True)))
    assert ungradable.both == pairs.count((-1, -1))
    gradable = [pair for pair in pairs if min(pair) >= 0]
    if not gradable:
        assert not others
        return
    first, second = zip(*gradable, strict=True)
    expected = cohen_kappa_score(first, second, labels=range(4), weights="quadratic" if is_ordinal else None)
    assert (others[0].photographs, others[0].agreed) == (len(gradable), sum(one == other for one, other in gradable))
    assert math.isnan(expected) if math.isnan(others[0].kappa) else others[0].kappa == pytest.approx(expected)

"""Making cases of the model's answers and of suspect labels, and marking those of test patients."""

import math
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime, timedelta

import pandas as pd
from sqlalchemy import Row, select, update
from sqlalchemy.orm import Session

from ocuflow.core.task_spec import TaskSpec
from ocuflow.data.manifest import join
from ocuflow.grading import rules
from ocuflow.grading.labels import read_grades
from ocuflow.grading.readings import within_task
from ocuflow.grading.routing import BATCH, cases_of, draw, route, route_visits
from ocuflow.grading.tasks import Settings, Task, note_task, read_task
from ocuflow.inference.decisions import CLEAR, REFER
from ocuflow.records.grading_tables import Case, Grade, GradingTask
from ocuflow.records.schema import Answer, Photograph, Version, now
from ocuflow.records.store import Records

VISIT_LENGTH = timedelta(hours=12)
WRITERS_TURN = 0.1  # seconds between batches, which is how often a prediction that waits for SQLite tries again
IDENTITY = (Photograph.digest, Photograph.pixels, Photograph.patient, Photograph.site)


@dataclass(frozen=True)
class Holdout:
    """Who the test patients are."""

    includes: Callable[[Row], bool]  # given a row with the columns of IDENTITY
    stamp: str  # changes whenever that may answer otherwise


def catch_up(records: Records, task: str, holdout: Holdout | None = None, seconds: float = math.inf) -> bool:
    """Make cases of new answers, and mark those of test patients if `holdout` says who they are.

    Return whether no answer is left after about `seconds`. The marks are complete either way.
    """
    deadline = time.monotonic() + seconds
    with records.read() as session:
        row = session.get(GradingTask, task)
        is_behind = bool(_new_answers(session, task, limit=1))
    while is_behind:
        with records.write() as session:
            is_behind = _enrol(session, task, holdout) == BATCH
        if not is_behind or time.monotonic() >= deadline:
            break
        time.sleep(WRITERS_TURN)
    if holdout and (row is None or row.test_stamp != holdout.stamp):
        _mark_test_patients(records, task, holdout)
    return not is_behind


def queue_suspects(session: Session, task: str, spec: TaskSpec, suspects: pd.DataFrame) -> None:
    """Put training labels before graders, in place of the task's earlier suspects that nobody has graded.

    `suspects` has `photograph_id`, `labels` and `score`.
    """
    row = session.get(GradingTask, task)
    row = row if row and row.last_answer else note_task(session, task, spec)  # the model in use sets the question
    row.test_stamp = ""
    found = Task.of(row)
    earlier = session.scalars(select(Case).filter_by(task=task).where(Case.suspect_score.is_not(None))).all()
    for old in earlier:
        if old.state == rules.UNGRADED:
            old.suspect_labels = None
            old.suspect_score = None
    visits = [old.visit for old in earlier]
    for photograph, labels, score in suspects[["photograph_id", "labels", "score"]].itertuples(index=False):
        case = session.get(Case, (task, int(photograph))) or _new_case(task, int(photograph), now())
        if case.state == rules.UNGRADED:
            case.suspect_labels = within_task(found.spec, labels)
            case.suspect_score = float(score)
            session.add(case)
            visits.append(case.visit)
    route_visits(session, found, visits)


def change_settings(session: Session, task: str, settings: Settings) -> None:
    """Store a task's settings. The shares apply to visits from now on, and `second_grader` to all."""
    session.get_one(GradingTask, task).settings = asdict(settings)
    graded = select(Case.visit).filter_by(task=task).where(Case.state != rules.UNGRADED)
    route_visits(session, read_task(session, task), session.scalars(graded).all())


def _new_answers(session: Session, task: str, limit: int) -> Sequence[Row]:
    """Return the oldest answers that have not been made cases. Writers take turns, so no lower id comes later."""
    last = session.scalar(select(GradingTask.last_answer).filter_by(task=task)) or 0
    answer = Answer.id, Answer.photograph_id, Answer.version, Answer.time, Answer.decision, Answer.predicted
    sample = Answer.risk, Answer.sampled, Answer.sample_probability
    query = select(*answer, *sample, *IDENTITY, Photograph.patient_key, Photograph.scope, Photograph.file)
    # Concatenating keeps SQLite from the index on the task, with which it would read and sort all its answers.
    query = query.join(Photograph).where(Answer.id > last, Answer.task + "" == task)
    return session.execute(query.order_by(Answer.id).limit(limit)).all()


def _enrol(session: Session, name: str, holdout: Holdout | None) -> int:
    """Make cases of one batch of answers, and return how many answers that was."""
    batch = _new_answers(session, name, BATCH)
    if not batch:
        return 0
    row = note_task(session, name, session.get_one(Version, batch[-1].version).spec)
    row.last_answer = batch[-1].id
    if holdout is None:
        row.test_stamp = ""
    task = Task.of(row)
    answers = [answer for answer in batch if answer.file]
    visits = _visits_by_patient(session, name, [answer.patient_key for answer in answers])
    photographs = [answer.photograph_id for answer in answers]
    known = session.scalars(select(Case).filter_by(task=name).where(Case.photograph_id.in_(photographs)))
    cases = {case.photograph_id: case for case in known}

    for answer in answers:
        case = cases.get(answer.photograph_id) or _new_case(name, answer.photograph_id, answer.time)
        cases[case.photograph_id] = case
        if case.answer_id is None:
            _join_visit(case, answer, visits[answer.patient_key, answer.scope], task.settings)
        if case.answer_id is None or case.state == rules.UNGRADED:  # a grade stays beside the answer that it was on
            _take_answer(case, answer, task.spec)
        case.is_test = case.is_test or bool(holdout and holdout.includes(answer))
    _route_and_add(session, task, list(cases.values()))
    return len(batch)


def _route_and_add(session: Session, task: Task, cases: list[Case]) -> None:
    """Route new cases before they are added, since to insert and then update each takes several times as long."""
    by_visit = defaultdict(list, cases_of(session, task.name, {case.visit for case in cases}))
    new = [case for case in cases if case not in session]
    for case in new:
        by_visit[case.visit].append(case)
    old = [case.photograph_id for visit in by_visit.values() for case in visit if case in session]
    grades = read_grades(session, task.name, Grade.photograph_id.in_(old))
    for visit in by_visit.values():
        route(visit, grades, task.settings)
    session.add_all(new)


def _new_case(task: str, photograph: int, arrived_at: datetime) -> Case:
    """Return a case that is a visit of its own."""
    flags = dict.fromkeys(["is_test", "sampled", "drawn_blind", "drawn_twice"], False)
    return Case(
        task=task,
        photograph_id=photograph,
        visit=secrets.token_hex(12),
        arrived_at=arrived_at,
        sample_probability=0.0,
        state=rules.UNGRADED,
        **flags,
    )


def _visits_by_patient(session: Session, task: str, keys: list[str]) -> dict[tuple[str, str], list[Case]]:
    """Return the cases that these patients have already, by their key and scope."""
    photographs = select(Photograph.id).where(Photograph.patient_key.in_(set(keys) - {""}))
    query = select(Case, Photograph.patient_key, Photograph.scope).join(Photograph)
    visits = defaultdict(list)
    for case, key, scope in session.execute(query.where(Case.photograph_id.in_(photographs), Case.task == task)):
        if case.answer_id is not None:
            visits[key, scope].append(case)
    return visits


def _join_visit(case: Case, answer: Row, of_patient: list[Case], settings: Settings) -> None:
    """Put a case in the visit that its patient made at about that time. If it begins one, make the visit's draws."""
    case.arrived_at = answer.time
    fellow = next((other for other in of_patient if abs(other.arrived_at - answer.time) <= VISIT_LENGTH), None)
    case.visit = fellow.visit if fellow else case.visit
    case.drawn_blind = fellow.drawn_blind if fellow else draw(case.visit, "blind") < settings.blind
    case.drawn_twice = fellow.drawn_twice if fellow else draw(case.visit, "twice") < settings.twice
    if answer.patient_key:
        of_patient.append(case)


def _take_answer(case: Case, answer: Row, spec: TaskSpec) -> None:
    case.answer_id = answer.id
    case.decision = answer.decision
    case.model_labels = within_task(spec, join(answer.predicted)) if answer.decision in (REFER, CLEAR) else None
    case.risk = answer.risk
    # A picture draws the same lot each time that it is sent, so its best chance is its only one.
    case.sampled = case.sampled or answer.sampled
    case.sample_probability = max(case.sample_probability, answer.sample_probability)


def _mark_test_patients(records: Records, task: str, holdout: Holdout) -> None:
    """Mark those who have become test patients. No mark is taken back, since blind grades serve every split."""
    with records.read() as session:
        query = select(Case.visit, *IDENTITY).join(Photograph).where(Case.task == task, ~Case.is_test)
        visits = sorted({case.visit for case in session.execute(query) if holdout.includes(case)})
    for start in range(0, len(visits), BATCH):
        batch = visits[start : start + BATCH]
        with records.write() as session:
            session.execute(update(Case).where(Case.visit.in_(batch)).values(is_test=True))
            route_visits(session, read_task(session, task), batch)
    with records.write() as session:
        session.execute(update(GradingTask).filter_by(task=task).values(test_stamp=holdout.stamp))

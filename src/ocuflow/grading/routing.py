"""Which queue each photograph of a visit waits in, and where in it.

A visit is selected, hidden from its graders or given a second grader as a whole. To ask for only one of its eyes would
tell a blind grader what the model made of the other.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from ocuflow.core.storage import fingerprint
from ocuflow.grading import rules
from ocuflow.grading.labels import read_grades
from ocuflow.grading.tasks import Settings, Task
from ocuflow.inference.decisions import REFER, REVIEW
from ocuflow.records.grading_tables import Case, Grade

WORKLIST = "worklist"
BLIND = "blind"
SECOND = "second"
ADJUDICATION = "adjudication"
SUSPECTS = "suspects"
QUEUES = (WORKLIST, BLIND, SECOND, ADJUDICATION, SUSPECTS)

BATCH = 1000  # values in one query


def route_visits(session: Session, task: Task, visits: Collection[str]) -> None:
    """Bring these visits' cases up to date with their answers and grades."""
    names = sorted(set(visits))
    for start in range(0, len(names), BATCH):
        by_visit = cases_of(session, task.name, names[start : start + BATCH])
        photographs = [case.photograph_id for cases in by_visit.values() for case in cases]
        grades = read_grades(session, task.name, Grade.photograph_id.in_(photographs))
        for cases in by_visit.values():
            route(cases, grades, task.settings)
        session.flush()


def cases_of(session: Session, task: str, visits: Collection[str]) -> dict[str, list[Case]]:
    """Return the cases of each of these visits that exists."""
    by_visit = defaultdict(list)
    # A visit has one task. With that in the query too, SQLite may go through all the task's cases.
    for case in session.scalars(select(Case).where(Case.visit.in_(visits)).order_by(Case.photograph_id)):
        if case.task == task:
            by_visit[case.visit].append(case)
    return dict(by_visit)


def route(cases: Sequence[Case], grades: Mapping[int, Sequence[rules.Grade]], settings: Settings) -> None:
    """Set all that follows from one visit's answers, draws and grades."""
    is_test = any(case.is_test for case in cases)
    is_blind = is_test or any(case.drawn_blind for case in cases)
    is_selected = is_blind or any(case.sampled for case in cases)
    # Blind visits are taken whatever the model said, so that being asked tells a grader nothing.
    probability = 1.0 if is_blind else 1 - math.prod(1 - case.sample_probability for case in cases)
    is_contested = any(
        rules.contradicts(grades[case.photograph_id], [case.model_labels, case.suspect_labels]) for case in cases
    )
    # For the same reason they all get a second grader. If only the contested did, the first could tell from the wait.
    needs_second = settings.second_grader and (is_blind or is_contested or any(case.drawn_twice for case in cases))

    for case in cases:
        has_answer = case.answer_id is not None
        case.is_test = is_test
        case.selected = has_answer and is_selected
        case.probability = round(probability, 12) if has_answer else None
        case.needs_second = needs_second
        case.state = rules.resolve(grades[case.photograph_id], needs_second, is_test).state
        case.queue = _queue(case, is_blind)
        case.rank = _rank(case, cases)


def draw(visit: str, purpose: str) -> float:
    """Return a number from 0 to 1 that has nothing to do with what the visit's photographs show."""
    return int(fingerprint(visit, purpose)[:12], 16) / 16**12


def _queue(case: Case, is_blind: bool) -> str:
    if case.state != rules.UNGRADED:
        return {rules.AWAITING_SECOND: SECOND, rules.DISPUTED: ADJUDICATION}.get(case.state, "")
    if case.selected:
        return BLIND if is_blind else WORKLIST
    return SUSPECTS if case.suspect_score is not None and not case.is_test else ""


def _rank(case: Case, visit: Sequence[Case]) -> float:
    if case.queue == SUSPECTS:
        return -(case.suspect_score or 0)
    if case.queue != WORKLIST:
        return min(other.arrived_at for other in visit).toordinal() + draw(case.visit, "order")
    for place, decision in enumerate((REFER, REVIEW)):
        risks = [other.risk or 0 for other in visit if other.decision == decision]
        if risks:
            return 2 * place - max(risks)
    return 3 + draw(case.visit, "order")  # so that a sample which is left unfinished is still random

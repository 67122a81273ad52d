"""All that the review app tells a browser about visits. What is not blind is recorded here as seen."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from sqlalchemy import select
from sqlalchemy.orm import Session

from ocuflow.core.spellings import counted
from ocuflow.core.storage import fingerprint
from ocuflow.grading import queues, rules
from ocuflow.grading.exposures import ANSWER, GRADES, has_seen, note_exposure
from ocuflow.grading.labels import read_grades
from ocuflow.grading.readings import choice_names, chosen_in, diseases
from ocuflow.grading.routing import ADJUDICATION, BLIND, SECOND, SUSPECTS, WORKLIST, cases_of
from ocuflow.grading.tasks import Task
from ocuflow.inference.decisions import RETAKE
from ocuflow.records.grading_tables import Case, Grade
from ocuflow.records.schema import Answer, Photograph
from ocuflow.reporting.pages import percent
from ocuflow.reporting.worklist import EYE_ORDER

HISTORY = "history"  # of any visit, in place of a queue
LIKELIEST = 3  # findings that are shown with an answer

Json: TypeAlias = dict[str, Any]


@dataclass
class View:
    """What one grader may see from one queue."""

    session: Session
    task: Task
    grader: str
    queue: str

    @cached_property
    def names(self) -> dict[str, str]:
        return choice_names(self.task.spec, self.task.name)

    def rows(self, count: int, search: str = "") -> list[Json]:
        """Return a list's first rows, one for each visit."""
        task = self.task.name
        if self.queue != HISTORY:
            query = queues.waiting(task, self.queue, self.grader)
        else:
            query = queues.of_patient(task, search) if search else queues.lately_graded(task)
        visits = queues.first_visits(self.session, query, count)
        by_visit = cases_of(self.session, task, visits)
        photographs = self._photographs([case for cases in by_visit.values() for case in cases])
        holders = queues.holders(self.session, task, self.grader)
        return [self._row(by_visit[visit], photographs) | {"holder": holders.get(visit)} for visit in visits]

    def visit(self, visit: str) -> Json | None:
        """Return a visit with its photographs, or None if there is no such visit."""
        cases = cases_of(self.session, self.task.name, [visit]).get(visit)
        if not cases:
            return None
        photographs = self._photographs(cases)
        grades = read_grades(self.session, self.task.name, Grade.photograph_id.in_(photographs))
        asked = self._asked(cases)
        is_blind = self._is_blind(cases)
        eyes = []
        for case in _facing(cases, photographs):
            photograph = photographs[case.photograph_id]
            eye = {"photograph": photograph.id, "picture": picture_token(photograph), "side": _side(photograph)}
            eye |= {"asked": photograph.id in asked, "proposed": []}
            if not is_blind and not case.is_test:
                eye |= self._answer(case)
            if not is_blind and self.queue in (ADJUDICATION, HISTORY):
                eye |= self._history(case, grades[photograph.id])
            for own in rules.standing(grades[photograph.id]):
                if own.grader == self.grader and self.queue == HISTORY:
                    eye["proposed"] = self._chosen(own.reading)
                elif own.grader == self.grader and photograph.id not in asked:
                    eye["given"] = self._chosen(own.reading)
            eyes.append(eye)
        return self._heading(cases, photographs, is_blind) | {"blind": is_blind, "eyes": eyes}

    def _is_blind(self, cases: Sequence[Case]) -> bool:
        """Return whether nothing may be said of a visit. A test patient's grades are shown once they have settled."""
        if self.queue == HISTORY:
            is_withheld = any(case.is_test or case.drawn_blind for case in cases)
            return is_withheld and any(case.state not in rules.SETTLED for case in cases)
        return self.queue in (BLIND, SECOND) or any(case.is_test for case in cases)

    def _asked(self, cases: Sequence[Case]) -> set[int]:
        """Return the photographs of a visit that the grader may grade."""
        if self.queue != HISTORY:
            query = queues.waiting(self.task.name, self.queue, self.grader).order_by(None)
            query = query.where(Case.photograph_id.in_([case.photograph_id for case in cases]))
            return {case.photograph_id for case in self.session.scalars(query)}
        asked = set()
        for case in cases:
            stays_blind = self._is_blind(cases) and not any(has_seen(self.session, self.grader, case.photograph_id))
            if stays_blind or not case.is_test:
                asked.add(case.photograph_id)
        return asked

    def _heading(self, cases: Sequence[Case], photographs: dict[int, Photograph], is_blind: bool) -> Json:
        """Return a visit's name and day. A blind one has no patient or file by which to look its answer up."""
        visit = cases[0].visit
        photograph = photographs[cases[0].photograph_id]
        title = f"Patient {photograph.patient}" if photograph.patient else photograph.name
        title = f"Visit {visit[:6]}" if is_blind or not title else title
        arrived = min(case.arrived_at for case in cases).astimezone()
        return {"visit": visit, "title": title, "day": f"{arrived.day} {arrived:%B %Y}"}

    def _row(self, cases: Sequence[Case], photographs: dict[int, Photograph]) -> Json:
        is_blind = self._is_blind(cases)
        row = self._heading(cases, photographs, is_blind)
        if is_blind or self.queue == ADJUDICATION:
            return row | {"eyes": [{"text": counted(len(cases), "photograph") + (", blind" if is_blind else "")}]}
        eyes = []
        for case in _facing(cases, photographs):
            eye = {"side": _side(photographs[case.photograph_id])}
            if self.queue == WORKLIST:
                eye |= {"decision": case.decision, "text": self._findings(case.model_labels)}
            elif self.queue == SUSPECTS:
                eye["text"] = _doubt(case, self._text(rules.Reading(case.suspect_labels or "")))
            else:
                eye["text"] = case.state.capitalize()
            eyes.append(eye)
        if self.queue != HISTORY:
            note_exposure(self.session, self.grader, [case.photograph_id for case in cases], ANSWER)
        return row | {"eyes": eyes}

    def _answer(self, case: Case) -> Json:
        """Return what the model or the dataset says of a photograph, and the grade that would confirm it."""
        note_exposure(self.session, self.grader, [case.photograph_id], ANSWER)
        shown: Json = {"heatmaps": []}
        answer = self.session.get(Answer, case.answer_id) if case.answer_id else None
        if answer:
            found = answer.probabilities
            ranked = sorted((name for name in diseases(self.task.spec) if name in found), key=lambda name: -found[name])
            shown["heatmaps"] = sorted(ranked, key=lambda finding: finding not in answer.positive)
            likeliest = [] if answer.decision == RETAKE else shown["heatmaps"][: max(LIKELIEST, len(answer.positive))]
            shown["answer"] = {
                "decision": answer.decision,
                "model": answer.version,
                "reason": answer.reason,
                "findings": [
                    {"name": self.names[name], "probability": percent(found[name]), "named": name in answer.positive}
                    for name in likeliest
                ],
            }
        labels = case.model_labels
        if case.suspect_labels is not None and (self.queue == SUSPECTS or not answer):
            labels = case.suspect_labels
            shown["note"] = _doubt(case, self._text(rules.Reading(labels)))
            shown["heatmaps"] = shown["heatmaps"] or diseases(self.task.spec)
        if self.queue == ADJUDICATION:  # an adjudicator is not led to either side
            return shown
        if labels is not None:
            shown["proposed"] = self._chosen(rules.Reading(labels))
        elif case.decision == RETAKE:
            shown["proposed"] = None
        return shown

    def _history(self, case: Case, grades: Sequence[rules.Grade]) -> Json:
        """Return every grade of a photograph, with the state in which it left the label."""
        if any(grade.grader != self.grader for grade in grades):
            note_exposure(self.session, self.grader, [case.photograph_id], GRADES)
        steps = []
        for grade, label in rules.history(grades, case.needs_second, case.is_test):
            said = "Undid a grade" if grade.kind == rules.WITHDRAWAL else self._text(grade.reading)
            how = ["adjudication"] * (grade.kind == rules.ADJUDICATION) + ["blind" if grade.blind else "not blind"]
            how += ["does not count"] * (case.is_test and not grade.blind) + ["imported"] * (grade.origin == "import")
            assert grade.graded_at is not None
            time = f"{grade.graded_at.astimezone():%Y-%m-%d %H:%M}"
            steps.append([time, grade.grader, f"{said} ({', '.join(how)})", label.state.capitalize()])
        label = rules.resolve(grades, case.needs_second, case.is_test)
        shown: Json = {"history": steps, "label": label.state.capitalize()}
        if label.reading:
            shown["label"] += f": {self._text(label.reading)}"
            shown["proposed"] = self._chosen(label.reading)
        elif grades:
            shown["proposed"] = []
        return shown

    def _photographs(self, cases: Sequence[Case]) -> dict[int, Photograph]:
        query = select(Photograph).where(Photograph.id.in_([case.photograph_id for case in cases]))
        return {photograph.id: photograph for photograph in self.session.scalars(query)}

    def _chosen(self, reading: rules.Reading) -> list[str] | None:
        return chosen_in(self.task.spec, reading.labels) if reading.gradable else None

    def _text(self, reading: rules.Reading) -> str:
        if not reading.gradable:
            return "Ungradable"
        return "; ".join(self.names[label] for label in chosen_in(self.task.spec, reading.labels)) or reading.labels

    def _findings(self, labels: str | None) -> str:
        named = (labels or "").split(";")
        return "; ".join(self.names[finding] for finding in diseases(self.task.spec) if finding in named)


def picture_token(photograph: Photograph) -> str:
    """Return a name that no photograph in any other records has, and that says nothing of this one."""
    return fingerprint(photograph.file)


def _facing(cases: Sequence[Case], photographs: dict[int, Photograph]) -> list[Case]:
    return sorted(cases, key=lambda case: EYE_ORDER.index(photographs[case.photograph_id].eye))


def _side(photograph: Photograph) -> str:
    return f"{photograph.eye.capitalize()} eye" if photograph.eye else "Eye not known"


def _doubt(case: Case, label: str) -> str:
    return "" if case.suspect_score is None else f"Labelled in the dataset: {label} (doubt {case.suspect_score:.2f})"

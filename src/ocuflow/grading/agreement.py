"""How well graders agree, on the photographs that two of them graded without seeing each other's grade."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from ocuflow.core.task_spec import TaskSpec
from ocuflow.evaluation.rates import confusion, kappa
from ocuflow.grading.labels import read_grades
from ocuflow.grading.readings import choice_names, diseases
from ocuflow.grading.rules import Reading, independent_pair
from ocuflow.grading.tasks import Task
from ocuflow.records.grading_tables import Case, Grade

Pair = tuple[Reading, Reading]

UNSELECTED = "Test patients and the random sample"
EVERY_PAIR = "All photographs with two grades"
HEADER = ("Question", "Photographs", "Agreed", "Both said yes", "Only one", "Kappa")


@dataclass(frozen=True)
class Agreement:
    question: str
    photographs: int
    agreed: int
    both: int | None  # graders said yes, if it is a question of yes or no
    kappa: float  # Cohen's, or NaN if all answers are alike

    @property
    def cells(self) -> list[str]:
        """The row of a table under HEADER."""
        counts = ["", ""] if self.both is None else [f"{self.both:,}", f"{self.photographs - self.agreed:,}"]
        value = "n/a" if np.isnan(self.kappa) else f"{self.kappa:.2f}"
        return [self.question, f"{self.photographs:,}", f"{self.agreed:,}", *counts, value]


def agreement_by_group(session: Session, task: Task) -> dict[str, list[Agreement]]:
    """Return the agreement on a fair sample, on all photographs, and of each two graders. Empty groups are left out.

    Most second grades are asked for because the first contradicted the model. Those eyes are the hard ones.
    """
    is_unselected = Case.is_test | Case.drawn_blind | Case.drawn_twice
    query = select(Case.photograph_id).filter_by(task=task.name).where(is_unselected)
    unselected = set(session.scalars(query))
    groups: dict[str, list[Pair]] = defaultdict(list, {UNSELECTED: [], EVERY_PAIR: []})
    graded_twice = select(Grade.photograph_id).group_by(Grade.photograph_id).having(func.count() > 1)
    for photograph, grades in read_grades(session, task.name, Grade.photograph_id.in_(graded_twice)).items():
        pair = independent_pair(grades)
        if pair is None:
            continue
        first, second = sorted(pair, key=lambda grade: grade.grader)
        titles = [EVERY_PAIR, f"{first.grader} and {second.grader}"]
        for title in [*titles, UNSELECTED] if photograph in unselected else titles:
            groups[title].append((first.reading, second.reading))
    names = choice_names(task.spec, task.name)
    return {title: agreement(task.spec, pairs, names) for title, pairs in groups.items() if pairs}


def agreement(spec: TaskSpec, pairs: Sequence[Pair], names: dict[str, str]) -> list[Agreement]:
    """Return the agreement on whether photographs are ungradable, and on the findings where neither said so."""
    rows = [_measure("Ungradable", np.array([[not reading.gradable for reading in pair] for pair in pairs]))]
    labels = [[reading.labels.split(";") for reading in pair] for pair in pairs if all(r.gradable for r in pair)]
    if spec.exclusive:  # a class that the task has lost since has no place on its scale
        labels = [pair for pair in labels if all(given[0] in spec.findings for given in pair)]
    if not labels:
        return rows
    if spec.exclusive:
        classes = np.array([[spec.findings.index(given[0]) for given in pair] for pair in labels])
        is_ordinal = spec.kind == "ordinal"
        question = "Grade (quadratic kappa)" if is_ordinal else "Class"
        rows.append(_measure(question, classes, len(spec.findings), is_ordinal))
    for finding in diseases(spec):
        rows.append(_measure(names[finding], np.array([[finding in given for given in pair] for pair in labels])))
    return rows


def _measure(question: str, answers: np.ndarray, classes: int = 2, quadratic: bool = False) -> Agreement:
    """Return the agreement between the two columns of `answers`."""
    first, second = answers.astype(int).T
    counts = confusion(first, second, np.ones(len(first), bool), classes, np.ones((1, len(first))))
    both = int(answers.all(axis=1).sum()) if answers.dtype == bool else None
    return Agreement(question, len(first), int((first == second).sum()), both, kappa(counts, quadratic).item())

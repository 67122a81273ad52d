"""From a photograph's grades to its present label. Grades are never changed, so every label can be derived again."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

# The kinds of grade.
GRADE = "grade"
ADJUDICATION = "adjudication"
WITHDRAWAL = "withdrawal"  # undoes one of the grader's own

# The states of a label.
UNGRADED = "ungraded"
GRADED = "graded"  # by one grader, and no second is needed
AWAITING_SECOND = "awaiting second"
AGREED = "agreed"
DISPUTED = "disputed"
ADJUDICATED = "adjudicated"
SETTLED = (GRADED, AGREED, ADJUDICATED)


@dataclass(frozen=True)
class Reading:
    """What is seen in a photograph. It speaks for all of a task's findings."""

    labels: str = ""  # joined as in a manifest, in the task's order
    gradable: bool = True


UNGRADABLE = Reading(gradable=False)


@dataclass(frozen=True)
class Grade:
    key: str  # chosen by the sender, so that a grade that is sent twice is recorded once
    grader: str
    reading: Reading = UNGRADABLE
    kind: str = GRADE
    withdraws: str = ""  # the key of the grade that a withdrawal undoes
    saw_answer: bool = False  # the model's, for any photograph of this patient
    saw_grades: bool = False  # another grader's, likewise
    origin: str = ""  # the queue, or "import"
    graded_at: datetime | None = None

    @property
    def blind(self) -> bool:
        return not (self.saw_answer or self.saw_grades)


@dataclass(frozen=True)
class Label:
    state: str
    reading: Reading | None = None  # provisional while it awaits a second grader
    grades: tuple[Grade, ...] = ()  # those that count, the oldest first

    @property
    def settled(self) -> bool:
        return self.state in SETTLED


def standing(grades: Sequence[Grade]) -> list[Grade]:
    """Return each grader's last grade that they have not withdrawn. Both lists have the oldest first."""
    withdrawn = {(grade.grader, grade.withdraws) for grade in grades if grade.kind == WITHDRAWAL}
    kept = [grade for grade in grades if grade.kind != WITHDRAWAL and (grade.grader, grade.key) not in withdrawn]
    last = {grade.grader: grade for grade in kept}
    return [grade for grade in kept if last[grade.grader] is grade]


def resolve(grades: Sequence[Grade], needs_second: bool = False, blind_only: bool = False) -> Label:
    """Return the label that one photograph's grades give it.

    Graders who differ are not outvoted: an adjudication decides, until a later grade contradicts it. A test patient's
    label is `blind_only`, so that nobody who saw the model's answer can give, replace or withdraw any part of it.
    """
    counted = tuple(standing([grade for grade in grades if grade.blind or not blind_only]))
    if not counted:
        return Label(UNGRADED)
    adjudications = [place for place, grade in enumerate(counted) if grade.kind == ADJUDICATION]
    decisive = counted[max(adjudications, default=0) :]
    reading = decisive[0].reading
    if any(grade.reading != reading for grade in decisive):
        return Label(DISPUTED, None, counted)
    if len(counted) == 1:
        return Label(AWAITING_SECOND if needs_second else GRADED, reading, counted)
    return Label(ADJUDICATED if adjudications else AGREED, reading, counted)


def may_adjudicate(grader: str, label: Label) -> bool:
    """Return whether a grader may decide a dispute to which they are no party, or revise their own decision."""
    own = [grade.kind for grade in label.grades if grade.grader == grader]
    return own == [ADJUDICATION] or (not own and label.state == DISPUTED)


def contradicts(grades: Sequence[Grade], expected: Sequence[str | None]) -> bool:
    """Return whether a grader differs from any of the labels that the model or the dataset gave a photograph."""
    readings = [Reading(labels) for labels in expected if labels is not None]
    return any(grade.reading != reading for grade in standing(grades) for reading in readings)


def history(grades: Sequence[Grade], needs_second: bool = False, blind_only: bool = False) -> list[tuple[Grade, Label]]:
    """Return each grade with the label as it stood after it."""
    return [(grade, resolve(grades[:count], needs_second, blind_only)) for count, grade in enumerate(grades, 1)]


def independent_pair(grades: Sequence[Grade]) -> tuple[Grade, Grade] | None:
    """Return the grades of the first two graders, as they were before either had seen anybody else's."""
    unswayed = standing([grade for grade in grades if not grade.saw_grades and grade.kind != ADJUDICATION])
    return (unswayed[0], unswayed[1]) if len(unswayed) > 1 else None

"""The tables of the review app."""

from datetime import datetime
from typing import Any

from sqlalchemy import ForeignKey, Index, event
from sqlalchemy.orm import Mapped, mapped_column

from ocuflow.records.schema import NEVER_REUSE_IDS, Base, now


def _of_photograph(**options: Any) -> Mapped[int]:
    return mapped_column(ForeignKey("photographs.id", ondelete="CASCADE"), index=True, **options)


class Grade(Base):
    """What a grader said of a photograph. A change of mind is a further row."""

    __tablename__ = "grades"
    __table_args__ = (NEVER_REUSE_IDS,)

    id: Mapped[int] = mapped_column(primary_key=True)
    key: Mapped[str] = mapped_column(unique=True)  # so that a grade that is sent twice is kept once
    photograph_id: Mapped[int] = _of_photograph()
    task: Mapped[str]
    grader: Mapped[str]
    kind: Mapped[str] = mapped_column(default="grade")  # or "adjudication" or "withdrawal"
    withdraws: Mapped[str] = mapped_column(default="")  # the key of a grade
    labels: Mapped[str]  # joined by ";"
    gradable: Mapped[bool] = mapped_column(default=True)
    findings: Mapped[str] = mapped_column(default="")  # the task's at the time, on all of which the grade speaks
    saw_answer: Mapped[bool]
    saw_grades: Mapped[bool] = mapped_column(default=False)
    origin: Mapped[str]  # a queue, or "import"
    graded_at: Mapped[datetime] = mapped_column(default=now)


@event.listens_for(Grade, "before_update")
def _refuse_change(*_: object) -> None:
    raise ValueError("a grade is never changed; add another")


class Exposure(Base):
    """What a grader has been shown of a photograph."""

    __tablename__ = "exposures"

    photograph_id: Mapped[int] = _of_photograph(primary_key=True)
    grader: Mapped[str] = mapped_column(primary_key=True)
    shown: Mapped[str] = mapped_column(primary_key=True)  # "answer" or "grades"


class Case(Base):
    """Where a photograph stands in a task's grading. `grading.cases` keeps it up to date."""

    __tablename__ = "cases"
    __table_args__ = (Index(None, "task", "queue", "rank", "visit"),)

    task: Mapped[str] = mapped_column(primary_key=True)
    photograph_id: Mapped[int] = _of_photograph(primary_key=True)
    visit: Mapped[str] = mapped_column(index=True)  # a random name for photographs that are graded together
    arrived_at: Mapped[datetime] = mapped_column(default=now)
    is_test: Mapped[bool] = mapped_column(default=False)

    answer_id: Mapped[int | None] = mapped_column(index=True)
    decision: Mapped[str] = mapped_column(default="")
    model_labels: Mapped[str | None]  # none unless the eye was referred or cleared
    risk: Mapped[float | None]
    suspect_labels: Mapped[str | None]  # as the dataset has them
    suspect_score: Mapped[float | None]

    # The draws, of which the first two are the answer's own and the others the visit's.
    sampled: Mapped[bool] = mapped_column(default=False)
    sample_probability: Mapped[float] = mapped_column(default=0.0)
    drawn_blind: Mapped[bool] = mapped_column(default=False)
    drawn_twice: Mapped[bool] = mapped_column(default=False)
    selected: Mapped[bool] = mapped_column(default=False)
    probability: Mapped[float | None]  # of being selected; none without an answer

    needs_second: Mapped[bool] = mapped_column(default=False)
    state: Mapped[str] = mapped_column(default="")
    queue: Mapped[str] = mapped_column(default="")
    rank: Mapped[float] = mapped_column(default=0.0)  # the lowest is first


class Claim(Base):
    """Who has a visit open."""

    __tablename__ = "claims"

    task: Mapped[str] = mapped_column(primary_key=True)
    visit: Mapped[str] = mapped_column(primary_key=True)
    grader: Mapped[str]
    expires_at: Mapped[datetime]


class GraderName(Base):
    """How a grader first wrote their name."""

    __tablename__ = "grader_names"

    key: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]


class GradingTask(Base):
    """A task's question, how it is graded, and how far its cases are up to date."""

    __tablename__ = "grading_tasks"

    task: Mapped[str] = mapped_column(primary_key=True)
    spec: Mapped[dict[str, Any]]
    settings: Mapped[dict[str, Any]]
    last_answer: Mapped[int] = mapped_column(default=0)
    test_stamp: Mapped[str] = mapped_column(default="")  # of the record of identities

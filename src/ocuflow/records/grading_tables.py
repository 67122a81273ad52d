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
    __table_args__ = (Index(None, "task", "grader"), NEVER_REUSE_IDS)

    id: Mapped[int] = mapped_column(primary_key=True)
    key: Mapped[str] = mapped_column(unique=True)  # so that a grade that is sent twice is kept once
    photograph_id: Mapped[int] = _of_photograph()
    task: Mapped[str]
    grader: Mapped[str]
    kind: Mapped[str] = mapped_column(default="grade")  # or "adjudication" or "withdrawal"
    withdraws: Mapped[str] = mapped_column(default="")  # the key of a grade
    labels: Mapped[str]  # joined by ";"
    gradable: Mapped[bool] = mapped_column(default=True)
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
    """Where a photograph stands in a task's grading."""

    __tablename__ = "cases"
    __table_args__ = (Index(None, "task", "queue", "rank"),)

    task: Mapped[str] = mapped_column(primary_key=True)
    photograph_id: Mapped[int] = _of_photograph(primary_key=True)
    answer_id: Mapped[int | None] = mapped_column(index=True)
    visit: Mapped[str] = mapped_column(index=True)
    decision: Mapped[str] = mapped_column(default="")
    model_labels: Mapped[str] = mapped_column(default="")
    risk: Mapped[float | None]
    probability: Mapped[float | None]  # of being sent to a grader
    draw: Mapped[float | None]
    selected: Mapped[bool] = mapped_column(default=False)
    is_test: Mapped[bool] = mapped_column(default=False)
    suspect_score: Mapped[float | None]
    suspect_labels: Mapped[str] = mapped_column(default="")
    state: Mapped[str] = mapped_column(default="")
    queue: Mapped[str] = mapped_column(default="")
    rank: Mapped[float] = mapped_column(default=0.0)
    arrived_at: Mapped[datetime] = mapped_column(default=now)


class Claim(Base):
    """Who has a visit open."""

    __tablename__ = "claims"

    task: Mapped[str] = mapped_column(primary_key=True)
    visit: Mapped[str] = mapped_column(primary_key=True)
    grader: Mapped[str]
    expires_at: Mapped[datetime]


class GradingTask(Base):
    """A task's question, and how it is graded."""

    __tablename__ = "grading_tasks"

    task: Mapped[str] = mapped_column(primary_key=True)
    spec: Mapped[dict[str, Any]]
    settings: Mapped[dict[str, Any]]

"""A task as graders know it: its question, and how much of the work is done blind or twice."""

from dataclasses import asdict, dataclass
from typing import Self

from sqlalchemy import select
from sqlalchemy.orm import Session

from ocuflow.core.errors import OcuflowError, suggest
from ocuflow.core.task_spec import TaskSpec
from ocuflow.records.grading_tables import GradingTask


@dataclass(frozen=True)
class Settings:
    second_grader: bool = True  # without one, every single grade settles a label
    twice: float = 0.1  # the share of visits that get a second grader whatever the first says
    blind: float = 0.0  # the share of visits that are graded blind, besides those of test patients


@dataclass(frozen=True)
class Task:
    name: str
    spec: TaskSpec
    settings: Settings

    @classmethod
    def of(cls, row: GradingTask) -> Self:
        spec = TaskSpec(row.spec["kind"], tuple(row.spec["findings"]), row.spec["against"])
        return cls(row.task, spec, Settings(**row.settings))


def find_task(session: Session, name: str) -> Task | None:
    row = session.get(GradingTask, name)
    return Task.of(row) if row else None


def read_task(session: Session, name: str) -> Task:
    """Return a task that has photographs to grade, or raise an `OcuflowError`."""
    task = find_task(session, name)
    if task is None:
        known = session.scalars(select(GradingTask.task))
        raise OcuflowError(f"no photograph has been recorded for a task {name!r}; {suggest(name, known)}")
    return task


def note_task(session: Session, name: str, spec: TaskSpec) -> GradingTask:
    """Return a task's row, with `spec` as its question from now on."""
    row = session.get(GradingTask, name) or GradingTask(task=name, settings={}, last_answer=0)
    row.spec = asdict(spec)
    session.add(row)
    return row

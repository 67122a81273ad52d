"""Recording the grades in a table: all of them, or none if any row is wrong."""

import functools
import re
import secrets
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from sqlalchemy import select
from sqlalchemy.orm import Session

from ocuflow.core.errors import OcuflowError
from ocuflow.core.spellings import counted, plain, without_zero_decimals
from ocuflow.data.sources.tables import TABLE_SUFFIXES, find_column, read_tables
from ocuflow.grading import rules
from ocuflow.grading.exporting import UNGRADABLE
from ocuflow.grading.exposures import ANSWER, note_exposure
from ocuflow.grading.grades import Submission, grader_named, record_grades
from ocuflow.grading.labels import read_grades
from ocuflow.grading.lookup import find_photograph, photographs_by_name
from ocuflow.grading.readings import NO_FINDING, choice_names, choices, reading_of
from ocuflow.grading.tasks import Task, read_task
from ocuflow.records.grading_tables import Case, Grade
from ocuflow.records.store import Records

ORIGIN = "import"
MAX_GRADES = 5000  # more would keep a running server from recording its answers for too long
SPELLINGS = {
    "image": ("image", "file", "filename", "image name", "photograph"),
    "digest": ("digest",),
    "patient": ("patient", "patient id"),
    "eye": ("eye", "laterality"),
    "grader": ("grader", "graded by", "reader"),
    "labels": ("labels", "label", "grade", "findings", "diagnosis"),
    "role": ("role",),
    "saw_answer": ("saw_answer",),
}
YES = ("yes", "y", "true", "1")
NO = ("no", "n", "false", "0")


@dataclass(frozen=True)
class TableRow:
    place: str
    image: str
    digest: str
    patient: str
    eye: str
    grader: str
    labels: str
    role: str
    saw_answer: str


@dataclass(frozen=True)
class Outcome:
    added: int
    known: int  # recorded already
    replaced: int  # recorded already, but their grader has changed or undone them since
    empty: int
    not_counted: int  # of those added

    @property
    def sentences(self) -> list[str]:
        notes = {
            "Recorded already": self.known,
            "Left out, since their grader has changed or undone them": self.replaced,
            "Without a label": self.empty,
            "Of test patients and not blind, so kept without counting": self.not_counted,
        }
        lines = [f"{note}: {counted(count, 'row')}." for note, count in notes.items() if count]
        return [f"Imported {counted(self.added, 'grade')}.", *lines]


def read_rows(path: Path, grader: str = "", saw_answer: bool | None = None) -> list[TableRow]:
    """Return a table's rows. `grader` and `saw_answer` hold where a row does not say, and a true one for every row."""
    if not path.is_file() or path.suffix.lower() not in TABLE_SUFFIXES:
        raise OcuflowError(f"{path}: expected a CSV file or an Excel workbook")
    rows = []
    for table in read_tables(path, [SPELLINGS["image"] + SPELLINGS["digest"], SPELLINGS["labels"]]):
        columns = {name: find_column(table, spellings) for name, spellings in SPELLINGS.items()}
        cells = pd.DataFrame(columns, index=table.index).fillna("")
        cells = cells.replace(r"^'(?=[=+\-@])", "", regex=True)  # the apostrophe that kept a formula text
        cells["grader"] = cells.grader.replace("", grader.strip())
        if saw_answer is not None:
            cells["saw_answer"] = "yes" if saw_answer else cells.saw_answer.replace("", "no")
        rows += [TableRow(*row) for row in cells.itertuples()]
    return rows


def import_grades(records: Records, name: str, rows: Sequence[TableRow], only_of: str | None = None) -> Outcome:
    """Record the rows that say something new. With `only_of`, another grader's row is an error."""
    with records.write() as session:
        task = read_task(session, name)
        parsed = _parse(session, task, rows, only_of and grader_named(session, only_of))
        grades = read_grades(session, name)
        new = []
        known = 0
        for submission in parsed:
            own = [grade for grade in grades[submission.photograph] if grade.grader == submission.grader]
            if not any(grade.reading == submission.reading and grade.kind != rules.WITHDRAWAL for grade in own):
                new.append(submission)
            else:
                known += [grade.reading for grade in rules.standing(own)] == [submission.reading]
        if len(new) > MAX_GRADES:
            raise OcuflowError(f"a table may add at most {MAX_GRADES:,} grades, and this has {len(new):,}; split it")
        record_grades(session, task, new)

        is_swayed = Grade.key.in_([submission.key for submission in new]) & (Grade.saw_answer | Grade.saw_grades)
        of_test = select(Case.photograph_id).filter_by(task=name, is_test=True)
        not_counted = session.scalars(select(Grade.id).where(is_swayed, Grade.photograph_id.in_(of_test))).all()
    empty = sum(_reading(task, row.labels) is None for row in rows)
    return Outcome(len(new), known, len(parsed) - len(new) - known, empty, len(not_counted))


def _parse(session: Session, task: Task, rows: Sequence[TableRow], only_of: str | None) -> list[Submission]:
    """Return each distinct grade in the rows, and note whose answers their graders have seen.

    Adjudications come last, since a sorted table may have one before the grades that it decides.
    """
    photographs = photographs_by_name(session, task.name)
    named = functools.cache(functools.partial(grader_named, session))
    seen = defaultdict(list)
    found: dict[tuple[int, str], tuple[TableRow, Submission]] = {}
    for row in rows:
        with _located(row):
            reading = _reading(task, row.labels)
            if reading is None:
                continue
            if not row.grader:
                raise OcuflowError("expected the grader's name, in a column `grader` or as --grader")
            grader = named(row.grader)
            if only_of not in (None, grader):
                raise OcuflowError(f"you can import only your own grades, and this one is {grader}'s")
            photograph = find_photograph(photographs, row.image, row.digest, row.patient, row.eye)
            if _saw_answer(row.saw_answer):
                seen[grader].append(photograph)
            new = Submission(secrets.token_hex(16), photograph, grader, ORIGIN, reading, _decides(row.role))
            first_row, first = found.setdefault((photograph, grader), (row, new))
            if first.reading != reading:
                raise OcuflowError(f"{grader} gives this photograph another label in {first_row.place}")
    for grader, shown in seen.items():
        note_exposure(session, grader, shown, ANSWER)
    return sorted((submission for _, submission in found.values()), key=lambda submission: submission.decides)


@contextmanager
def _located(row: TableRow) -> Iterator[None]:
    try:
        yield
    except OcuflowError as error:
        raise OcuflowError(f"{row.place}: {error}. Nothing was imported") from None


@functools.lru_cache
def _reading(task: Task, cell: str) -> rules.Reading | None:
    """Return what a cell says, by labels or their names on a page, or None if it is empty."""
    offered = choices(task.spec)
    spellings = {_label_key(name): label for label, name in choice_names(task.spec, task.name).items()}
    if not task.spec.exclusive:
        spellings[NO_FINDING] = offered[0].label
    spellings |= {_label_key(choice.label): choice.label for choice in offered}

    def label_of(text: str) -> str | None:
        is_exact = any(text == choice.label for choice in offered)
        return text if is_exact else spellings.get(_label_key(text) or " ")

    whole = label_of(cell) if ";" not in cell else None
    if whole is None and not plain(cell):
        return None
    if whole is None and plain(cell) in (UNGRADABLE, "ungradeable"):
        return rules.UNGRADABLE
    parts = [whole] if whole else [part.strip() for part in re.split(r"[;,|\n]", cell) if part.strip()]
    return reading_of(task.spec, [label_of(part) or part for part in parts])


def _label_key(text: str) -> str:
    """Return a label without its case, or what joins its words. Other marks stay: -1 is not 1, nor is "amd?" amd."""
    return re.sub(r"(?<=[a-z])-|[\s_]|\.$", "", without_zero_decimals(text).casefold())


def _saw_answer(cell: str) -> bool:
    if not cell:
        raise OcuflowError(
            "say whether the grader saw the model's answer, in a column `saw_answer` or as --saw-answer or --blind"
        )
    if plain(cell) not in YES + NO:
        raise OcuflowError(f"expected yes or no under `saw_answer`, found {cell[:80]!r}")
    return plain(cell) in YES


def _decides(cell: str) -> bool:
    if plain(cell) not in ("", rules.GRADE, rules.ADJUDICATION):
        raise OcuflowError(f"expected grade or adjudication under `role`, found {cell[:80]!r}")
    return plain(cell) == rules.ADJUDICATION

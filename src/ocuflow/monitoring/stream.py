"""A task's recorded answers as one table, with their sources and what graders made of them."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
from sqlalchemy import DateTime, LargeBinary, Select, case, func, select, type_coerce
from sqlalchemy.orm import Session

from ocuflow.grading.labels import present_labels
from ocuflow.grading.rules import SETTLED
from ocuflow.inference.cameras import SIGNATURE_LENGTH
from ocuflow.inference.people import GUESSES
from ocuflow.inference.sources import name_sources
from ocuflow.monitoring.agreement import DISEASED, HEALTHY, UNGRADABLE
from ocuflow.monitoring.sources import name_cameras
from ocuflow.records.grading_tables import Case
from ocuflow.records.schema import Answer, Photograph, Version
from ocuflow.records.store import Records

CHUNK = 50_000  # rows
MAX_SOURCES = 50
MAX_GUESSED = 20  # photographs of a guessed patient, past which the name is taken for one that a device gives to all
NO_SIGNATURE = "unreadable"
OTHER_SOURCES = "other sources"


def read_stream(records: Records, task: str, weeks: int) -> pd.DataFrame:
    """Return the answers of so many weeks up to the latest answer, oldest first. No column names a patient.

    Times are in UTC. `appearance` holds the bytes of a vector. For the columns on grades, see `agreement`.
    """
    with records.read() as session:
        latest = session.scalar(select(func.max(Answer.time)).filter_by(task=task))
        if latest is None:
            return pd.DataFrame()
        since = monday_of(latest) - timedelta(weeks=weeks - 1)
        modality = session.scalar(select(Version.modality).filter_by(task=task)) or "fundus"
        answers = pd.concat(_chunks(session, _answers_since(task, since)), ignore_index=True)
        answers = _with_grades(answers, present_labels(session, task))

    is_readable = answers.signature.notna().to_numpy()
    signatures = vectors(answers.pop("signature")[is_readable], SIGNATURE_LENGTH)
    cameras = np.full(len(answers), NO_SIGNATURE, object)
    cameras[is_readable] = name_cameras(records, task, signatures, modality)
    answers["source"] = _sources(answers, cameras)
    return with_patients(answers.drop(columns=["site", "camera"]))


def with_patients(answers: pd.DataFrame) -> pd.DataFrame:
    """Return the answers with their `week`, a `patient` for each, and one that `stands_for` that patient's week.

    Photographs of unknown patients are paired as they come, since they may well be the two eyes of one.
    """
    answers = answers.assign(week=answers.time.dt.normalize() - pd.to_timedelta(answers.time.dt.day_of_week, unit="D"))
    is_repeat = answers.duplicated(["photograph", "version"])
    photographs = (~is_repeat).groupby(answers.patient).transform("sum")
    is_unknown = (answers.patient == 0) | (answers.is_guess & (photographs > MAX_GUESSED))
    arrivals = (is_unknown & ~is_repeat).groupby(answers.source, observed=True).cumsum()
    pairs = (arrivals + 1) // 2 * (MAX_SOURCES + 1) + answers.source.cat.codes
    answers["patient"] = answers.patient.mask(is_unknown, -1 - pairs)

    # By the photograph's number, so that the choice is the same at every run and favours neither eye.
    first = answers.loc[~is_repeat, ["patient", "week", "source", "version", "photograph"]]
    shuffled = first.iloc[pd.util.hash_array(first.pop("photograph").to_numpy()).argsort()]
    answers["stands_for"] = (~shuffled.duplicated()).reindex(answers.index, fill_value=False)
    return answers.drop(columns="is_guess")


def monday_of(time: datetime) -> datetime:
    """Return the start of a time's week, in UTC."""
    day = time.astimezone(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    return day - timedelta(days=day.weekday())


def vectors(cells: Iterable[bytes], length: int) -> np.ndarray:
    """Return a matrix with a row for each cell of bytes."""
    return np.frombuffer(b"".join(cells), "<f4").reshape(-1, length)


def _answers_since(task: str, since: datetime) -> Select:
    is_blind = Case.drawn_blind | Case.is_test
    # Times and vectors are read as they are stored, which is several times quicker than one by one.
    return (
        select(
            Answer.photograph_id.label("photograph"),
            type_coerce(Answer.time, DateTime).label("time"),
            Answer.version,
            Answer.decision,
            Answer.quality,
            Answer.familiar,
            type_coerce(Photograph.appearance, LargeBinary).label("appearance"),
            type_coerce(Photograph.signature, LargeBinary).label("signature"),
            Photograph.patient_key,
            Photograph.scope,
            Photograph.basis,
            Photograph.site,
            Photograph.camera_model.label("camera"),
            case((Case.answer_id == Answer.id, Case.probability)).label("chance"),  # one answer has the grade
            Case.selected.label("queued"),
            is_blind.label("blind_sample"),
            (is_blind & Case.state.not_in(SETTLED)).label("awaits_blind"),
        )
        .join(Photograph, Photograph.id == Answer.photograph_id)
        .outerjoin(Case, (Case.task == Answer.task) & (Case.photograph_id == Answer.photograph_id))
        .where(Answer.task == task, Answer.time >= since)
        .order_by(Answer.time, Answer.id)
    )


def _chunks(session: Session, query: Select) -> Iterator[pd.DataFrame]:
    """Yield a query's rows in small tables, with a number in place of each patient, or 0 where there is none."""
    result = session.connection().execute(query.execution_options(yield_per=CHUNK))
    for rows in result.partitions():
        chunk = pd.DataFrame.from_records(rows, columns=list(result.keys()))
        who = chunk[["patient_key", "scope"]]
        numbers = (pd.util.hash_pandas_object(who, index=False) // 4 + 1).astype("int64")
        yield chunk.drop(columns=[*who, "basis"]).assign(
            patient=numbers.mask(chunk.patient_key == "", 0),
            is_guess=chunk.basis.isin(GUESSES),
            quality=chunk.quality.astype(float),
            familiar=chunk.familiar.astype(float),
            chance=chunk.chance.astype(float),
            queued=chunk.queued.astype(float) == 1,
            blind_sample=chunk.blind_sample.astype(float) == 1,
            awaits_blind=chunk.awaits_blind.astype(float) == 1,
        )


def _with_grades(answers: pd.DataFrame, labels: pd.DataFrame) -> pd.DataFrame:
    """Return the answers with the graders' `truth`, and whether it was `blind`.

    A label that awaits a second grader counts. Most of those contradict the model, so to wait would flatter it.
    """
    labels = labels[labels.labels.notna()].set_index("photograph_id")
    conditions = [~labels.gradable.to_numpy(bool), labels.diseased.to_numpy(bool, na_value=False)]
    truths = pd.Series(np.select(conditions, [UNGRADABLE, DISEASED], HEALTHY), labels.index, dtype="category")
    return answers.assign(
        version=answers.version.astype("category"),
        decision=answers.decision.astype("category"),
        truth=truths.reindex(answers.photograph).array,
        blind=answers.photograph.isin(labels.index[labels.blind.to_numpy(bool)]),
    )


def _sources(answers: pd.DataFrame, cameras: np.ndarray) -> pd.Categorical:
    """Return each answer's source. Past `MAX_SOURCES`, the smallest are taken together."""
    stated = answers[["site", "camera"]].assign(outline=cameras)
    distinct = stated.drop_duplicates()
    names = name_sources(distinct, distinct.outline.to_numpy()).to_numpy()
    sources = pd.Series(names[stated.groupby(list(stated), sort=False).ngroup()])
    kept = sources.value_counts().index[:MAX_SOURCES]
    return pd.Categorical(sources.where(sources.isin(kept), OTHER_SOURCES))

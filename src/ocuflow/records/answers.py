"""Recording what a model has answered."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeAlias

import pandas as pd
from sqlalchemy.orm import Session

from ocuflow.inference.decisions import CLEAR, RETAKE
from ocuflow.inference.model import Model
from ocuflow.records import SAMPLE_CLEARED
from ocuflow.records.photographs import keep_photograph
from ocuflow.records.schema import Answer, Photograph, Version, now
from ocuflow.records.store import Records

Rows: TypeAlias = list[dict[str, Any]]


@dataclass(frozen=True)
class Graded:
    """A file with its rows of results.csv, ready to be recorded."""

    photograph: Photograph
    content: bytes
    rows: Rows


def rows_by_image(table: pd.DataFrame) -> Mapping[str, Rows]:
    """Return each image's rows, rounded as in results.csv and with None for a missing value."""
    rows = defaultdict(list)
    for values in table.round(6).to_numpy(object, na_value=None):
        row = dict(zip(table.columns, values, strict=True))
        rows[row["image"]].append(row)
    return rows


def record_answers(
    records: Records,
    model: Model,
    files: Sequence[Graded],
    origin: str,
    sample_cleared: float = SAMPLE_CLEARED,
    time: datetime | None = None,
) -> list[Answer]:
    """Record all of these answers or none. They are on disk when this returns."""
    answers = []
    with records.write() as session:
        time = time or now()
        _note_version(session, model, time)
        for file in files:
            file.photograph.time = time
            photograph = keep_photograph(records, session, file.photograph, file.content)
            answer = _answer(file.rows, photograph, sample_cleared)
            answer.task = model.card.task
            answer.origin = origin
            answer.time = time
            answers.append(answer)
        session.add_all(answers)
    return answers


def lottery_number(pixels: str) -> float:
    """Return a picture's own number from 0 to under 1, so that sending it again gives it no second chance."""
    return int.from_bytes(hashlib.sha256(f"sample {pixels}".encode()).digest()[:6]) / 2**48


def _note_version(session: Session, model: Model, time: datetime) -> None:
    """Record what a model's answers mean. A name without a number may stand for another package than it did."""
    card = model.card
    version = session.get(Version, model.name) or Version(name=model.name, time=time)
    version.task = card.task
    version.kind = card.spec.kind
    version.findings = list(card.spec.findings)
    version.against = card.spec.against
    version.modality = card.preprocessing.modality
    version.promised = card.calibration.promises.limits if card.calibration.promises else {}
    session.add(version)


def _answer(rows: Rows, photograph: Photograph, sample_cleared: float) -> Answer:
    first = rows[0]
    probability = {CLEAR: sample_cleared, RETAKE: 0.0}.get(first["decision"], 1.0)
    return Answer(
        photograph=photograph,
        version=first["model"],
        status=first["status"],
        decision=first["decision"],
        reason="; ".join(dict.fromkeys(row["reason"] for row in rows if row["reason"])),
        risk=first["risk"],
        quality=first["quality"],
        probabilities={row["finding"]: row["probability"] for row in rows if row["probability"] is not None},
        positive=[row["finding"] for row in rows if row["positive"]],
        predicted=[row["finding"] for row in rows if row["predicted"]],
        familiar=first["familiar"],
        sample_probability=probability,
        sampled=lottery_number(photograph.pixels) < probability,
    )

"""Grading files as `predict` does, and recording the answers."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import pandas as pd
from sqlalchemy.orm import Session

from ocuflow.inference import people
from ocuflow.inference.decisions import CLEAR, RETAKE
from ocuflow.inference.headers import Header, read_header
from ocuflow.inference.model import ImageResult, Model
from ocuflow.inference.package import printable
from ocuflow.records.photographs import describe_photograph, keep_photograph, set_patient
from ocuflow.records.schema import Answer, Photograph, Version, now
from ocuflow.records.store import Records

SAMPLE_CLEARED = 0.1  # the share of cleared eyes that graders see


@dataclass(frozen=True)
class Upload:
    """A file, and what its sender states of it."""

    name: str
    content: bytes
    patient: str = ""
    eye: str = ""
    site: str = ""


@dataclass(frozen=True)
class Reading:
    """All that is learned from one file alone, which is the slow part."""

    upload: Upload
    result: ImageResult
    header: Header
    photograph: Photograph


def read_upload(model: Model, upload: Upload) -> Reading:
    result = model.read(upload.content)
    photograph = describe_photograph(upload.content, model.card.preprocessing.modality)
    return Reading(upload, result, read_header(upload.content), photograph)


def answer_uploads(
    records: Records,
    model: Model,
    uploads: Sequence[Upload],
    time: datetime | None = None,
    sample_cleared: float = SAMPLE_CLEARED,
) -> list[Answer]:
    """Grade files and record the answers, as one request to the server does."""
    readings = [read_upload(model, upload) for upload in uploads]
    table = model.table([str(index) for index in range(len(readings))], [reading.result for reading in readings])
    rows = table.round(6).astype(object).where(table.notna(), None)
    columns = {
        "image": [upload.name for upload in uploads],
        "patient": [upload.patient for upload in uploads],
        "site": [upload.site for upload in uploads],
        "eye": [upload.eye for upload in uploads],
        "header_patient": [reading.header.patient for reading in readings],
        "header_issuer": [reading.header.issuer for reading in readings],
        "header_eye": [reading.header.eye for reading in readings],
    }
    found = people.identify(pd.DataFrame(columns), None, model.card.spec.findings)
    answers = []
    with records.write() as session:
        note_version(session, model)
        for index, (reading, person) in enumerate(zip(readings, found.to_dict("records"), strict=True)):
            new = reading.photograph
            new.name = printable(reading.upload.name)
            new.site = reading.upload.site
            new.eye = person["eye"]
            new.time = time or now()
            set_patient(new, person["identifier"], person["scope"] or new.site, person["basis"])
            photograph = keep_photograph(records, session, new, reading.upload.content)
            own_rows = rows[rows.image == str(index)].to_dict("records")
            answer = make_answer(model, photograph, own_rows, sample_cleared)
            answer.time = time or now()
            answer.appearance = getattr(reading.result, "appearance", None)
            session.add(answer)
            answers.append(answer)
    return answers


def note_version(session: Session, model: Model) -> None:
    """Record what a model's answers mean, unless that has been done."""
    card = model.card
    spec = card.spec
    question = {"kind": spec.kind, "findings": list(spec.findings), "against": spec.against}
    session.merge(Version(name=model.name, task=card.task, modality=card.preprocessing.modality, **question))


def make_answer(model: Model, photograph: Photograph, rows: Sequence[dict[str, Any]], sample_cleared: float) -> Answer:
    """Return the answer that one image's rows of results.csv hold."""
    first = rows[0]
    probability = {CLEAR: sample_cleared, RETAKE: 0.0}.get(first["decision"], 1.0)
    return Answer(
        photograph=photograph,
        task=model.card.task,
        version=model.name,
        status=first["status"],
        decision=first["decision"],
        reason="; ".join(dict.fromkeys(row["reason"] for row in rows if row["reason"])),
        risk=first["risk"],
        quality=first["quality"],
        probabilities={row["finding"]: row["probability"] for row in rows if row["probability"] is not None},
        positive=[row["finding"] for row in rows if row["positive"]],
        predicted=[row["finding"] for row in rows if row["predicted"]],
        familiar=first.get("familiar"),
        sample_probability=probability,
        sampled=lottery_number(photograph.pixels) < probability,
    )


def lottery_number(pixels: str) -> float:
    """Return a picture's own number from 0 to under 1, so that sending it again gives it no second chance."""
    return int.from_bytes(hashlib.sha256(f"sample {pixels}".encode()).digest()[:6]) / 2**48

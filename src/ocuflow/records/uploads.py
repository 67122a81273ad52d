"""From files that were sent, and are known only by their contents, to answers that are ready to be recorded."""

from collections.abc import Sequence
from dataclasses import dataclass

from ocuflow.inference.decoding.images import decode_once
from ocuflow.inference.headers import Header, read_header
from ocuflow.inference.model import ImageResult, Model
from ocuflow.inference.people import identify_rows
from ocuflow.records.answers import Graded, rows_by_image
from ocuflow.records.photographs import describe_photograph, set_person
from ocuflow.records.schema import Photograph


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
    content = upload.content
    header = read_header(content)
    decoded = decode_once(content)
    photograph = describe_photograph(content, model.card.preprocessing.modality, header, decoded)
    return Reading(upload, model.read(decoded), header, photograph)


def tell_people(model: Model, readings: Sequence[Reading], pattern: str | None = None) -> None:
    """Give each photograph of one request its patient and eye. What the sender states counts as a table would."""
    statements = [
        {
            "image": reading.upload.name,
            "patient": reading.upload.patient,
            "site": reading.upload.site,
            "eye": reading.upload.eye,
            "header_patient": reading.header.patient,
            "header_issuer": reading.header.issuer,
            "header_eye": reading.header.eye,
            "unreadable": reading.result.status == "unreadable",
        }
        for reading in readings
    ]
    spec = model.card.spec
    labels = [label for label in (*spec.findings, spec.against) if label]
    for reading, person in zip(readings, identify_rows(statements, pattern, labels), strict=True):
        set_person(reading.photograph, reading.upload.name, person, reading.upload.site)


def tabulate(model: Model, readings: Sequence[Reading]) -> list[Graded]:
    """Return each file with its rows. One table serves them all, and two files may have one name."""
    keys = [str(position) for position in range(len(readings))]
    rows = rows_by_image(model.table(keys, [reading.result for reading in readings]))
    files = []
    for key, reading in zip(keys, readings, strict=True):
        named = [row | {"image": reading.upload.name} for row in rows[key]]
        files.append(Graded(reading.photograph, reading.upload.content, named))
    return files

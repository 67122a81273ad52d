"""Keeping a photograph once for each patient, whatever files it comes in."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from sqlalchemy import delete, event, select
from sqlalchemy.orm import Session

from ocuflow.core.storage import array_digest, atomic, bytes_digest, fingerprint
from ocuflow.inference import refusal
from ocuflow.inference.cameras import camera_signature
from ocuflow.inference.decoding.formats import HEAD, identify
from ocuflow.inference.decoding.images import ImageSource, UnreadableImage
from ocuflow.inference.headers import Header, read_header
from ocuflow.inference.package import printable
from ocuflow.inference.people import GUESSES, patient_key
from ocuflow.inference.preprocessing import Preprocessing
from ocuflow.records.appearance import appearance_vector
from ocuflow.records.schema import Photograph
from ocuflow.records.store import Records

SUFFIXES = {"JPEG": "jpg", "JPEG 2000": "jp2", "DICOM": "dcm"}  # the others are their formats' names
WHO = ("patient", "patient_key", "scope", "basis")
MAX_IDENTIFIER = 200  # characters; PostgreSQL cannot index much longer texts
MAX_NAME = 1000
PENDING = "pending"  # a folder with an empty note for each file whose row may not be committed


def describe_photograph(
    content: bytes, modality: str, header: Header | None = None, decoded: ImageSource | None = None
) -> Photograph:
    """Return a new row with what a file says of itself. Who it shows is for `set_patient` to add.

    It is framed at a size of its own, so that no change of model changes its digest, source or appearance. A caller
    who has it `decoded` saves reading it again.
    """
    header = header or read_header(content)
    digest = bytes_digest(content)
    row = Photograph(digest=digest, pixels=digest, age=header.age, sex=header.sex)
    row.camera_model = _storable(header.camera)
    set_patient(row, "")
    try:
        framed = Preprocessing(modality, refusal.SIDE).frame(content if decoded is None else decoded)
    except UnreadableImage:
        return row
    format = identify(content[:HEAD])
    row.file = f"{digest}.{SUFFIXES.get(format, format.lower())}"
    row.signature = camera_signature(framed, modality)
    row.appearance = appearance_vector(framed)
    row.pixels = array_digest(framed.pixels)
    return row


def set_patient(row: Photograph, identifier: str, scope: str = "", basis: str = "") -> None:
    row.patient = _storable(identifier)
    row.patient_key = _storable(patient_key(identifier))
    row.scope = _storable(scope.casefold())
    row.basis = basis


def set_person(row: Photograph, name: str, person: Mapping[str, str], site: str = "") -> None:
    """Add a file's name, and its row of `people.identify`."""
    is_guess = person["basis"] in GUESSES  # whose scope is a folder, which another site may have too
    scope = "/".join(filter(None, [site, person["scope"]])) if is_guess else person["scope"]
    set_patient(row, person["identifier"], scope, person["basis"])
    row.name = _storable(name, MAX_NAME)
    row.eye = person["eye"]
    row.site = site


def keep_photograph(records: Records, session: Session, new: Photograph, content: bytes) -> Photograph:
    """Return the stored row of this picture and patient. If there is none, `new` and its file are stored."""
    same_picture = session.scalars(select(Photograph).filter_by(pixels=new.pixels).order_by(Photograph.id)).all()
    row = _same_patient(same_picture, new)
    if row is None:
        row = new
        if row.file:
            owner = fingerprint(row.pixels, row.patient_key)
            row.file = f"{owner[:2]}/{owner[2:]}-{row.file}"
        session.add(row)
    else:
        _complete(row, new)
    if row.file and row.digest == new.digest and not records.path(row.file).exists():
        _note_until_commit(records, session, row.pixels, row.file)
        with atomic(records.path(row.file)) as partial:
            partial.write_bytes(content)
    session.flush()
    return row


def delete_photographs(records: Records, session: Session, rows: Iterable[Photograph]) -> None:
    """Delete photographs with their files, answers and grades. Files go first, so that none outlasts its row."""
    for row in rows:
        if row.file:
            records.path(row.file).unlink(missing_ok=True)
        session.execute(delete(Photograph).filter_by(id=row.id))


def drop_uncommitted(records: Records, session: Session) -> None:
    """Delete the files that failed or killed transactions have left without a row. `session` must be a writer's."""
    for note in (records.folder / PENDING).glob("*"):
        pixels, *parts = note.name.split("+")
        file = "/".join(parts)
        if session.scalar(select(Photograph.id).filter_by(pixels=pixels, file=file)) is None:
            path = records.path(file)
            for leftover in path, *path.parent.glob(".*.partial"):
                leftover.unlink(missing_ok=True)
        note.unlink(missing_ok=True)


def _note_until_commit(records: Records, session: Session, pixels: str, file: str) -> None:
    """Leave a note by which a file is found if its row is never committed, since nothing else would lead to it."""
    if PENDING not in session.info:
        drop_uncommitted(records, session)
        session.info[PENDING] = []
        event.listen(session, "after_commit", _remove_notes)
    note = records.folder / PENDING / "+".join([pixels, *Path(file).parts])
    note.parent.mkdir(exist_ok=True)
    note.touch()
    session.info[PENDING].append(note)


def _remove_notes(session: Session) -> None:
    for note in session.info[PENDING]:
        note.unlink(missing_ok=True)


def _same_patient(rows: Sequence[Photograph], new: Photograph) -> Photograph | None:
    """Return the row that has the same patient, or else one that does not contradict `new`."""
    same = [row for row in rows if (row.patient_key, row.scope) == (new.patient_key, new.scope)]
    compatible = [row for row in rows if not row.patient or not new.patient or row.patient_key == new.patient_key]
    return next(iter(same + compatible), None)


def _complete(row: Photograph, new: Photograph) -> None:
    """Add what a later file says and the row lacks. A stated patient also replaces a guess."""
    if new.patient and (not row.patient or (row.basis in GUESSES and new.basis not in GUESSES)):
        for column in WHO:
            setattr(row, column, getattr(new, column))
    for column in "name", "eye", "site", "age", "sex", "camera_model":
        setattr(row, column, getattr(row, column) or getattr(new, column) or "")


def _storable(text: str, length: int = MAX_IDENTIFIER) -> str:
    """Return the text as every database takes it. The end of a long path tells more than its start."""
    return printable(text[-length:])

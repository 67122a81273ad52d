"""Finding the photograph that a row of a table means."""

import re
from collections import defaultdict
from typing import TypeAlias

from sqlalchemy import Row, select
from sqlalchemy.orm import Session

from ocuflow.core.errors import OcuflowError
from ocuflow.core.spellings import parse_eye, plain, without_zero_decimals
from ocuflow.inference.files import IMAGE_SUFFIXES
from ocuflow.inference.people import patient_key
from ocuflow.records.grading_tables import Case
from ocuflow.records.schema import Photograph

Index: TypeAlias = dict[str, list[Row]]


def photographs_by_name(session: Session, task: str) -> Index:
    """Return a task's photographs under their digests, and under their files' bare names."""
    columns = Photograph.id, Photograph.name, Photograph.digest, Photograph.patient_key, Photograph.eye
    index = defaultdict(list)
    for photograph in session.execute(select(*columns).join(Case).where(Case.task == task)):
        for key in {photograph.digest, _bare(photograph.name)}:
            index[key].append(photograph)
    return index


def find_photograph(index: Index, image: str, digest: str = "", patient: str = "", eye: str = "") -> int:
    """Return the one photograph that fits all that is given, or raise an `OcuflowError`."""
    called = repr((image or digest)[:200])
    if not image and not digest:
        raise OcuflowError("expected an image's name or digest")
    found = index.get(digest.lower() or _bare(image), [])
    if not found:
        raise OcuflowError(f"no photograph {called}{' with this digest' if digest else ''} is in the records")
    if image and digest:  # as when one column has been sorted without the others
        found = [photograph for photograph in found if _bare(photograph.name) == _bare(image)]
    elif image:
        found = [photograph for photograph in found if _same_path(photograph.name, image)]
    if plain(patient):
        key = patient_key(without_zero_decimals(patient))
        found = [photograph for photograph in found if photograph.patient_key == key] or _unless(found, "patient_key")
    if parse_eye(eye):
        found = [photograph for photograph in found if photograph.eye == parse_eye(eye)] or _unless(found, "eye")
    if not found:
        raise OcuflowError(f"the photograph {called} is recorded with another folder, digest, patient or eye")
    if len(found) > 1:
        raise OcuflowError(f"{len(found)} photographs are called {called}; add a column `digest`, `patient` or `eye`")
    return found[0].id


def _unless(photographs: list[Row], column: str) -> list[Row]:
    """Return the photographs whose record leaves a column empty, and so contradicts nothing."""
    return [photograph for photograph in photographs if not getattr(photograph, column)]


def _parts(name: str) -> list[str]:
    """Return a path's folders and its bare name, in one case and without what spreadsheets do to numbers."""
    *folders, file = re.split(r"[/\\]", name.casefold())
    stem, _, suffix = file.rpartition(".")
    return [*folders, patient_key(stem if f".{suffix}" in IMAGE_SUFFIXES else without_zero_decimals(file))]


def _bare(name: str) -> str:
    return _parts(name)[-1]


def _same_path(one: str, other: str) -> bool:
    """Return whether two names are alike as far back as the shorter goes."""
    return all(ours == theirs for ours, theirs in zip(reversed(_parts(one)), reversed(_parts(other)), strict=False))

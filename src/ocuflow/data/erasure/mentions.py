"""Finding a patient in text whose layout is not known. In doubt, a row is somebody else's."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from posixpath import basename, splitext
from typing import Self

import pandas as pd

from ocuflow.data.sources.columns import is_patient_name
from ocuflow.data.sources.tables import HEADER_WITHIN, column_key
from ocuflow.inference.people import patient_key

MIN_WORD_LENGTH = 5  # a shorter identifier, like any number, may as well be an age, a grade or a count


@dataclass(frozen=True)
class Mentions:
    """The names that only the patient has, as `patient_key` spells them."""

    words: frozenset[str] = frozenset()  # which mean them wherever they stand
    identifiers: frozenset[str] = frozenset()  # which mean them in a column of patients

    @classmethod
    def of(cls, theirs: pd.DataFrame, others: pd.DataFrame) -> Self:
        """Return what tells some images from all others, by their `image` and `identifier`."""
        identifiers = _keys(theirs.identifier) - _keys(others.identifier)
        names = identifiers | (_file_names(theirs.image) - _file_names(others.image))
        words = {name for name in names if len(name) >= MIN_WORD_LENGTH and not name.isdecimal()}
        return cls(frozenset(words), frozenset(identifiers))

    def __or__(self, other: Self) -> Self:
        return type(self)(self.words | other.words, self.identifiers | other.identifiers)

    def rows_in(self, rows: Sequence[Sequence[str]]) -> list[int]:
        """Return the numbers, from 1, of the rows in which a whole cell names them."""
        columns: set[int] = set()
        for row in rows[:HEADER_WITHIN]:
            columns |= {i for i, cell in enumerate(row) if is_patient_name(cell) or column_key(cell) == "mrn"}

        def names_them(column: int, cell: str) -> bool:
            name = patient_key(basename(cell.replace("\\", "/")))
            return name in self.words or (column in columns and patient_key(cell) in self.identifiers)

        return [number for number, row in enumerate(rows, 1) if any(map(names_them, range(len(row)), row))]

    def are_in(self, line: str) -> bool:
        """Return whether a line of a log names them."""
        patterns = [*map(re.escape, self.words), *(f"patient 0*{re.escape(name)}" for name in self.identifiers)]
        return any(re.search(rf"(?<![\w-])0*{pattern}(?![\w-])", line.casefold()) for pattern in patterns)


def _keys(names: Iterable[str]) -> set[str]:
    return set(map(patient_key, set(names))) - {""}


def _file_names(images: pd.Series) -> set[str]:
    names = [basename(image) for image in images if "#" not in image]  # an archive's rows are numbered anew
    return _keys([*names, *(splitext(name)[0] for name in names)])

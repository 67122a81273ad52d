"""Keeping a patient's visits in one split, where a name that was taken for the patient may be that of a visit.

Prediction must never join two patients, so it keeps `17/2024-01-31/left.jpg` and `17/2025-02-01/left.jpg` apart. For a
split the danger is the reverse, and joining too many costs little.
"""

import re

import pandas as pd

from ocuflow.inference.file_names import DATE
from ocuflow.inference.people import GUESSES, MANY_FOLDERS, MANY_PATIENTS

VISIT = rf"(?:{DATE.pattern})(?:[-_ T][\d_.-]+)?|(?:visit|v|session|exam)[-_ ]?\d+"
VISIT_ALONE = re.compile(VISIT, re.IGNORECASE)
VISIT_AT_END = re.compile(rf"[-_ ](?:{VISIT})$", re.IGNORECASE)


def split_identifiers(people: pd.DataFrame) -> pd.Series:
    """Return the identifier by which to split each row of `identify`'s table. One that was stated stays as it is."""
    guessed = people[people.basis.isin(GUESSES)]
    identifiers = people.identifier.copy()
    for owners in _names_without_visits(guessed), _patient_folders(guessed):
        if owners.nunique() >= MANY_PATIENTS:  # a few are sites or cameras
            identifiers[owners.index] = owners
    return identifiers


def _names_without_visits(guessed: pd.DataFrame) -> pd.Series:
    """Return the patient in names such as `17_20240131` and `17_v2`."""
    stripped = guessed.identifier.map(lambda name: VISIT_AT_END.sub("", name))
    return stripped[(stripped != guessed.identifier) & (stripped != "")]


def _patient_folders(guessed: pd.DataFrame) -> pd.Series:
    """Return the folder of each image whose identifier is a visit, or a number that starts anew in every folder."""
    folders = guessed.scope.map(lambda scope: scope.rpartition("/")[2])
    is_visit = guessed.identifier.map(_is_visit).astype(bool)
    is_widespread = folders.groupby(guessed.identifier).transform("nunique") > MANY_FOLDERS
    folders_outnumber_names = folders.nunique() > guessed.identifier.nunique()
    is_counter = is_widespread & folders_outnumber_names
    may_be_patient = (folders != "") & ~folders.map(_is_visit).astype(bool)
    return folders[(is_visit | is_counter) & may_be_patient]


def _is_visit(name: str) -> bool:
    return bool(VISIT_ALONE.fullmatch(name))

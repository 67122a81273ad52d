"""Who is who: the one rule, for training and prediction, that gives an image its patient and eye.

A table outranks the user's pattern, the pattern a DICOM header, and the header a guess from the file's name.
A patient is an identifier within a scope: a site, an issuer or, for a guess, the folder.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from posixpath import basename, dirname
from typing import Any

import pandas as pd

from ocuflow.core import spellings as cells
from ocuflow.core.spellings import counted
from ocuflow.inference.file_names import is_generic, read_name

TABLE = "the table"
PATTERN = "--patient-pattern"
HEADER = "DICOM headers"
NAME = "file names (a guess)"
FOLDER = "folder names (a guess)"
GUESSES = (NAME, FOLDER)

STATEMENTS = ["patient", "site", "eye", "header_patient", "header_issuer", "header_eye"]
COLUMNS = ["patient", "eye", "basis", "identifier", "scope"]
MANY_FOLDERS = 5  # a name that most files share, across more folders than this, is nobody's
MANY_PATIENTS = 10  # among this many, somebody would have both eyes


@dataclass(frozen=True)
class Identity:
    identifier: str = ""
    scope: str = ""
    basis: str = ""  # what says so

    @property
    def key(self) -> tuple[str, str, bool]:
        return patient_key(self.identifier), self.scope.casefold(), self.basis in GUESSES


NOBODY = Identity()


def patient_key(identifier: str) -> str:
    """Return an identifier without what spreadsheets and typists change: leading zeros and letter case."""
    return re.sub(r"^0+(?=.)", "", unicodedata.normalize("NFKC", identifier).strip().casefold())


def identify(images: pd.DataFrame, pattern: str | None, labels: Collection[str] = ()) -> pd.DataFrame:
    """Return each image's `patient`, `eye`, `basis`, `identifier` and `scope`, empty where nothing says.

    `images` has the column `image`, a POSIX path, and may have those in STATEMENTS and a boolean `unreadable`.
    `labels` are the names of classes, which tell no patients apart. Each patient gets one name that nobody else has.
    """
    statements = images.reindex(columns=["image", *STATEMENTS]).astype(object).fillna("")
    statements["unreadable"] = images.get("unreadable", False)
    people = identify_rows(statements.to_dict("records"), pattern, labels)
    return pd.DataFrame(people, index=images.index, columns=COLUMNS, dtype=str)


def identify_rows(rows: Sequence[dict[str, Any]], pattern: str | None, labels: Collection[str]) -> list[dict[str, str]]:
    """Do as `identify` does, for rows that have every column. For a few images, a table would cost most of the time."""
    rows = _without_placeholder_zeros(rows)
    paths = [row["image"] for row in rows]
    matches = [_match(pattern, path) for path in paths]
    stated = _fill_blank_scopes(list(map(_stated, rows, matches)))
    guessed, guessed_eyes = _guess(paths, {cells.plain(label) for label in labels})
    identities = _combine(paths, stated, guessed, [row["unreadable"] for row in rows])

    people = []
    for row, match, guessed_eye, identity, name in zip(
        rows, matches, guessed_eyes, identities, _display_names(identities), strict=True
    ):
        pattern_eye = cells.EYES.get(cells.plain(match.get("eye", "")), "")
        eye = row["eye"] or pattern_eye or row["header_eye"] or guessed_eye
        people.append({"patient": name, "eye": eye, **vars(identity)})
    return people


def describe(people: pd.DataFrame) -> list[str]:
    """Return what `identify` understood, in sentences that name nobody."""
    known = people[people.patient != ""]
    counts = known.groupby("basis").patient.nunique()
    found = [f"{count:,} from {basis}" for basis, count in counts.items()]
    if len(known) < len(people):
        found.append(f"none for {counted(len(people) - len(known), 'image')}")
    lines = [f"Patients: {', '.join(found)}."]

    patients_by_identifier = known.groupby(known.identifier.map(patient_key)).patient.nunique()
    reused = (patients_by_identifier > 1).sum()
    if reused:
        lines.append(
            f"Used by a patient at each of several sites, issuers or folders: {counted(reused, 'identifier')}."
        )
    eyes = people.eye.replace("", "not known").value_counts().sort_index()
    return [*lines, f"Eyes: {', '.join(f'{count:,} {eye}' for eye, count in eyes.items())}."]


def doubts(people: pd.DataFrame) -> bool:
    """Return whether guessed identifiers may count images or visits, and not patients."""
    guessed = people[people.basis.isin(GUESSES)]
    eyes = guessed[guessed.eye != ""].groupby("identifier").eye.nunique()
    eyes_never_meet = len(eyes) >= MANY_PATIENTS and eyes.max() == 1 and guessed.eye.nunique() > 1
    has_two_numbers = guessed.identifier.str.contains(r"\d\D+\d").any()
    has_nested_folders = guessed.scope[guessed.basis == FOLDER].nunique() > 1
    return bool(eyes_never_meet or has_two_numbers or has_nested_folders)


def _without_placeholder_zeros(rows: Sequence[dict[str, Any]]) -> Sequence[dict[str, Any]]:
    """Return the rows without an anonymiser's zeros in headers. An export that also has a patient 1 counts from 0."""
    keys = [patient_key(row["header_patient"]) for row in rows]
    if "1" in keys:
        return rows
    return [row | {"header_patient": ""} if key == "0" else row for row, key in zip(rows, keys, strict=True)]


def _match(pattern: str | None, path: str) -> dict[str, str]:
    """Return the pattern's groups in the file's name, or else in its path. Without a name, the first is the patient."""
    match = pattern and (re.search(pattern, basename(path)) or re.search(pattern, path))
    if not match:
        return {}
    return {"patient": match[1] or ""} | match.groupdict("")


def _stated(row: dict[str, str], match: dict[str, str]) -> Identity:
    for identifier, basis in (row["patient"], TABLE), (match.get("patient"), PATTERN):
        if identifier:
            header_agrees = patient_key(identifier) == patient_key(row["header_patient"])
            issuer = row["header_issuer"] if header_agrees else ""
            return Identity(identifier, match.get("site") or row["site"] or issuer, basis)
    if row["header_patient"]:
        return Identity(row["header_patient"], row["header_issuer"] or row["site"], HEADER)
    return NOBODY


def _fill_blank_scopes(identities: list[Identity]) -> list[Identity]:
    """Return the identities with a missing site filled in, where only one site uses the identifier."""
    scopes = _only_values((patient_key(one.identifier), one.scope) for one in identities if one.scope)
    return [one if one.scope else replace(one, scope=scopes.get(patient_key(one.identifier), "")) for one in identities]


def _guess(paths: list[str], labels: Collection[str]) -> tuple[list[Identity], list[str]]:
    """Return the patient and the eye that each path suggests."""
    names = [read_name(basename(path), labels) for path in paths]
    folders = {folder: _identifying_folders(folder, labels) for folder in set(map(dirname, paths))}
    places: dict[str, list[tuple[str, ...]]] = defaultdict(list)  # by the patient in a name, and by the whole name
    for path, name in zip(paths, names, strict=True):
        places[name.patient or basename(path)].append(folders[dirname(path)])
    spread = {text: len(set(found)) for text, found in places.items()}

    identities = []
    eyes = []
    for path, name in zip(paths, names, strict=True):
        folder = folders[dirname(path)]
        text = name.patient or basename(path)
        is_everybodys = spread[text] > MANY_FOLDERS and len(places[text]) > len(paths) / 2
        is_numbered = re.search(r"\d", text.rpartition(".")[0]) and spread[text] == 1  # as a camera counts its images
        if name.patient and not is_everybodys:
            identities.append(Identity(name.patient, "/".join(folder), NAME))
        elif name.eye and folder and not is_numbered:
            identities.append(Identity(folder[-1], "/".join(folder[:-1]), FOLDER))
        else:
            identities.append(NOBODY)
        eyes.append(name.eye or _eye_of_folder(basename(dirname(path))))
    return identities, eyes


def _identifying_folders(folder: str, labels: Collection[str]) -> tuple[str, ...]:
    """Return the folders on a path that could tell patients apart: those not named for a class, split or eye."""

    def is_identifying(name: str) -> bool:
        plain = cells.plain(name)
        is_class = plain in labels or f"class_{plain}" in labels
        is_split = not cells.SPLIT_NAMES.keys().isdisjoint(re.findall("[a-z]+", plain))
        return not (is_class or is_split or _eye_of_folder(name) or is_generic(name))

    return tuple(filter(is_identifying, folder.split("/")))


def _eye_of_folder(name: str) -> str:
    return cells.EYES.get(re.sub(r"[\W_]*eyes?$", "", name.casefold()), "")


def _combine(
    paths: list[str], stated: list[Identity], guessed: list[Identity], unreadable: list[bool]
) -> list[Identity]:
    """Return what is stated of each file, or else what its neighbours' headers say, or else the guess."""
    may_guess = not any(identity.basis in (TABLE, PATTERN) for identity in stated)  # those need not fit the names
    with_header = [row for row in zip(paths, stated, guessed, strict=True) if row[1].basis == HEADER]
    identities = {identity.key: identity for _, identity, _ in with_header}
    by_name = _only_values((guess.key, identity.key) for _, identity, guess in with_header if guess != NOBODY)
    by_folder = _only_values((dirname(path), identity.key) for path, identity, _ in with_header)
    names_match_headers = {dirname(path) for path, identity, guess in with_header if guess.key[0] == identity.key[0]}

    def choose(path: str, identity: Identity, guess: Identity, is_unreadable: bool) -> Identity:
        if identity != NOBODY:
            return identity
        if guess.key in by_name:
            return identities[by_name[guess.key]]
        is_someone_elses = guess != NOBODY and dirname(path) in names_match_headers
        if is_unreadable and dirname(path) in by_folder and not is_someone_elses:
            return identities[by_folder[dirname(path)]]
        return guess if may_guess else NOBODY

    return list(map(choose, paths, stated, guessed, unreadable))


def _only_values(pairs: Iterable[tuple]) -> dict:
    """Return the value of each key that has exactly one."""
    values = defaultdict(set)
    for key, value in pairs:
        values[key].add(value)
    return {key: found.pop() for key, found in values.items() if len(found) == 1}


def _display_names(identities: list[Identity]) -> list[str]:
    """Return one spelling for each patient, with the scope where several patients have the identifier."""
    spellings = sorted(set(identities), key=lambda one: (one.identifier, one.scope))
    patients = {one.key: one for one in reversed(spellings)}  # so that the first spelling is kept
    namesakes = defaultdict(list)
    for key, patient in patients.items():
        namesakes[key[0]].append(patient)

    names = {}
    for group in namesakes.values():
        levels = zip(*(patient.scope.split("/") for patient in group), strict=False)
        shared_folders = len(list(takewhile(lambda level: len(set(level)) == 1, levels)))
        for patient in group:
            scope = patient.scope.split("/")[shared_folders:]
            is_mixed = patient.basis in GUESSES and any(other.basis not in GUESSES for other in group)
            name = "/".join([*filter(None, scope), patient.identifier])
            names[patient.key] = f"{name} (by name)" if is_mixed else name
    return [names[identity.key] for identity in identities]

"""Whose the photographs are that graders add to a dataset."""

from collections import defaultdict

import pandas as pd

from ocuflow.core.spellings import plain
from ocuflow.inference.people import GUESSES, NAME, patient_key

SERVICE = "graded photographs"  # the basis of a patient whom no export has
NOBODY = dict.fromkeys(["patient", "basis", "identifier", "scope"], "")

Person = dict[str, str]  # a row of `people.identify`'s table


def with_graded_patients(people: pd.DataFrame, graded: pd.DataFrame) -> pd.DataFrame:
    """Return the table that `people.identify` made of an export, with a row for each graded photograph.

    These state a `patient`, `site` and `eye`, but do not change how the export's own images are read. A photograph is
    that of the export's patient with its identifier, unless their sites differ. If it fits several, it is nobody's.
    """
    if graded.empty:
        return people
    namesakes: dict[str, list[Person]] = defaultdict(list)
    for person in people.loc[people.patient != "", list(NOBODY)].drop_duplicates("patient").to_dict("records"):
        namesakes[patient_key(person["identifier"])].append(person)
    # Where the export's names may be those of visits, so may these.
    basis = NAME if people.basis.isin(GUESSES).any() else SERVICE

    rows = {}
    sites_first = graded.sort_values("site", ascending=False, kind="stable")
    for row, identifier, site, eye in sites_first[["patient", "site", "eye"]].itertuples():
        known = namesakes[patient_key(identifier)]
        fitting = _at_site(known, site)
        if identifier and not fitting:
            name = f"{site}/{identifier}" if known else identifier
            fitting = [{"patient": name, "basis": basis, "identifier": identifier, "scope": site}]
            known += fitting
        is_clear = len({plain(_site_of(person)) for person in fitting}) == 1
        rows[row] = (fitting[0] if is_clear else NOBODY) | {"eye": eye}
    return pd.concat([people, pd.DataFrame.from_dict(rows, "index", dtype=str)]).sort_index()


def _at_site(namesakes: list[Person], site: str) -> list[Person]:
    """Return those at this very site, or else those whose site does not contradict it."""
    same = [person for person in namesakes if plain(_site_of(person)) == plain(site)]
    return same or [person for person in namesakes if not site or not _site_of(person)]


def _site_of(person: Person) -> str:
    return "" if person["basis"] in GUESSES else person["scope"]  # a guess has its folder there

"""Who is meant by a name: every place where a workspace has that identifier, and which of them are one person."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from ocuflow.core.errors import OcuflowError
from ocuflow.core.spellings import counted, plain
from ocuflow.data.erasure import Roster
from ocuflow.data.identities import hash_name
from ocuflow.data.linking import components
from ocuflow.inference.people import GUESSES, patient_key

EXPORT = "export"
EARLIER = "earlier versions"
SERVICE = "service"
NO_SITE = "-"

# A row for each image. `who` is the same for the rows that their origin takes for one patient, and `name` and `site`
# are for the user to read. `identifier` and `scope`, the stated site, are hashed as in the record of identities.
COLUMNS = ["origin", "dataset", "who", "name", "site", "identifier", "scope", "image", "digest"]


class NobodyFound(OcuflowError):
    """No patient has the name."""


@dataclass(frozen=True)
class Query:
    """An identifier, `SITE/IDENTIFIER`, `DATASET/IDENTIFIER` or the name of an image, with what narrows it down."""

    patient: str
    dataset: str | None = None
    site: str | None = None

    @property
    def command(self) -> str:
        options = {"--dataset": self.dataset, "--site": self.site}
        given = [f"{option}={value}" for option, value in options.items() if value is not None]
        return shlex.join(["ocuflow", "data", "forget", self.patient, *given])


def find_sightings(
    query: Query, rosters: Mapping[str, Roster], served: pd.DataFrame, record: pd.DataFrame
) -> pd.DataFrame:
    """Return the rows of the one person whom the query fits. `served` has the service's photographs."""
    tables = [_in_export(name, roster.images) for name, roster in rosters.items()]
    earlier = _in_earlier_versions(record, rosters)
    tables += [earlier[~earlier.digest.isin(served.digest)], _in_service(served)]
    everybody = pd.concat([table.reindex(columns=COLUMNS, fill_value="") for table in tables], ignore_index=True)
    fits = _fits(query, everybody)
    namesakes = everybody[fits | everybody.identifier.isin(set(everybody.identifier[fits]) - {""})]
    if namesakes.empty:
        raise NobodyFound(f"no dataset and no recorded photograph has a patient {query.patient!r}")

    persons = pd.Series(_persons(namesakes, record), namesakes.index)
    is_chosen = fits[namesakes.index]
    if query.dataset is not None:
        is_chosen &= namesakes.dataset == query.dataset
    if query.site is not None:
        sites = namesakes.scope.where(namesakes.scope != "", namesakes.site.map(hash_name))
        is_chosen &= sites == hash_name("" if query.site == NO_SITE else plain(query.site))
    if persons[is_chosen].nunique() != 1:
        problem = "several patients fit" if is_chosen.any() else "the options fit nobody called"
        choices = [f"  {describe(rows)}" for _, rows in namesakes.groupby(persons)]
        hint = f"Choose one by the name shown, or with --dataset NAME or --site SITE ({NO_SITE} for none):"
        raise OcuflowError("\n".join([f"{problem} {query.patient!r}, and nothing was deleted. {hint}", *choices]))
    return namesakes.assign(is_theirs=persons == persons[is_chosen].iloc[0])


def describe(sightings: pd.DataFrame) -> str:
    """Return where a person is, in words that name them."""
    parts = []
    for (origin, dataset, name, site), rows in sightings.groupby(["origin", "dataset", "name", "site"], sort=False):
        place = {EXPORT: dataset, EARLIER: f"earlier versions of {dataset}", SERVICE: "the service"}[str(origin)]
        words = [repr(name) if name else "", f"at {site}" if site else "", f"in {place}"]
        parts.append(
            f"{' '.join(filter(None, words))} ({counted(len(rows.drop_duplicates(['image', 'digest'])), 'image')})"
        )
    return ", and ".join(parts)


def _in_export(dataset: str, images: pd.DataFrame) -> pd.DataFrame:
    stated = images.scope.where(~images.basis.isin(GUESSES), "")
    return images.assign(
        origin=EXPORT,
        dataset=dataset,
        who=f"{dataset} " + images.person,
        name=images.patient,
        site=images.scope.where(images.patient.str.contains("/"), stated),  # a folder may tell namesakes apart
        identifier=images.identifier.map(hash_name),
        scope=stated.map(hash_name),
    )


def _in_earlier_versions(record: pd.DataFrame, rosters: Mapping[str, Roster]) -> pd.DataFrame:
    """Return the pictures that have left their dataset. One that is still there says for itself whose it is."""
    is_present = pd.Series(False, record.index)
    for name, roster in rosters.items():
        own = record[record.dataset == name]
        is_present[own.index] = own.picture.isin(own.picture[own.digest.isin(roster.images.digest)])
    gone = record[~is_present].drop_duplicates(["dataset", "picture"], keep="last")
    return gone.assign(origin=EARLIER, who="earlier " + gone.dataset + gone.patient + gone.scope)


def _in_service(served: pd.DataFrame) -> pd.DataFrame:
    identifiers = served.patient.map(hash_name).astype(str)
    scopes = served.site.map(hash_name).astype(str)
    who = "served " + served.dataset + identifiers.mask(identifiers == "", served.digest) + scopes
    return served.assign(origin=SERVICE, who=who, name=served.patient, identifier=identifiers, scope=scopes)


def _fits(query: Query, sightings: pd.DataFrame) -> pd.Series:
    def is_called(text: str) -> pd.Series:
        is_shown_so = sightings.name.map(patient_key) == patient_key(text)
        return (is_shown_so | (sightings.identifier == hash_name(text))) & bool(patient_key(text))

    place, _, rest = query.patient.partition("/")
    is_there = (sightings.dataset == place) | (sightings.scope == hash_name(plain(place)))
    is_image = (sightings.image == query.patient) & (sightings.image != "")
    return is_called(query.patient) | (is_there & is_called(rest)) | is_image


def _persons(sightings: pd.DataFrame, record: pd.DataFrame) -> list[int]:
    """Return a number for each row's person. Namesakes are one if they share a picture or a stated site."""
    pictures = sightings.digest.map(record.drop_duplicates("digest").set_index("digest").picture).astype(object)
    shown = sightings.assign(picture=pictures.fillna(sightings.digest))[sightings.digest != ""]
    at_site = sightings[sightings.scope != ""]
    links = [(shown.who, shown.identifier + shown.picture), (at_site.who, at_site.identifier + at_site.scope)]
    joins = _joins(sightings.drop_duplicates("who"))
    return components([*links, (joins.who, joins.joined)], [sightings.who])[0].tolist()


def _joins(patients: pd.DataFrame) -> pd.DataFrame:
    """Return, for each patient who is in no export, the one of their dataset whose site does not contradict theirs."""
    pairs = []
    known = patients[patients.origin == EXPORT]
    for row in patients[patients.origin != EXPORT].sort_values("scope", ascending=False).index:
        who, dataset, identifier, scope = patients.loc[row, ["who", "dataset", "identifier", "scope"]]
        namesakes = known[(known.dataset == dataset) & (known.identifier == identifier)]
        fitting = namesakes[namesakes.scope == scope]
        if fitting.empty:
            fitting = namesakes[(namesakes.scope == "") | (scope == "")]
        if len(fitting) == 1:
            pairs.append((who, scope, fitting.who.iloc[0]))
        elif fitting.empty:
            known = pd.concat([known, patients.loc[[row]]])
    joins = pd.DataFrame(pairs, columns=["who", "scope", "joined"], dtype=str)

    # A patient without a site cannot be the namesake at each of two sites, and nothing says which one they are.
    stated = joins[joins.scope != ""]
    is_disputed = stated.groupby("joined").scope.transform("nunique") > 1
    return joins.drop(stated.index[is_disputed])

"""The record of every picture and patient that a workspace has seen, and of their splits. It only grows.

A *picture* is known by its pixels, whatever file holds it. A *person* is all the patients, in any export, who are
linked by a picture or an identifier, and so may be one human being. Persons are kept for each split rule apart, so a
new seed starts afresh. Identifiers are stored as digests.
"""

import hashlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from ocuflow.data.duplicates import Descriptors, recognise
from ocuflow.data.linking import components, person_links
from ocuflow.data.settings import SplitRule
from ocuflow.data.split import RANKS, PastSplits
from ocuflow.inference.people import patient_key

KEYS = [
    "dataset",
    "rule",  # the shares and seed of the split
    "digest",  # of the file
    "picture",
    "person",
    "patient",
    "identifier",
    "scope",  # the site or issuer, if one was stated
    "given",  # the split that the source stated, if any
    "split",  # the image's split, even if it was left out
    "used",  # whether the image was not left out
]
TYPES = dict.fromkeys(KEYS, str) | {"used": bool, "descriptor": object}  # only a file's first row describes it


def no_rows() -> pd.DataFrame:
    return pd.DataFrame(columns=list(TYPES)).astype(TYPES)


def rule_name(rule: SplitRule) -> str:
    """Return a split rule as the record's column `rule` has it."""
    return f"val {rule.val}, test {rule.test}, seed {rule.seed}"


def union(tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """Return the rows of several copies of the record, each once."""
    rows = pd.concat([no_rows(), *tables], ignore_index=True).astype(TYPES)
    is_described = rows.descriptor != b""
    describes_first = is_described & ~rows[["dataset", "digest"]].assign(is_described=is_described).duplicated()
    rows["descriptor"] = rows.descriptor.where(describes_first, b"")
    return rows[describes_first | ~rows.duplicated(KEYS)].reset_index(drop=True)


@dataclass(frozen=True)
class Identities:
    """The whole workspace's record, as one dataset sees it under its present split rule."""

    dataset: str = ""
    rule: SplitRule = field(default_factory=SplitRule)
    rows: pd.DataFrame = field(default_factory=no_rows)

    @property
    def own_rows(self) -> pd.DataFrame:
        return self.rows[self.rows.dataset == self.dataset]

    def pictures(self, images: pd.DataFrame) -> pd.Series:
        """Return the picture in each of `images`, by their `digest` and `descriptor`. A new one takes its digest."""
        pictures = images.digest.map(_mapping(self.rows.digest, self.rows.picture))
        is_new = pictures.isna() & (images.descriptor != b"")
        # Pictures that are still there have been compared with the new ones already, and in more detail.
        gone = self.rows[(self.rows.descriptor != b"") & ~self.rows.picture.isin(pictures.dropna())]
        places = recognise(Descriptors.of(images.descriptor[is_new]), Descriptors.of(gone.descriptor))
        is_recognised = places >= 0
        recognised = pd.Series(gone.picture.to_numpy()[places[is_recognised]], images.index[is_new][is_recognised])
        return pictures.astype(object).fillna(recognised).fillna(images.digest).astype(str)

    def recall(self, images: pd.DataFrame, copies: np.ndarray) -> tuple[pd.Series, PastSplits]:
        """Return each image's person, and what is known of that person's splits.

        `images` has `picture`, `patient`, `identifier`, `scope` and `given`. `copies` are pairs of its rows.
        """
        past = self._under_rule()
        images = _with_hashed_names(images)
        persons, past_persons = self._persons(images, copies, past)
        images = images.assign(person=persons)
        past = past.assign(person=past_persons, rank=past.split.map(RANKS).astype(float))
        own = past[past.dataset == self.dataset]

        def lowest_rank(rows: pd.DataFrame, *keys: str) -> pd.Series:
            lowest = rows.groupby(list(keys), as_index=False)["rank"].min()
            return images[list(keys)].merge(lowest, how="left")["rank"].set_axis(images.index)

        elsewhere = past[(past.dataset != self.dataset) & past.used]
        undisputed = elsewhere[elsewhere.groupby("person")["rank"].transform("nunique") == 1]
        limit = lowest_rank(own[own.used], "person")
        return persons, PastSplits(
            last=lowest_rank(own, "person", "given", "patient").fillna(lowest_rank(own, "person", "given")),
            usual=limit.fillna(lowest_rank(own, "person")).fillna(lowest_rank(undisputed, "person")),
            limit=limit,
        )

    def extended(self, images: pd.DataFrame) -> Self:
        """Return the record with `images` in it. They have all its columns but `dataset` and `rule`."""
        images = _with_hashed_names(images[images.digest != ""])
        new = images.assign(dataset=self.dataset, rule=rule_name(self.rule))[list(TYPES)]
        return replace(self, rows=union([self.rows, new]))

    def seen(self, digests: pd.Series, seen_digests: Collection[str]) -> pd.Series:
        """Return which files show a person who is also in one of the files that a model has seen."""
        rows = self.rows
        is_current = (rows.rule == rule_name(self.rule)) | (rows.dataset != self.dataset)
        compared = {self.dataset, *rows.dataset[rows.digest.isin(seen_digests)]}
        links = person_links(rows, is_current, compared)
        persons, seen_persons = components(links, [digests, pd.Series(list(seen_digests), dtype=str)])
        return pd.Series(np.isin(persons, seen_persons), digests.index)

    def test_rows(self) -> pd.Series:
        """Return, for each of the dataset's rows under its present rule, whether its person is in the test split."""
        own = self.own_rows[self.own_rows.rule == rule_name(self.rule)]
        ranks = own.split.map(RANKS).astype(float)
        lowest = ranks.groupby(own.person).transform("min")  # nobody moves towards the test split
        lowest_used = ranks.where(own.used).groupby(own.person).transform("min")
        return lowest_used.fillna(lowest) == RANKS["test"]

    def _under_rule(self) -> pd.DataFrame:
        return self.rows[self.rows.rule == rule_name(self.rule)]

    def _persons(self, images: pd.DataFrame, copies: np.ndarray, past: pd.DataFrame) -> tuple[pd.Series, np.ndarray]:
        """Return the person of each image and of each past row. A person is named by their first picture."""
        # Only a stated scope counts here, since one name in two folders may be one patient on two visits.
        patients = "patient " + images.identifier + images.scope
        is_known = images.identifier != ""
        has_picture = is_known & (images.picture != "")
        namesakes = self._namesakes(images[is_known].assign(key=patients), past)
        links = [
            (past.person, past.picture),
            (patients[has_picture], images.picture[has_picture]),
            (images.picture.iloc[copies[:, 0]], images.picture.iloc[copies[:, 1]]),
            (namesakes.key, namesakes.person),
        ]
        now, before = components(links, [patients, past.person])
        names = _first_by(now[has_picture], images.picture[has_picture])
        names |= _first_by(before, past.person)  # a recorded person keeps their name
        persons = pd.Series(now, images.index).map(names).fillna(patients)
        return persons.astype(str), pd.Series(before).map(names).astype(str).to_numpy()

    def _namesakes(self, images: pd.DataFrame, past: pd.DataFrame) -> pd.DataFrame:
        """Return the recorded persons who had each patient's identifier.

        Only pictures that are gone count. One that is still there says for itself whose it is, even after an export
        has numbered its patients anew.
        """
        gone = past[(past.dataset == self.dataset) & ~past.picture.isin(images.picture)]
        gone = gone[["identifier", "scope", "person"]].drop_duplicates()
        patients = images[["identifier", "scope", "key"]].drop_duplicates()
        pairs = patients.merge(gone, on="identifier", suffixes=("", "_then"))
        site_may_be_renamed = ~pairs.scope_then.isin(images.scope) | (pairs.scope == "") | (pairs.scope_then == "")
        return pairs[(pairs.scope == pairs.scope_then) | site_may_be_renamed]


def _with_hashed_names(images: pd.DataFrame) -> pd.DataFrame:
    """Return the images with a digest in place of every name that could identify a patient."""
    hashed = {}
    for column in "patient", "identifier", "scope":
        digests = {name: hash_name(name) for name in images[column].unique().tolist()}
        hashed[column] = images[column].map(digests).astype(str)
    return images.assign(**hashed)


def hash_name(name: str) -> str:
    """Return a patient, an identifier or a site as the record has it."""
    return hashlib.sha256(patient_key(name).encode()).hexdigest()[:16] if name else ""


def _first_by(numbers: np.ndarray, names: pd.Series) -> dict[int, str]:
    """Return each component's first name in alphabetical order."""
    order = names.argsort().to_numpy()[::-1]
    return dict(zip(numbers[order].tolist(), names.iloc[order].tolist(), strict=True))


def _mapping(keys: pd.Series, values: pd.Series) -> pd.Series:
    """Return the first value of each key, by that key."""
    return values.set_axis(keys)[~keys.duplicated().to_numpy()]

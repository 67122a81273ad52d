"""Which files show one person, over all the datasets in the record of identities."""

from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ocuflow.data.duplicates import Descriptors, recognise

Links = tuple[pd.Series, pd.Series]  # each name in the first is linked to the one in its place in the second


def components(links: list[Links], queries: list[pd.Series]) -> list[np.ndarray]:
    """Return a number for each name in each query, the same for names that are linked however indirectly."""
    starts = pd.concat([start for start, _ in links])
    ends = pd.concat([end for _, end in links])
    parts = [starts, ends, *queries]
    codes, names = pd.factorize(pd.concat(parts))
    start_codes, end_codes, *query_codes = np.split(codes, np.cumsum([len(part) for part in parts])[:-1])
    graph = coo_array((np.ones(len(starts)), (start_codes, end_codes)), shape=(len(names), len(names)))
    numbers = connected_components(graph, directed=False)[1]
    return [numbers[found] for found in query_codes]


def person_links(record: pd.DataFrame, is_current: pd.Series, compared: Collection[str]) -> list[Links]:
    """Return the links that join the digests of one person's files.

    Persons are taken from the rows that `is_current` marks. The pictures of the `compared` datasets are also matched
    with each other, as far as the record describes them, since each may have been recorded without the other at hand.
    """
    current = record[is_current]
    return [
        (record.digest, record.picture),
        (current.person, current.picture),
        _same_site_and_identifier(current),
        *_copies_between(record, compared),
    ]


def _same_site_and_identifier(record: pd.DataFrame) -> Links:
    """Return the pictures of each patient whom several datasets state with one identifier at one site."""
    # An export may have numbered its patients anew, so only a picture's latest identifier counts.
    latest = record.drop_duplicates(["dataset", "picture"], keep="last")
    stated = latest[latest.scope != ""]
    patients = "patient " + stated.identifier + stated.scope
    is_shared = stated.dataset.groupby(patients).transform("nunique") > 1
    return patients[is_shared], stated.picture[is_shared]


def _copies_between(record: pd.DataFrame, datasets: Collection[str]) -> Iterator[Links]:
    described = record[record.descriptor != b""]
    names = sorted(datasets)
    for number, name in enumerate(names[1:], start=1):
        earlier = described[described.dataset.isin(names[:number])]
        own = described[(described.dataset == name) & ~described.picture.isin(earlier.picture)]
        places = recognise(Descriptors.of(own.descriptor), Descriptors.of(earlier.descriptor))
        is_copy = places >= 0
        yield own.picture[is_copy], earlier.picture.iloc[places[is_copy]]

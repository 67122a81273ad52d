"""No person crosses splits between the datasets of a task, and nobody is joined to a stranger."""

import functools

import networkx as nx
import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st
from support import fundus

from ocuflow.core.task_spec import UNKNOWN, TaskSpec
from ocuflow.data.combining import CROSSES_DATASETS, Part, combine, labelled_rows
from ocuflow.data.duplicates import describe
from ocuflow.data.identities import Identities, union
from ocuflow.data.manifest import COLUMNS, OK, usable
from ocuflow.data.settings import SplitRule
from ocuflow.data.split import RANKS, split_of
from ocuflow.data.targets import targets_of
from ocuflow.inference.preprocessing import Preprocessing


@functools.cache
def descriptor(picture):
    return describe(Preprocessing("fundus", 128).frame(fundus(picture)), "fundus")


def recorded(name, owners, site="", seed=0, train_only=False, labels=("normal", "amd")):
    """Return a dataset and its record, made with no other at hand. `owners` has the patient of each picture."""
    rule = SplitRule(val=0.3, test=0.3, seed=seed)
    rows = pd.DataFrame({"number": list(owners), "patient": [str(patient) for patient in owners.values()]})
    rows = rows.assign(
        image=rows.number.astype(str),
        digest=name + rows.number.astype(str),  # every dataset has its own file of a picture
        group=rows.patient,
        identifier=rows.patient,
        split=rows.patient.map(lambda patient: split_of(patient, rule)),
        labels=np.take(labels, rows.number % 2),
        status=OK,
    )
    images = rows.assign(picture=rows.digest, person=rows.digest.groupby(rows.patient).transform("min"))
    images = images.assign(scope=site, given="", used=True, descriptor=rows.number.map(descriptor))
    part = Part(name, f"data/{name}", rule, rows.reindex(columns=COLUMNS, fill_value=""), labels, train_only)
    return part, Identities(name, rule).extended(images).rows


def combined(*datasets):
    parts = [part for part, _ in datasets]
    return combine(parts, union(record for _, record in datasets))


DATASETS = st.fixed_dictionaries(
    {
        "owners": st.dictionaries(st.integers(0, 24), st.integers(1, 9), min_size=1, max_size=9),
        "site": st.sampled_from(["", "north", "south"]),
        "seed": st.integers(0, 2),
        "train_only": st.booleans(),
    }
)


@given(st.lists(DATASETS, min_size=2, max_size=3))
def test_each_person_is_one_group_on_the_side_nearest_to_training(settings):
    settings[0]["train_only"] = False
    datasets = [recorded(name, **one) for name, one in zip("abc", settings, strict=False)]
    truth = nx.Graph()
    ranks = {}
    for (part, _), one in zip(datasets, settings, strict=True):
        for row in part.manifest.itertuples():
            truth.add_edge(row.digest, ("picture", row.image))
            truth.add_edge(row.digest, ("patient", one["site"] or part.dataset, row.patient))
            ranks[row.digest] = RANKS["train" if part.train_only else row.split]
    people = [person & ranks.keys() for person in nx.connected_components(truth)]

    manifest = combined(*datasets).set_index("digest")
    assert {frozenset(rows.index) for _, rows in manifest.groupby("group")} == set(map(frozenset, people))
    for person in people:
        rows = manifest.loc[sorted(person)]
        nearest = min(ranks[digest] for digest in person)
        assert rows.status.tolist() == [OK if ranks[digest] == nearest else CROSSES_DATASETS for digest in rows.index]
        assert set(usable(rows).split.map(RANKS)) == {nearest}
        assert rows.train_only.nunique() == 1

    record = union(rows for _, rows in datasets)
    trained_on = manifest.index[(manifest.split == "train") & (manifest.dataset == "a")]
    if len(datasets) == 2:
        part = datasets[1][0]
        is_seen = Identities("b", part.rule, record).seen(part.manifest.digest, trained_on.tolist())
        expected = set().union(*(person for person in people if person & set(trained_on)))
        assert set(part.manifest.digest[is_seen]) == expected & set(part.manifest.digest)


def test_patient_17_of_two_clinics_is_two_people():
    manifest = combined(recorded("a", {0: 17}), recorded("b", {1: 17}, train_only=True))
    assert manifest[["image", "patient", "group", "dataset", "train_only"]].to_numpy().tolist() == [
        ["data/a/0", "17", "17", "a", False],
        ["data/b/1", "b/17", "b/17", "b", True],
    ]


def test_patients_who_are_numbered_anew_do_not_run_together():
    _, before = recorded("a", {0: 1, 1: 2, 2: 3}, site="north")
    part, after = recorded("a", {0: 2, 1: 3, 2: 1}, site="north")
    manifest = combined((part, union([before, after])), recorded("b", {3: 1, 4: 2, 5: 3}, site="north"))
    assert manifest.groupby("group").digest.agg(" ".join).tolist() == ["a2 b3", "a0 b4", "a1 b5"]


def test_a_label_that_a_dataset_lacks_is_unknown_there():
    datasets = [
        recorded("a", {0: 1, 1: 2}),
        recorded("b", {2: 1, 3: 2}, labels=("clear", "glaucoma")),
        recorded("c", {4: 1, 5: 2}, labels=("clear", "drusen"), train_only=True),
    ]
    spec = TaskSpec("multilabel", ("amd", "glaucoma"))
    rows = labelled_rows(combined(*datasets), [part for part, _ in datasets], spec, ["drusen"])
    assert targets_of(rows, TaskSpec("multilabel", (*spec.findings, "drusen"))).tolist() == [
        [0, UNKNOWN, UNKNOWN],
        [1, UNKNOWN, UNKNOWN],
        [UNKNOWN, 0, UNKNOWN],
        [UNKNOWN, 1, UNKNOWN],
        [UNKNOWN, UNKNOWN, 0],
        [UNKNOWN, UNKNOWN, 1],
    ]

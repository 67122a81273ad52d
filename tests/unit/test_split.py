import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocuflow.data.identities import Identities
from ocuflow.data.settings import SplitRule
from ocuflow.data.split import leave_out_leaks, propose_splits, split_of
from ocuflow.data.visits import split_identifiers
from ocuflow.inference.people import identify, patient_key

RULE = SplitRule()
identifiers = st.lists(st.text("0123aAbB", min_size=1, max_size=3), min_size=1, max_size=40)


def split(patients, copies=(), given_splits=""):
    manifest = pd.DataFrame({"patient": patients, "identifier": patients, "split": given_splits, "status": "ok"})
    images = manifest.assign(picture=manifest.index.astype(str), scope="", given=manifest.split)
    persons, past = Identities().recall(images, np.array(copies, int).reshape(-1, 2))
    return leave_out_leaks(manifest, propose_splits(manifest, RULE, past), persons, past)


def test_splits_are_the_same_in_every_release():
    assert (
        "".join(split_of(str(patient), RULE)[1] for patient in range(40)) == "rrrrarrarrrrrrrerrererrrrerrrrrrrarrearr"
    )


def test_the_shares_are_the_rules():
    shares = split([f"p{i}" for i in range(5000)]).split.value_counts(normalize=True)
    assert shares.to_dict() == pytest.approx({"train": 0.7, "val": 0.15, "test": 0.15}, abs=0.015)


@given(identifiers, identifiers, st.randoms())
def test_adding_removing_and_reordering_moves_nobody(before, added, random):
    after = random.sample(before, len(before) // 2) + added
    random.shuffle(after)
    both = pd.concat([split(before), split(after)])
    assert (both.groupby("patient").split.nunique() == 1).all()


@given(identifiers, st.data())
def test_no_patient_and_no_copy_is_in_two_splits(patients, data):
    row = st.integers(0, len(patients) - 1)
    copies = data.draw(st.lists(st.tuples(row, row), max_size=10))
    names = st.sampled_from(["", "train", "val", "test"])
    given_splits = data.draw(st.just("") | st.lists(names, min_size=len(patients), max_size=len(patients)))
    result = split(patients, copies, given_splits)
    kept = result[result.status == "ok"]
    assert not kept.empty
    assert (kept.groupby(kept.patient.map(patient_key)).split.nunique() == 1).all()
    assert all(len({result.split[a], result.split[b]} - {""}) <= 1 for a, b in copies)


def test_a_copy_costs_the_held_out_patient_and_never_the_training_side():
    train, test = (next(str(p) for p in range(99) if split_of(str(p), RULE) == name) for name in ("train", "test"))
    assert split([test, test, train], [(0, 2)]).split.tolist() == ["", "", "train"]


def test_a_given_split_is_repaired_on_the_training_side():
    result = split(["a", "a", "b", "c", "d"], [(2, 4)], ["train", "test", "train", "val", "test"])
    assert result.split.tolist() == ["", "test", "", "val", "test"]
    assert result.status[0] == "would leak: the patient is in another split too"


def test_a_split_that_the_source_lacks_comes_out_of_its_training_patients():
    result = split([str(p) for p in range(300)], given_splits=["train"] * 250 + ["test"] * 50)
    assert (result.split == "test").tolist() == [False] * 250 + [True] * 50
    assert 20 < (result.split == "val").sum() < 60


def test_a_stray_row_is_no_validation_split():
    before = split([str(p) for p in range(300)], given_splits=["train"] * 250 + ["test"] * 50)
    after = split([str(p) for p in range(301)], given_splits=["train"] * 250 + ["test"] * 50 + ["val"])
    assert after.split.tolist() == [*before.split, "val"]


def test_spelling_does_not_move_a_patient():
    assert all(split_of(f"00{n}a", RULE) == split_of(f"{n}A ", RULE) for n in range(1, 50))


def identifiers_of(template, patients):
    """Two visits of each patient, with both eyes."""
    rows = itertools.product(range(patients), (1, 2), enumerate(["OD", "OS"]))
    paths = [
        template.format(patient=f"P{number}", visit=visit, eye=eye, image=2 * visit + side, day=10 * visit + number % 9)
        for number, visit, (side, eye) in rows
    ]
    return split_identifiers(identify(pd.DataFrame({"image": paths}), None)).tolist()


@pytest.mark.parametrize(
    "template",
    [
        "{patient}/{image}_{eye}.jpg",
        "north/{patient}/2024-01-{day}/{eye}.jpg",
        "{patient}/visit{visit}/{eye}.jpg",
        "{patient}_202401{day}_{eye}.jpg",
        "{patient}_2024-01-{day}_10150{image}_{eye}.jpg",
        "{patient}_v{visit}_{eye}.jpg",
        "2024-01-{day}/{patient}_{eye}.jpg",
    ],
)
def test_a_patients_visits_are_split_together(template):
    assert identifiers_of(template, 12) == [f"P{row // 4}" for row in range(48)]


def test_a_cameras_name_is_not_taken_for_a_patient():
    assert len(set(identifiers_of("cam{visit}_202401{day}_{eye}.jpg", 9))) == 18

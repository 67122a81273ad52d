import itertools
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocuflow.core.errors import OcuflowError
from ocuflow.core.schema import parse
from ocuflow.core.task_spec import UNKNOWN, TaskSpec
from ocuflow.data.derived import with_derived_labels
from ocuflow.data.settings import Dataset, Layout
from ocuflow.data.sources.labels import read_labels
from ocuflow.data.sources.source import Source, to_manifest
from ocuflow.data.targets import targets_of, task_rows

# Every way in which a grade, a flag and one of two classes can be given or not.
VALUES = {"grade": ["0", "1", "2", "3"], "oedema": ["0", "1"], "lens": ["normal", "cataract"]}
CELLS = pd.DataFrame(itertools.product(*([*values, ""] for values in VALUES.values())), columns=list(VALUES))
MEANINGS = {
    "grade_1": lambda eye: eye["grade"] == "1",
    "Grade_3": lambda eye: eye["grade"] == "3",
    "grade_2 or worse": lambda eye: eye["grade"] >= "2",
    "grade_3 or more": lambda eye: eye["grade"] == "3",
    "oedema": lambda eye: eye["oedema"] == "1",
    "lens_cataract": lambda eye: eye["lens"] == "cataract",
    "lens_normal": lambda eye: eye["lens"] == "normal",
}


def source_of(cells):
    labels = read_labels(cells, Layout(), {name: name for name in cells})
    manifest = to_manifest(labels.rows.assign(image=[f"{row:03d}" for row in cells.index]))
    return Source(Path(), manifest, labels.specs, doubts=tuple(labels.doubts))


SOURCE = source_of(CELLS)


def derive(source=SOURCE, **definitions):
    dataset = parse(Dataset, {"format": "table", "path": "eyes", "modality": "fundus", "derived": definitions})
    return with_derived_labels(source, dataset.derived)


def targets(source, label):
    """Return the label's target for each row of CELLS."""
    spec = TaskSpec("binary", (label,))
    rows = task_rows(source.manifest, spec, known=source.labels)
    found = dict(zip(rows.image.astype(int), targets_of(rows, spec)[:, 0], strict=True))
    return [found.get(row, UNKNOWN) for row in CELLS.index]


def possible_eyes(cells):
    choices = [[cells[column]] if cells[column] else values for column, values in VALUES.items()]
    return [dict(zip(VALUES, choice, strict=True)) for choice in itertools.product(*choices)]


@given(st.permutations(list(VALUES)), st.tuples(*[st.sampled_from(["any_of", "maybe", "none_of"])] * 2), st.data())
def test_a_derived_label_is_known_just_if_every_way_to_fill_the_gaps_agrees(columns, keys, data):
    definition = {"any_of": [], "maybe": [], "none_of": []}
    for column, key in zip(columns, ["any_of", *keys], strict=True):
        definition[key].append(data.draw(st.sampled_from([term for term in MEANINGS if column in term.lower()])))

    def outcomes(eye):
        holds = {key: any(MEANINGS[term](eye) for term in terms) for key, terms in definition.items()}
        return {(holds["any_of"] or (holds["maybe"] and does)) and not holds["none_of"] for does in (False, True)}

    expected = []
    for cells in CELLS.to_dict("records"):
        possible = set().union(*map(outcomes, possible_eyes(cells)))
        expected.append(int(possible.pop()) if len(possible) == 1 else UNKNOWN)
    derived = derive(finding=definition)
    assert targets(derived, "finding") == expected
    assert derived.manifest[["labels", "unknown", "status"]].equals(SOURCE.manifest[["labels", "unknown", "status"]])


def test_one_term_a_list_and_earlier_definitions():
    derived = derive(bad="grade_2 or worse", refer=["bad", "oedema"], fine={"none_of": "refer"})
    table = CELLS.assign(refer=targets(derived, "refer"), fine=targets(derived, "fine")).query("lens == 'normal'")
    found = table.set_index(["grade", "oedema"])[["refer", "fine"]]
    assert found.loc[[("3", ""), ("", "1"), ("1", "0"), ("1", "")]].to_numpy().tolist() == [
        [1, 0],
        [1, 0],
        [0, 1],
        [UNKNOWN, UNKNOWN],
    ]


def test_grades_can_be_joined_into_fewer():
    derived = derive(low=["grade_0", "grade_1"], high="grade_2 or worse")
    rows = task_rows(derived.manifest, TaskSpec("ordinal", ("low", "middle", "high")), known=derived.labels)
    grades = CELLS.grade[rows.image.astype(int)]
    assert rows.labels.tolist() == grades.map({"0": "low", "1": "low", "2": "high", "3": "high"}).tolist()
    assert len(rows) == (CELLS.grade != "").sum()
    assert set(rows.unknown) == {""}


@pytest.mark.parametrize(
    ("definitions", "message"),
    [
        ({"x": "odema"}, "derived.x: unknown label 'odema'; did you mean 'oedema'?"),
        ({"x": "grade_7 or worse"}, "derived.x: unknown label 'grade_7'"),
        ({"x": "oedema or worse"}, "'oedema' is not a grade"),
        ({"x": "grade_0 or worse"}, "no image is known to lack this label"),
        ({"x": {"any_of": "oedema", "none_of": "oedema"}}, "no image has this label"),
        ({"x": "y", "y": "oedema"}, "unknown label 'y'"),
        ({"oedema": "grade_3"}, "has this label already"),
        ({"x": []}, "expected a label, a list of labels"),
        ({"x": None}, "expected a label, a list of labels"),
        ({"x": {"maybe": "oedema"}}, "expected a label, a list of labels"),
        ({"x": {"anyof": "oedema"}}, "did you mean 'any_of'?"),
        ({"x;y": "oedema"}, "without a semicolon"),
    ],
)
def test_a_definition_that_is_wrong_or_says_nothing_is_an_error(definitions, message):
    with pytest.raises(OcuflowError) as error:
        derive(**definitions)
    assert message in str(error.value)


def test_a_code_that_may_mean_ungradable_is_not_taken_for_a_grade():
    source = source_of(pd.DataFrame({"grade": list("012349")}))
    with pytest.raises(OcuflowError, match="--unknown 9"):
        derive(source, x=["grade_2", "grade_3", "grade_4"])

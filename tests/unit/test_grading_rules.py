"""The rules that make a label of a photograph's grades."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocuflow.core.errors import OcuflowError
from ocuflow.core.task_spec import TaskSpec
from ocuflow.grading.readings import choices, chosen_in, is_diseased, reading_of
from ocuflow.grading.rules import (
    ADJUDICATION,
    GRADE,
    UNGRADABLE,
    WITHDRAWAL,
    Grade,
    Reading,
    history,
    independent_pair,
    may_adjudicate,
    resolve,
)

READINGS = {"n": Reading("normal"), "d": Reading("dr"), "g": Reading("dr;glaucoma"), "u": UNGRADABLE}
SPECS = [
    TaskSpec("binary", ("dr",)),
    TaskSpec("binary", ("dr",), "normal"),
    TaskSpec("multilabel", ("normal", "dr", "glaucoma"), "normal"),
    TaskSpec("multilabel", ("dr", "glaucoma")),
    TaskSpec("multiclass", ("cnv", "normal", "dme"), "normal"),
    TaskSpec("multiclass", ("cnv", "dme")),
    TaskSpec("ordinal", ("dr_0", "dr_1", "dr_2")),
]


def told(story):
    """Return grades from words such as `An` (A reads normal), `Cd!` (C adjudicates) and `A-0` (A undoes the first)."""
    grades = []
    for key, word in enumerate(story.split()):
        if word[1] == "-":
            grades.append(Grade(str(key), word[0], kind=WITHDRAWAL, withdraws=word[2]))
        else:
            grades.append(Grade(str(key), word[0], READINGS[word[1]], ADJUDICATION if "!" in word else GRADE))
    return grades


def any_grades(prefix="", saw_answer=None):
    grade = st.builds(
        Grade,
        key=st.just(""),
        grader=st.sampled_from("ABCD"),
        reading=st.sampled_from(list(READINGS.values())),
        kind=st.sampled_from([GRADE, GRADE, ADJUDICATION, WITHDRAWAL]),
        withdraws=st.sampled_from("0123"),
        saw_answer=st.booleans() if saw_answer is None else st.just(saw_answer),
    )
    lists = st.lists(grade, max_size=7)
    return lists.map(lambda grades: [replace(grade, key=f"{prefix}{key}") for key, grade in enumerate(grades)])


@pytest.mark.parametrize(
    ("story", "state", "reading"),
    [
        ("", "ungraded", None),
        ("An", "awaiting second", "n"),
        ("An Ad", "awaiting second", "d"),
        ("An Ad A-1", "awaiting second", "n"),
        ("An A-0", "ungraded", None),
        ("An B-0", "awaiting second", "n"),
        ("Au Bu", "agreed", "u"),
        ("Au Bn", "disputed", None),
        ("Ad Bg", "disputed", None),
        ("An Bd Cd", "disputed", None),
        ("An Bd Ad", "agreed", "d"),
        ("An Bd Cg!", "adjudicated", "g"),
        ("An Bd Cd! C-2", "disputed", None),
        ("An Bd Cd! Dn", "disputed", None),
        ("An Bd Cd! Dd", "adjudicated", "d"),
        ("An Bd Cd! Dn Cd!", "adjudicated", "d"),
    ],
)
def test_a_label_follows_its_grades(story, state, reading):
    label = resolve(told(story), needs_second=True)
    assert (label.state, label.reading) == (state, READINGS.get(reading))
    assert label.settled == (state in ("agreed", "adjudicated"))


@given(any_grades(saw_answer=False), any_grades("x", saw_answer=True), st.randoms())
def test_nobody_who_saw_the_answer_changes_a_test_label(blind, swayed, random):
    mixed = list(blind)
    for grade in swayed:
        mixed.insert(random.randint(0, len(mixed)), grade)
    assert resolve(mixed, True, blind_only=True) == resolve(blind, True)


def test_a_blind_grade_outlasts_its_graders_second_thoughts_on_a_test_patient():
    first, second, *later = told("An Bn Ad B-1")
    grades = [first, second, *(replace(grade, saw_answer=True) for grade in later)]
    assert resolve(grades).reading == READINGS["d"]
    assert resolve(grades, blind_only=True).reading == READINGS["n"]


@given(any_grades(), st.sampled_from("ABCD"), st.sampled_from(list(READINGS.values())), st.booleans())
def test_undoing_a_grade_restores_the_label(grades, grader, reading, needs_second):
    undone = [Grade("new", grader, reading), Grade("undo", grader, kind=WITHDRAWAL, withdraws="new")]
    assert resolve(grades + undone, needs_second) == resolve(grades, needs_second)


@given(any_grades())
def test_a_label_that_needs_a_second_grader_settles_only_with_two_people(grades):
    for _, label in history(grades, needs_second=True):
        graders = [grade.grader for grade in label.grades]
        assert len(set(graders)) == len(graders)
        assert not label.settled or (len(graders) > 1 and label.reading == label.grades[-1].reading)


@given(any_grades(), st.sampled_from("ABCD"))
def test_no_party_to_a_dispute_decides_it(grades, grader):
    label = resolve(grades)
    is_party = any(grade.grader == grader and grade.kind == GRADE for grade in label.grades)
    assert not (is_party and may_adjudicate(grader, label))
    assert may_adjudicate("E", label) == (label.state == "disputed")


def test_agreement_is_taken_from_before_graders_saw_each_other():
    first, second, conceded = told("An Bd Ad")
    assert independent_pair([first, second, replace(conceded, saw_grades=True)]) == (first, second)
    assert independent_pair(told("An Ad Cn!")) is None


@given(st.sampled_from(SPECS), st.data())
def test_every_choice_is_stored_and_shown_again_as_it_was_made(spec, data):
    offered = choices(spec)
    chosen = data.draw(st.lists(st.sampled_from(offered), min_size=1, unique=True))
    labels = [choice.label for choice in chosen]
    if len(chosen) > 1 and any(choice.alone for choice in chosen):
        with pytest.raises(OcuflowError, match="cannot all hold"):
            reading_of(spec, labels)
        return
    reading = reading_of(spec, labels)
    assert sorted(chosen_in(spec, reading.labels)) == sorted(labels)
    assert reading == reading_of(spec, labels[::-1])
    assert is_diseased(spec, reading) == (labels[0] not in ("none", "normal", "dr_0"))

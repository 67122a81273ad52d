"""A grade replaces the labels that it speaks of, and leaves none that contradict it."""

from functools import partial
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocuflow.core.task_spec import ODIR_FINDINGS, UNKNOWN, TaskSpec
from ocuflow.data.corrections import with_corrections
from ocuflow.data.derived import with_derived_labels
from ocuflow.data.graded_patients import with_graded_patients
from ocuflow.data.manifest import UNLABELLED, usable
from ocuflow.data.settings import Definition
from ocuflow.data.sources import Source
from ocuflow.data.sources.odir import TASKS
from ocuflow.data.sources.source import to_manifest
from ocuflow.data.targets import ANY_DISEASE, targets_of, task_labels, task_rows
from ocuflow.inference.people import identify

GRADES = TaskSpec("ordinal", ("grade_0", "grade_1", "grade_2"), "grade_0")
REFERABLE = TaskSpec("binary", ("referable",))
OEDEMA = TaskSpec("binary", ("oedema",))
ANY = TaskSpec("binary", (ANY_DISEASE,), "normal")


def odir(labels, extra_labels="", **columns):
    rows = pd.DataFrame([{"image": "a.jpg", "labels": labels, "extra_labels": extra_labels, **columns}])
    return Source(Path(), to_manifest(rows), TASKS, extra_labels=("referable_dr", "drusen"))


def corrected(source, *grades, definitions=None):
    """Each grade is a task and the labels given to the first image, or None for ungradable."""
    rows = [
        {"row": 0, "asked": ";".join(task_labels(spec)), "labels": labels or "", "gradable": labels is not None}
        for spec, labels in grades
    ]
    return with_corrections(source, pd.DataFrame(rows), partial(with_derived_labels, definitions=definitions or {}))


def target(source, spec):
    """Return the first image's targets in a task, or None if the task cannot use it."""
    rows = task_rows(usable(source.manifest.head(1)), spec)
    return targets_of(rows, spec)[0].tolist() if len(rows) else None


def test_a_binary_grade_leaves_the_other_diseases():
    source = corrected(odir("diabetes;glaucoma"), (TASKS["glaucoma"], "normal"))
    assert source.manifest.labels[0] == "diabetes"
    assert corrected(odir("glaucoma"), (TASKS["glaucoma"], "normal")).manifest.labels[0] == "normal"
    assert corrected(odir("normal"), (TASKS["glaucoma"], "glaucoma")).manifest.labels[0] == "glaucoma"


def test_details_of_a_corrected_label_are_no_longer_believed():
    referable = odir("diabetes", "referable_dr")
    assert target(corrected(referable, (TASKS[""], "diabetes")), TASKS["dr"]) == [1]
    assert target(corrected(referable, (TASKS[""], "glaucoma")), TASKS["dr"]) is None
    assert target(corrected(referable, (TASKS[""], "normal")), TASKS["dr"]) == [0]

    missed = corrected(odir("normal"), (TASKS["dr"], "referable_dr"))
    assert target(missed, TASKS["dr"]) == [1]
    assert target(missed, TASKS[""]) is None


def test_a_new_photograph_is_unknown_in_all_that_nobody_was_asked():
    source = corrected(odir("", status=UNLABELLED), (TASKS["glaucoma"], "glaucoma"))
    assert target(source, TASKS[""]) == [{"normal": 0, "glaucoma": 1}.get(name, UNKNOWN) for name in ODIR_FINDINGS]
    assert target(source, TASKS["dr"]) is None


def test_any_disease_can_be_graded_without_naming_one():
    source = corrected(odir("normal"), (ANY, ANY_DISEASE))
    assert target(source, ANY) == [1]
    assert target(source, TASKS[""]) == [0] + [UNKNOWN] * 7
    assert target(corrected(odir("amd"), (ANY, "normal")), ANY) == [0]


def test_an_ungradable_image_is_left_out():
    assert usable(corrected(odir("normal"), (TASKS[""], None)).manifest).empty


def test_derived_labels_follow_a_correction_and_can_be_corrected_themselves():
    labels = ["grade_0;oedema", "grade_0", "grade_2"]
    manifest = to_manifest(pd.DataFrame({"image": ["a", "b", "c"], "labels": labels}))
    source = Source(Path(), manifest, {"grade": GRADES, "oedema": OEDEMA})
    definitions = {"referable": Definition.model_validate({"any_of": ["grade_2"]})}

    regraded = corrected(source, (GRADES, "grade_2"), definitions=definitions)
    assert (target(regraded, REFERABLE), target(regraded, OEDEMA)) == ([1], [1])
    referred = corrected(source, (REFERABLE, "referable"), definitions=definitions)
    assert (target(referred, REFERABLE), target(referred, GRADES)) == ([1], None)
    both = corrected(source, (REFERABLE, "referable"), (GRADES, "grade_1"), definitions=definitions)
    assert target(both, GRADES) == [0, 1, 0]
    assert target(both, REFERABLE) == [0]
    assert both.manifest.labels[1:].tolist() == labels[1:]


DISEASES = st.sets(st.sampled_from(ODIR_FINDINGS[1:])).map(lambda found: ";".join(sorted(found)) or "normal")
BINARY = st.sampled_from(["amd", "glaucoma"]).flatmap(
    lambda name: st.tuples(st.just(TASKS[name]), st.sampled_from([name, "normal"]))
)


@given(DISEASES, st.lists(BINARY | st.tuples(st.just(TASKS[""]), DISEASES), min_size=1, max_size=4))
def test_the_last_grade_holds_and_no_eye_is_both_healthy_and_diseased(labels, grades):
    present = set(corrected(odir(labels), *grades).manifest.labels[0].split(";"))
    spec, last = grades[-1]
    diseases = set(spec.findings) - {"normal"}
    assert present & diseases == set(last.split(";")) & diseases
    assert ("normal" in present) == (present == {"normal"})


@pytest.mark.parametrize(
    ("patient", "site", "expected"),
    [
        ("007", "", "7"),
        ("7", "west", "7"),
        ("17", "north", "north/17"),
        ("17", "", ""),
        ("17", "west", "west/17"),
        ("8", "west", "8"),
        ("", "north", ""),
    ],
)
def test_a_graded_photograph_joins_the_one_patient_whom_it_fits(patient, site, expected):
    export = pd.DataFrame({"image": ["a", "b", "c"], "patient": ["7", "17", "17"], "site": ["", "north", "south"]})
    people = identify(export, None)
    graded = pd.DataFrame({"patient": [patient], "site": site, "eye": "left"}, [3])
    found = with_graded_patients(people, graded)
    assert found.patient.tolist() == [*people.patient, expected]

"""What the pages call things, and what the report points out."""

import math
from dataclasses import replace

import pytest

from ocuflow.core.task_spec import ODIR_FINDINGS, TaskSpec
from ocuflow.data.audit import Audit
from ocuflow.evaluation.checks import at_least
from ocuflow.evaluation.intervals import Interval, exact_interval
from ocuflow.evaluation.summary import Evaluation, HeatmapScores, SliceResult
from ocuflow.evaluation.verdict import Verdict
from ocuflow.inference.calibration import Promises
from ocuflow.inference.card import Card
from ocuflow.reporting import readings
from ocuflow.reporting.clinical_names import clinical_names
from ocuflow.reporting.counts import findings_of, shortcut_checks
from ocuflow.reporting.wording import metric_title

SPEC = TaskSpec("multilabel", ("normal", "amd", "glaucoma", "rare"), "normal")


def about(value):
    return Interval(value, value - 0.05, value + 0.05)


def evaluation(test, slices=()):
    scores = HeatmapScores("grad-cam", 0, 0, {}, {})
    intervals = {name: about(value) for name, value in test.items()}
    return Evaluation("auc", 0.9, {}, intervals, {}, {}, {}, list(slices), [], scores)


@pytest.mark.parametrize(
    ("task", "findings", "expected"),
    [
        ("eyes", ODIR_FINDINGS, {"diabetes": "Diabetic retinopathy", "myopia": "Pathological myopia"}),
        ("odir-diabetes", ["diabetes"], {"diabetes": "Diabetic retinopathy"}),
        ("refraction", ["myopia"], {"myopia": "myopia"}),
        ("odir-dr", ["referable_dr"], {"referable_dr": "Referable diabetic retinopathy"}),
        ("oct", ["DME", "amd"], {"DME": "Diabetic macular oedema", "amd": "Age-related macular degeneration"}),
        ("dr", [f"dr_{n}" for n in range(5)], {"dr_2": "Moderate non-proliferative diabetic retinopathy (grade 2)"}),
        ("dr", [f"dr_{n}" for n in range(4)], {"dr_3": "Diabetic retinopathy, grade 3"}),
        ("dr", ["dr_0", "dr_npdr", "dr_pdr"], {"dr_pdr": "Proliferative diabetic retinopathy"}),
        ("own", ["mCNV_type 2", "level_2"], {"mCNV_type 2": "mCNV_type 2", "level_2": "level_2"}),
        ("twice", ["dme", "dmo"], {"dme": "dme", "dmo": "dmo"}),
    ],
)
def test_clinical_names(task, findings, expected):
    assert clinical_names(TaskSpec("multilabel", tuple(findings)), task).items() >= expected.items()


@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        (5, "kept"),
        (18, "kept, but not proven"),
        (24, "exceeded, perhaps by chance"),
        (35, "broken"),
        (math.nan, "not measured"),
    ],
)
def test_a_promise_is_read_by_its_interval(errors, expected):
    assert readings.read_promise(exact_interval(errors / 200, 200, 0.95), 0.1).text == expected


def test_only_promised_rates_stand_beside_a_promise():
    measured = evaluation({"auc": 0.9, "false_alarms": 0.3, "missed": 0.1, "review": 0.2})
    assert [rate.promise for rate in readings.decision_rates(measured, Promises(0.2, 0.05))] == [0.2, 0.05, None]
    assert [rate.promise for rate in readings.decision_rates(measured, Promises(sensitivity=0.9))] == [None, 0.1, None]
    assert readings.decision_rates(evaluation({"auc": 0.9}), None) == []


def test_the_worst_finding_is_a_disease_with_a_score():
    scores = {"auc/normal": 0.6, "auc/amd": 0.9, "auc/glaucoma": 0.8, "auc/rare": math.nan}
    assert readings.worst_finding(evaluation(scores), SPEC) == "glaucoma"
    assert readings.worst_finding(evaluation(scores | {"auc/amd": 0.8}), SPEC) is None


def test_the_worst_slice_is_among_those_judged_on_the_main_metric():
    slices = [
        SliceResult("sex male", 90, about(0.9), "auc"),
        SliceResult("sex female", 90, about(0.8), "auc"),
        SliceResult("site a", 30, about(0.5), "specificity"),
        SliceResult("site b", 3, None),
    ]
    assert readings.worst_slice(evaluation({}, slices)) is slices[1]


def test_a_champions_second_score_is_given_only_if_it_differs():
    verdict = Verdict("eyes", 2, "run", 2, "champion stays", [at_least("floor", "auc", 0.87, 0.8)], 1)
    assert readings.rechecked_score(evaluation({"auc": 0.9}), verdict, 2) == 0.87
    assert readings.rechecked_score(evaluation({"auc": 0.87002}), verdict, 2) is None
    assert readings.rechecked_score(evaluation({"auc": 0.9}), verdict, 1) is None


def test_an_out_of_fold_score_is_shown_only_beside_the_package_of_its_training():
    lineage = {"parameters": {"folds": 2}, "data_hash": "a"}
    card = Card("eyes", "run", SPEC, None, 64, (), None, "cnn", {}, (), lineage)
    summary = {"images": 90, "patients": 50, "metrics": {"auc": {"value": 0.9, "low": 0.8, "high": 0.95}}}
    training = {"lineage": lineage, "folds": [{}, {}], "out_of_fold": summary}
    assert readings.out_of_fold(training, card, "auc") == readings.OutOfFold("run", Interval(0.9, 0.8, 0.95), 50, 2)
    assert readings.out_of_fold(training | {"lineage": lineage | {"data_hash": "b"}}, card, "auc") is None
    assert readings.out_of_fold({"lineage": lineage}, card, "auc") is None


def test_two_aucs_are_told_apart():
    assert metric_title("auc", ["auc"]) == "AUC"
    assert metric_title("auc", ["auc", "auc_vs_normal"]) == "AUC against all other eyes"


def test_no_shortcut_found_differs_from_not_checked():
    texts = [readings.read_shortcut(*pair).text for pair in [(0.1, 0.5), (0.6, 0.5), (math.nan, 0.5), (0.1, None)]]
    starts = ["checked: no shortcut found", "checked: a shortcut is likely", "not checked", "not checked"]
    assert all(map(str.startswith, texts, starts))

    checked = {"image size": True, "site": False, "camera": True}
    audit = Audit({}, {}, {}, {}, 0, 0, 0, 0, {"camera": {"dme": 0.9}}, checked)
    found, unchecked = shortcut_checks(audit)
    assert found == "Checked, and no shortcut found: image size."
    assert unchecked.startswith("Not checked for a shortcut: site (")
    assert "not recorded" in shortcut_checks(replace(audit, shortcuts_checked=None))[0]


def test_a_confound_is_not_also_warned_of_as_a_shortcut():
    sources = {"old": {"images": 50, "labels": {"dme": 50}}, "new": {"images": 50, "labels": {"dme": 5}}}
    shortcuts = {"outline": {"dme": 0.9}, "site": {"dme": 0.8, "dr": 0.75}}
    audit = Audit({}, {}, {}, {}, 0, 0, 0, 0, shortcuts, sources=sources, confounds={"dme": 0.92})
    confound, warning = findings_of(audit)
    assert confound.startswith("Confound: the camera or site alone predicts dme (AUC 0.92).")
    assert warning.startswith("Warning: site alone predicts dr (AUC 0.75).")

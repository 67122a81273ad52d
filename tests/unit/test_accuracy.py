"""The figures of a validation study: by eye and by patient, in both readings, and at a stated prevalence."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score
from support import BINARY, make_predictions

from ocuflow.core.task_spec import UNKNOWN, TaskSpec
from ocuflow.evaluation.accuracy import accuracy_of, net_benefit, predictive_value, rates_at
from ocuflow.evaluation.conditions import by_patient, finding_conditions, not_cleared, referred
from ocuflow.evaluation.external_results import labelled_estimates
from ocuflow.evaluation.intervals import exact_interval
from ocuflow.evaluation.metrics import estimate
from ocuflow.evaluation.predictions import Predictions
from ocuflow.inference.calibration import Calibration, Promises
from ocuflow.inference.decisions import GOOD, POOR, USABLE

CALIBRATION = Calibration((1,), (0,), (0.7,), promises=Promises(), clear_below=0.3)


def clinic(seed, size=60):
    """Return answers with all four decisions, poor photographs and refusals, for patients of one to several images."""
    rng = np.random.default_rng(seed)
    y_true = np.resize([0, 1, 0], size).astype(np.int8)[:, None]
    logits = np.column_stack([np.zeros(size), rng.normal(2 * y_true[:, 0] - 1, 1.5)])
    patients = rng.integers(size // 2, size=size).astype(str)
    images = pd.DataFrame({"patient": patients, "group": patients, "eye": ""})
    status = rng.choice(["ok", "ungradable"], size, p=[0.9, 0.1])
    photos = rng.choice([GOOD, USABLE, POOR], size, p=[0.7, 0.15, 0.15])
    return Predictions.from_logits(BINARY, CALIBRATION, images, y_true, logits, status, photos=photos)


@given(st.integers(0, 1000))
def test_the_two_readings_are_the_rates_that_the_gates_use(seed):
    predictions = clinic(seed)
    rates = estimate(predictions)
    strict = estimate(referred(predictions))
    lenient = estimate(not_cleared(predictions))
    assert strict["sensitivity"] == pytest.approx(rates["diseased_referred"])
    assert strict["specificity"] == pytest.approx(1 - rates["false_alarms"])
    assert lenient["sensitivity"] == pytest.approx(1 - rates["missed"])
    assert lenient["specificity"] == pytest.approx(rates["healthy_cleared"])
    assert strict["auc"] == pytest.approx(rates["auc"])


@given(st.integers(0, 1000), st.integers(0, 59))
def test_refusing_an_image_improves_no_patients_figure(seed, row):
    before = clinic(seed)
    status = before.status.copy()
    status[row] = "ungradable"
    after = replace(before, status=status).with_calibration(CALIBRATION)
    for reading in referred, not_cleared:
        old = estimate(by_patient(reading(before)))
        new = estimate(by_patient(reading(after)))
        assert all(new[name] <= old[name] + 1e-12 for name in ("sensitivity", "specificity", "auc"))


def test_a_patient_has_the_worse_eyes_truth_and_the_most_urgent_decision():
    truth = [1, 0, 1, 0, 0, 0, 0, 0, 0, UNKNOWN]
    probabilities = [0.1, 0.9, 0.2, 0.1, 0.1, 0.3, 0.1, np.nan, 0.1, 0.1]
    patients = by_patient(referred(make_predictions(truth, probabilities, np.arange(10) // 2)))
    assert patients.y_true[:, 0].tolist() == [1, 1, 0, 0, UNKNOWN]
    assert patients.decision.tolist() == ["refer", "clear", "clear", "retake", "clear"]
    found = accuracy_of(patients)
    assert (found.true_positives, found.false_negatives, found.false_positives, found.true_negatives) == (1, 1, 1, 1)


def test_predictive_values_and_auc_follow_from_the_counts():
    predictions = clinic(3, size=300)
    found = accuracy_of(referred(predictions), prevalence=1 / 3)
    assert found.ppv.value == pytest.approx(found.true_positives / (found.true_positives + found.false_positives))
    assert found.npv.value == pytest.approx(found.true_negatives / (found.true_negatives + found.false_negatives))
    assert found.ppv_at_prevalence.value == pytest.approx(found.ppv.value)
    assert found.npv_at_prevalence.value == pytest.approx(found.npv.value)
    assert found.auc.value == pytest.approx(roc_auc_score(predictions.y_true, predictions.y_score))


def test_more_images_of_the_same_patients_narrow_no_interval():
    once = referred(clinic(5))
    thrice = once[np.arange(len(once)).repeat(3)]
    for name in "sensitivity", "specificity", "ppv", "npv", "ppv_at_prevalence", "auc":
        widths = [vars(getattr(accuracy_of(table, 0.1), name)) for table in (once, thrice)]
        assert widths[0] == pytest.approx(widths[1])


def test_one_class_measures_only_its_own_rate():
    found = accuracy_of(referred(make_predictions([1, 1, 1, 1], [0.9, 0.9, 0.9, 0.1])), prevalence=0.1)
    assert found.sensitivity.value == 0.75
    others = found.specificity, found.ppv, found.npv, found.ppv_at_prevalence, found.npv_at_prevalence, found.auc
    assert np.isnan([interval.value for interval in others]).all()


@pytest.mark.parametrize(("sensitivity", "specificity", "cases"), [(0.9, 0.85, 10), (0.6, 0.99, 30), (0.98, 0.5, 200)])
def test_the_interval_at_a_stated_prevalence_holds_the_truth_95_times_in_100(sensitivity, specificity, cases):
    rng = np.random.default_rng(0)
    true_ppv = 0.05 * sensitivity / (0.05 * sensitivity + 0.95 * (1 - specificity))
    held = []
    for _ in range(1000):
        hits = exact_interval(rng.binomial(cases, sensitivity) / cases, cases, 0.95)
        passes = exact_interval(rng.binomial(100, specificity) / 100, 100, 0.95)
        ppv = predictive_value(hits, passes, 0.05)
        assert 0 < ppv.low <= ppv.value <= ppv.high <= 1
        held.append(ppv.low <= true_ppv <= ppv.high)
    assert np.mean(held) >= 0.95
    assert ppv.high - ppv.low < 0.75


@given(st.integers(0, 1000), st.floats(0.01, 0.9))
def test_net_benefit_is_true_less_weighed_false_positives(seed, threshold):
    predictions = clinic(seed)
    is_called = predictions.y_score[:, 0] >= threshold
    present = predictions.y_true[:, 0] == 1
    expected = (is_called & present).mean() - (is_called & ~present).mean() * threshold / (1 - threshold)
    at = np.array([threshold])
    assert net_benefit(*rates_at(referred(predictions), at), present.mean(), at) == pytest.approx([expected])


def test_a_grade_stands_for_itself_and_all_worse_ones():
    spec = TaskSpec("ordinal", ("r0", "r1", "r2"), "r0")
    probabilities = [[0.2, 0.7, 0.1], [0.1, 0.2, 0.7], [0.6, 0.3, 0.1]]
    conditions = finding_conditions(make_predictions(np.eye(3), probabilities, spec=spec), spec.findings)
    assert list(conditions) == ["r1 or worse", "r2"]
    any_grade = conditions["r1 or worse"]
    assert any_grade.y_true[:, 0].tolist() == [0, 1, 1]
    assert any_grade.probabilities[:, 0] == pytest.approx([0.8, 0.9, 0.4])
    assert any_grade.correct[:, 0].tolist() == [False, True, False]


def test_means_cover_only_the_labelled_findings():
    spec = TaskSpec("multilabel", ("a", "b"))
    truth = np.column_stack([[1, 1, 0, 0], np.full(4, UNKNOWN)])
    predictions = make_predictions(truth, [[0.9, 0.9], [0.2, 0.9], [0.3, 0.1], [0.1, 0.1]], spec=spec)
    found = labelled_estimates(predictions, ["a"])
    assert (found["auc"].interval.value, found["precision"].interval.value) == (0.75, 1)
    assert not [name for name in found if name.endswith("/b")]

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from simulation import coverage
from support import BINARY, make_predictions

from ocuflow.core.task_spec import ODIR_FINDINGS, TaskSpec
from ocuflow.evaluation.intervals import estimates, gain, intervals

SPECS = [
    BINARY,
    TaskSpec("multiclass", ("a", "b", "c")),
    TaskSpec("ordinal", ("0", "1", "2")),
    TaskSpec("multilabel", ODIR_FINDINGS, "normal"),
]


def found(hits, cases, healthy=100, images=1):
    """Return the predictions of a model that finds `hits` of the `cases` and raises no false alarm."""
    patients = np.arange(cases + healthy).repeat(images)
    return make_predictions(patients < cases, np.where(patients < hits, 0.9, 0.1), patients)


def gain_in(metric, new, old):
    return gain(estimates(new, [metric])[metric], estimates(old, [metric])[metric], 0.95)


@pytest.mark.parametrize("images", [1, 2, 5])
@pytest.mark.parametrize("hits", [0, 7, 10])
def test_a_rate_has_the_exact_interval_of_its_patients(hits, images):
    interval = intervals(found(hits, 10, images=images))["sensitivity"]
    assert (interval.low, interval.high) == pytest.approx(tuple(stats.binomtest(hits, 10).proportion_ci()))


def test_a_perfect_result_on_ten_cases_is_not_certain():
    lows = {name: interval.low for name, interval in intervals(found(10, 10)).items()}
    assert [lows[name] for name in ("sensitivity", "precision", "jaccard", "kappa")] == pytest.approx(
        [0.6915] * 4, 1e-3
    )
    assert lows["specificity"] == pytest.approx(0.025 ** (1 / 100))
    assert [lows["auc"], lows["balanced_accuracy"], lows["f1"]] == pytest.approx([0.846, 0.845, 0.818], abs=1e-3)


def test_one_patient_with_most_of_the_images_counts_for_little():
    patients = [0] * 50 + list(range(1, 10))
    assert intervals(make_predictions([1] * 59, [0.9] * 59, patients))["sensitivity"].low < 0.1


@pytest.mark.parametrize("spec", SPECS, ids=lambda spec: spec.kind)
@pytest.mark.parametrize("answers", ["perfect", "constant", "refused"])
def test_no_interval_is_without_width(spec, answers):
    classes = max(2, len(spec.findings))
    y_true = np.eye(classes)[np.arange(11 * classes) % classes, : len(spec.findings)]
    constant = np.broadcast_to(np.linspace(0.2, 0.4, len(spec.findings)), y_true.shape)
    probabilities = {"perfect": y_true, "constant": constant, "refused": y_true * np.nan}[answers]
    for name, estimate in estimates(make_predictions(y_true, probabilities, spec=spec), resamples=100).items():
        interval = estimate.interval
        if not np.isnan(interval.value):
            assert interval.low <= interval.value <= interval.high, name
            assert interval.high - interval.low > 0.01, name


@given(st.integers(0, 20))
def test_models_that_agree_on_a_few_patients_may_still_differ(hits):
    same = gain_in("sensitivity", found(hits, 20), found(hits, 20))
    assert same.value == 0
    assert same.low == pytest.approx(-same.high)
    assert 0.16 < same.high < 0.25  # none of 20 has an exact upper bound of 0.168


@pytest.mark.parametrize("cases", [10, 60])
def test_four_more_cases_found_are_no_clear_gain_but_eight_are(cases):
    assert gain_in("sensitivity", found(cases, cases), found(cases - 4, cases)).low < 0  # as by the sign test
    assert gain_in("sensitivity", found(cases, cases), found(cases - 8, cases)).low > 0


def test_a_perfect_ranking_clearly_beats_a_good_one_and_two_perfect_ones_may_differ():
    truth = np.arange(150) < 46
    perfect = make_predictions(truth, truth)
    good = make_predictions(truth, stats.norm.cdf(2.75 * truth + np.random.default_rng(0).normal(size=150) - 1.4))
    gained = gain_in("auc", perfect, good)
    assert 0 < gained.low < gained.value < 0.04
    assert gain_in("auc", good, perfect).high == pytest.approx(-gained.low)
    assert gain_in("auc", perfect, perfect).low == pytest.approx(-0.0385, abs=1e-3)


@pytest.mark.parametrize("auc", [0.88, 0.99])
def test_intervals_cover_the_truth_with_ten_cases(auc):
    shares = coverage(auc, cases=10, trials=40, healthy=50)
    assert min(shares.values()) >= 0.9, shares

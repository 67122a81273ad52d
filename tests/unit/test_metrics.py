import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn import metrics as sk
from support import BINARY, make_predictions

from ocuflow.core.task_spec import ODIR_FINDINGS, TaskSpec
from ocuflow.evaluation.calibration import calibrate
from ocuflow.evaluation.intervals import estimates, intervals
from ocuflow.evaluation.metrics import estimate, measure, selection_score
from ocuflow.evaluation.paired import delong, mcnemar
from ocuflow.inference.calibration import Promises
from ocuflow.inference.decisions import decide

ODIR = TaskSpec("multilabel", ODIR_FINDINGS, "normal")
seeds = st.integers(0, 10_000)


@pytest.mark.parametrize(
    ("counts", "expected"),
    [  # the ODIR paper's Table 4: TP, TN, FP, FN
        ((66, 54, 6, 6), (120 / 132, 66 / 72, 66 / 72, 54 / 60, 66 / 78, 132 / 144)),
        ((41, 47, 1, 7), (88 / 96, 41 / 42, 41 / 48, 47 / 48, 41 / 49, 82 / 90)),
        ((45, 39, 9, 3), (84 / 96, 45 / 54, 45 / 48, 39 / 48, 45 / 57, 90 / 102)),
        ((44, 47, 1, 4), (91 / 96, 44 / 45, 44 / 48, 47 / 48, 44 / 49, 88 / 93)),
    ],
)
def test_the_papers_vectors(counts, expected):
    found = estimate(make_predictions(np.repeat([1, 0, 0, 1], counts), np.repeat([1, 0, 1, 0], counts)))
    names = "accuracy", "precision", "sensitivity", "specificity", "jaccard", "f1"
    assert [found[name] for name in names] == pytest.approx(expected)


@given(seeds)
def test_weighted_binary_metrics_are_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    truth, p, w = np.r_[0, 1, rng.integers(2, size=40)], rng.random(42).round(1), np.r_[1, 1, rng.integers(4, size=40)]
    found, y_pred = measure(make_predictions(truth, p), w[None].astype(float)), p >= 0.5
    for name, function, given_values in [
        ("auc", sk.roc_auc_score, p),
        ("brier", sk.brier_score_loss, p),
        ("balanced_accuracy", sk.balanced_accuracy_score, y_pred),
        ("kappa", sk.cohen_kappa_score, y_pred),
        ("f1", sk.f1_score, y_pred),
        ("jaccard", sk.jaccard_score, y_pred),
    ]:
        assert found[name].item() == pytest.approx(function(truth, given_values, sample_weight=w))


@given(seeds)
def test_ordinal_metrics_are_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    truth, p = np.r_[0:4, rng.integers(4, size=50)], rng.dirichlet(np.ones(4), 54)
    found, y_pred = (
        estimate(make_predictions(np.eye(4)[truth], p, spec=TaskSpec("ordinal", tuple("abcd")))),
        p.argmax(1),
    )
    assert found["accuracy"] == pytest.approx(sk.accuracy_score(truth, y_pred))
    assert found["balanced_accuracy"] == pytest.approx(sk.balanced_accuracy_score(truth, y_pred))
    assert found["f1"] == pytest.approx(sk.f1_score(truth, y_pred, average="macro"))
    assert found["kappa"] == pytest.approx(sk.cohen_kappa_score(truth, y_pred))
    assert found["quadratic_kappa"] == pytest.approx(sk.cohen_kappa_score(truth, y_pred, weights="quadratic"))
    assert found["auc"] == pytest.approx(sk.roc_auc_score(truth, p, multi_class="ovr"))


@given(seeds)
def test_the_challenge_score_is_the_organisers(seed):
    rng = np.random.default_rng(seed)
    truth, p = rng.random((30, 2, 8)) < 0.15, rng.random((30, 2, 8))
    truth[..., 0] = ~truth[..., 1:].any(axis=2)
    flat, flat_p = (np.c_[a[..., :1].min(axis=1), a[..., 1:].max(axis=1)].ravel() for a in (truth, p))
    parts = sk.cohen_kappa_score(flat, flat_p > 0.5), sk.f1_score(flat, flat_p > 0.5, average="micro")
    order = rng.permutation(60)
    found = estimate(make_predictions(truth.reshape(60, 8), p.reshape(60, 8), np.arange(60) // 2, ODIR)[order])
    assert found["challenge_score"] == pytest.approx((sum(parts) + sk.roc_auc_score(flat, flat_p)) / 3)


def test_the_challenge_score_leaves_out_patients_with_unknown_labels():
    truth = np.vstack([np.eye(8), [-1, 1, -1, -1, -1, -1, -1, -1]])
    probabilities = np.vstack([np.eye(8), np.ones(8)])
    assert estimate(make_predictions(truth, probabilities, spec=ODIR))["challenge_score"] == 1


def test_against_normal_leaves_out_other_diseases_and_unknown_labels_count_for_nothing():
    spec = TaskSpec("multilabel", ("normal", "a", "b"), "normal")
    truth = [[1, 0, 0], [0, 1, 0], [0, 0, 1], [0, -1, 1]]
    found = estimate(make_predictions(truth, [[0, 0.1, 0], [0, 0.5, 0], [0, 0.9, 1], [0, 0.9, 1]], spec=spec))
    assert (found["auc_vs_normal/a"], found["auc/a"], found["specificity/a"]) == (1, 0.5, 0.5)
    assert found["auc"] == 0.75  # `normal` is no disease


def test_calibration_error_by_hand():
    assert estimate(make_predictions([1, 0, 0, 0], [0.85, 0.85, 0.15, 0.15]))["calibration_error"] == pytest.approx(
        0.25
    )


def test_a_finding_with_no_case_is_not_computable_but_does_not_blind_selection():
    predictions = make_predictions([[1, 0], [0, 0]], [[0.9, 0.1], [0.1, 0.1]], spec=TaskSpec("multilabel", ("a", "b")))
    assert np.isnan(estimate(predictions)["auc"])
    assert selection_score(predictions, "auc") == 1


def test_the_bootstrap_draws_patients_not_images():
    rng = np.random.default_rng(0)
    truth = np.arange(80) % 2
    p = special.expit(truth + rng.normal(size=80))
    once, fivefold = (
        intervals(make_predictions(truth.repeat(k), p.repeat(k), np.arange(80).repeat(k)))["auc"] for k in (1, 5)
    )
    assert (fivefold.low, fivefold.high) == pytest.approx((once.low, once.high))


def test_intervals_cover_the_truth():
    rng, truth, covered = np.random.default_rng(1), np.arange(150) % 3 == 0, []
    for _ in range(200):
        predictions = make_predictions(truth, special.expit(truth + rng.normal(size=150)))
        found = estimates(predictions, ["auc"], resamples=300)["auc"].interval
        covered.append(found.low < stats.norm.cdf(2**-0.5) < found.high)
    assert 0.9 <= np.mean(covered) <= 0.99


def test_calibration_undoes_balanced_training():
    rng = np.random.default_rng(0)
    truth = (rng.random((20_000, 1)) < 0.05).astype(np.int8)
    log_ratio = 2 * rng.normal(2 * truth - 1)  # the true log likelihood ratio
    logits = np.c_[np.zeros(20_000), 3 * log_ratio]  # overconfident, and as if half were diseased
    fitted = calibrate(BINARY, logits, truth)
    assert fitted.slopes[0] == pytest.approx(1 / 3, abs=0.02)
    assert fitted.offsets[0] == pytest.approx(special.logit(0.05), abs=0.12)


def test_multiclass_calibration_restores_the_frequencies():
    rng, spec = np.random.default_rng(0), TaskSpec("multiclass", ("a", "b", "c"))
    targets = np.eye(3, dtype=np.int8)[rng.choice(3, 5000, p=[0.8, 0.15, 0.05])]
    logits = 4 * rng.normal(targets)
    probabilities = calibrate(spec, logits, targets).probabilities(spec, logits)
    assert probabilities.mean(axis=0) == pytest.approx(targets.mean(axis=0), abs=0.003)


@given(seeds, st.sampled_from([0.8, 0.9, 0.95, 0.99]))
def test_a_wanted_sensitivity_is_reached_on_validation_data(seed, wanted):
    rng = np.random.default_rng(seed)
    truth = np.r_[1, 0, rng.random(100) < 0.3].astype(np.int8)[:, None]
    logits = np.c_[np.zeros(102), rng.normal(truth)]
    fitted = calibrate(BINARY, logits, truth, Promises(sensitivity=wanted))
    y_pred = decide(BINARY, fitted, fitted.probabilities(BINARY, logits)).positive
    assert wanted <= y_pred[truth == 1].mean() <= wanted + 1 / truth.sum() + 0.15


def test_calibration_never_turns_a_model_around():
    truth = (np.arange(100) % 2).astype(np.int8)[:, None]
    assert calibrate(BINARY, np.c_[truth, np.zeros(100)], truth).slopes[0] > 0


@pytest.mark.parametrize("sensitivity", [None, 0.9])
@pytest.mark.parametrize("label", [0, 1, -1], ids=["no positives", "no negatives", "unknown"])
def test_a_finding_with_one_sided_validation_data_is_never_predicted(label, sensitivity):
    rng, spec = np.random.default_rng(0), TaskSpec("multilabel", ("normal", "common", "rare"), "normal")
    common = rng.random(200) < 0.3
    targets = np.c_[~common, common, np.full(200, label)].astype(np.int8)
    logits = rng.normal(8 * targets)
    fitted = calibrate(spec, logits, targets, Promises(sensitivity=sensitivity))
    assert fitted.unjudged == ("rare",)
    assert np.isfinite([fitted.slopes, fitted.offsets, fitted.thresholds]).all()
    decisions = decide(spec, fitted, fitted.probabilities(spec, logits + np.array([0, 0, 1e6])))
    assert not decisions.predicted[:, 2].any()
    assert not decisions.positive[~common].any()


@pytest.mark.parametrize("kind", ["multiclass", "ordinal"])
def test_a_class_that_validation_lacks_is_never_predicted(kind):
    rng, spec = np.random.default_rng(0), TaskSpec(kind, ("a", "b", "c"))
    targets = np.eye(3, dtype=np.int8)[rng.choice(2, 200)]
    logits = rng.normal(8 * targets)
    fitted = calibrate(spec, logits, targets)
    assert fitted.unjudged == ("c",)
    decisions = decide(spec, fitted, fitted.probabilities(spec, logits + np.array([0, 0, 50])))
    assert not decisions.predicted[:, 2].any()
    assert set(decisions.decision) == {"review"}


def test_a_binary_model_without_validation_positives_predicts_nothing():
    logits = np.random.default_rng(0).normal(size=(50, 2))
    fitted = calibrate(BINARY, logits, np.zeros((50, 1), np.int8))
    assert not decide(BINARY, fitted, fitted.probabilities(BINARY, logits)).positive.any()


def test_mcnemar_by_hand():
    truth = np.ones(12)
    one, other = (
        make_predictions(truth, [1] * 9 + [0, 1, 1]),
        make_predictions(truth, [0] * 9 + [1, 1, 1]),
    )  # 9 against 1
    assert mcnemar(one, other, 0) == pytest.approx(2 * 11 / 1024)
    assert mcnemar(one, one, 0) == 1


def test_delong_is_the_textbook_test_and_repeated_images_add_no_certainty():
    rng, truth = np.random.default_rng(0), np.arange(60) < 25
    a, b = special.expit(1.5 * truth + rng.normal(size=60)), special.expit(0.6 * truth + rng.normal(size=60))
    wins = (a[truth, None] > a[~truth]).astype(float) - (b[truth, None] > b[~truth])
    spread = np.sqrt(wins.mean(axis=1).var(ddof=1) / 25 + wins.mean(axis=0).var(ddof=1) / 35)
    expected = 2 * stats.norm.sf(abs(wins.mean()) / spread)
    assert delong(make_predictions(truth, a), make_predictions(truth, b), 0) == pytest.approx(expected)
    thrice = np.arange(60).repeat(3)
    assert delong(make_predictions(truth, a)[thrice], make_predictions(truth, b)[thrice], 0) == pytest.approx(expected)

"""The rule that makes decisions, and the fitting of its thresholds."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from screening import SPECS, cohort, true_rates
from sklearn.metrics import cohen_kappa_score, log_loss

from ocuflow.core.task_spec import UNKNOWN, TaskSpec
from ocuflow.evaluation.calibration import QUALITY_UNCHECKED, fit_calibration
from ocuflow.evaluation.health import diseased_eyes, healthy_eyes
from ocuflow.evaluation.intervals import intervals
from ocuflow.evaluation.metrics import estimate
from ocuflow.evaluation.names import LOWER_IS_BETTER
from ocuflow.evaluation.thresholds import allowed_errors
from ocuflow.inference.both_eyes import WORSE_EYE_ALONE
from ocuflow.inference.calibration import NO_PROMISES, Calibration, Promises
from ocuflow.inference.decisions import BLANK, GOOD, HAZY, POOR, USABLE, decide, is_disease

BINARY = SPECS["binary"]
LABELS = SPECS["multilabel"]
GRADES = SPECS["ordinal"]
RULE = Calibration((1,) * 4, (0,) * 4, (1, 0.6, 0.6, 0.6), promises=Promises(), clear_below=0.3)
PHOTOS = [GOOD, USABLE, HAZY, POOR, BLANK]
seeds = st.integers(0, 10_000)
every_kind = pytest.mark.parametrize("spec", SPECS.values(), ids=SPECS)


def fitted(spec, patients=400, promises=None, skill=1.5, seed=0):
    """Return a calibration, and its answers for other patients."""
    rng = np.random.default_rng(seed)
    calibration = fit_calibration(cohort(rng, spec, patients, skill), promises)
    return calibration, cohort(rng, spec, 2000, skill).with_calibration(calibration)


def named(spec, mask):
    return ";".join(np.array(spec.findings)[mask])


@pytest.mark.parametrize(
    ("diseases", "photo", "decision", "positive", "predicted"),
    [  # diabetes, cataract, other
        ([0.1, 0.1, 0.1], GOOD, "clear", "", "normal"),
        ([0.3, 0.1, 0.1], GOOD, "review", "", ""),
        ([0.6, 0.0, 0.0], GOOD, "refer", "diabetes", "diabetes"),
        ([0.35, 0.0, 0.4], GOOD, "refer", "other", "other"),  # 0.61 for either
        ([0.55, 0.9, 0.1], GOOD, "refer", "diabetes;cataract", "diabetes;cataract"),
        ([0.1, 0.1, 0.1], USABLE, "retake", "", ""),
        ([0.9, 0.1, 0.1], USABLE, "refer", "diabetes", "diabetes"),
        ([0.9, 0.9, 0.1], USABLE, "refer", "cataract", "cataract"),
        ([0.9, 0.9, 0.1], HAZY, "refer", "cataract", "cataract"),
        ([0.9, 0.1, 0.1], HAZY, "retake", "", ""),
        ([0.6, 0.2, 0.1], HAZY, "retake", "", ""),
        ([0.9, 0.9, 0.1], POOR, "retake", "", ""),
    ],
)
def test_decisions_by_hand(diseases, photo, decision, positive, predicted):
    found = decide(LABELS, RULE, np.array([[0.5, *diseases]]), np.array([photo]))
    assert found.decision.tolist() == [decision]
    assert named(LABELS, found.positive[0]) == positive
    assert named(LABELS, found.predicted[0]) == predicted
    assert named(LABELS, found.hidden[0]) == ("normal;diabetes;other" if positive == "cataract" else "")


@every_kind
@settings(max_examples=15)
@given(seeds, st.sampled_from([4, 30, 200]), st.sampled_from([-1, 0, 1.5, 8]))
def test_what_holds_of_every_decision(spec, seed, patients, skill):
    rng = np.random.default_rng(seed)
    calibration = fit_calibration(cohort(rng, spec, patients, skill))
    probabilities = spec.probabilities(rng.normal(0, 5, (60, len(spec.findings))))
    photos = rng.choice(PHOTOS, 60)
    found = decide(spec, calibration, probabilities, photos)

    assert np.array_equal(found.positive.any(axis=1), found.decision == "refer")
    assert not found.positive[:, ~is_disease(spec) | ~calibration.judged(spec)].any()
    assert not (found.positive & ~found.predicted).any()
    assert set(photos[np.isin(found.decision, ["clear", "review"])]) <= {GOOD}
    assert set(found.decision[np.isin(photos, [POOR, BLANK])]) == {"retake"}
    assert "retake" not in found.decision[photos == GOOD]
    if spec.exclusive and not calibration.unjudged:
        assert set(found.predicted.sum(axis=1)) == {1}
    alone = decide(spec, calibration, probabilities[7:8], photos[7:8])
    assert (alone.decision[0], alone.positive.tolist()) == (found.decision[7], found.positive[7:8].tolist())


@given(seeds)
def test_more_evidence_of_disease_never_makes_a_decision_less_urgent(seed):
    rng = np.random.default_rng(seed)
    before = rng.random((50, 4)) ** 3
    after = before + (1 - before) * rng.random((50, 4)) ** 4
    urgency = np.vectorize(["clear", "review", "refer"].index)
    assert (urgency(decide(LABELS, RULE, after).decision) >= urgency(decide(LABELS, RULE, before).decision)).all()


@every_kind
@settings(max_examples=10)
@given(seeds, st.sampled_from([0.05, 0.1, 0.3]), st.sampled_from([0.05, 0.1, 0.3]), st.sampled_from([0, 1.5, 4]))
def test_both_promises_hold_on_the_validation_data(spec, seed, max_false_alarms, max_missed, skill):
    val = cohort(np.random.default_rng(seed), spec, 100, skill)
    found = estimate(val.with_calibration(fit_calibration(val, Promises(max_false_alarms, max_missed))))
    assert found["false_alarms"] < max_false_alarms
    assert found["missed"] < max_missed


@pytest.mark.parametrize("patients", [100, 400, 2000])
def test_both_promises_hold_on_average_on_other_patients(patients):
    rates = true_rates(LABELS, patients, trials=40)
    for name in "false_alarms", "missed":
        assert 0.06 < rates[name].mean() <= 0.1


def test_a_wanted_sensitivity_is_reached_on_other_patients_more_often_than_not():
    reached = true_rates(BINARY, 100, 40, Promises(sensitivity=0.9)).sensitivity
    assert (reached >= 0.9).mean() > 0.5
    assert reached.mean() < 0.96


def test_a_second_image_of_each_patient_adds_no_certainty():
    assert allowed_errors(0.1, np.arange(8)) is None
    assert allowed_errors(0.1, np.arange(10)) == 0
    assert allowed_errors(0.1, np.arange(5).repeat(2)) is None
    assert allowed_errors(0.1, np.arange(200)) == 18
    assert allowed_errors(0.1, np.arange(100).repeat(2)) == 17


@every_kind
def test_a_model_that_can_keep_both_promises_leaves_nothing_for_review(spec):
    assert "review" not in fitted(spec, skill=4.5)[1].decision
    assert "review" in fitted(spec, skill=1)[1].decision


def test_one_threshold_between_the_promises_balances_the_errors():
    found = estimate(fitted(BINARY, skill=4)[1])
    assert [found["false_alarms"], found["missed"]] == pytest.approx([0.023, 0.023], abs=0.012)  # at two deviations


def test_decisions_do_not_follow_the_frequency_of_disease():
    rng = np.random.default_rng(0)
    val = cohort(rng, BINARY, 3000)
    rarer = val[(val.y_true[:, 0] == 0) | (val.patients % 4 == 0)]
    common, rare = (val.with_calibration(fit_calibration(table)).decision for table in (val, rarer))
    assert np.array_equal(common == "refer", rare == "refer")
    assert (common == rare).mean() > 0.93


@pytest.mark.parametrize(("target", "note"), [(1, "too few diseased"), (0, "too few healthy")])
def test_too_few_patients_make_a_cautious_model_that_says_so(target, note):
    val = cohort(np.random.default_rng(0), BINARY, 200)
    is_scarce = val.y_true[:, 0] == target
    val = val[~is_scarce | (is_scarce.cumsum() <= 6)]
    calibration = fit_calibration(val)
    [caveat] = calibration.caveats
    assert note in caveat
    found = estimate(val.with_calibration(calibration))
    assert found["healthy_cleared" if target else "false_alarms"] == 0
    assert found["diseased_referred"] > 0


def test_a_choice_among_diseases_refers_every_eye_with_its_most_probable_class():
    spec = TaskSpec("multiclass", ("nuclear", "cortical", "posterior"))
    val = replace(cohort(np.random.default_rng(0), SPECS["multiclass"], 100), spec=spec)
    calibration = fit_calibration(val)
    found = val.with_calibration(calibration)
    assert calibration.caveats == ()
    assert set(found.decision) == {"refer"}
    assert np.array_equal(found.positive.argmax(axis=1), found.probabilities.argmax(axis=1))
    assert "false_alarms" not in estimate(found)


def test_an_eye_with_unknown_labels_is_healthy_only_if_they_say_so():
    y_true = np.array([[1, 0, 0, 0], [1, UNKNOWN, 0, 0], [UNKNOWN, 0, 0, 0], [UNKNOWN, 0, UNKNOWN, 0], [0, 0, 0, 0]])
    y_true = np.vstack([y_true, [UNKNOWN, 1, UNKNOWN, UNKNOWN]])
    assert healthy_eyes(LABELS, y_true).tolist() == [True, True, True, False, False, False]
    assert diseased_eyes(LABELS, y_true).tolist() == [False] * 5 + [True]
    assert healthy_eyes(LABELS, y_true[3:]).tolist() == [True, False, False]  # for want of any that is sure


def test_the_predicted_grade_suits_quadratic_kappa_better_than_the_most_probable():
    _, test = fitted(GRADES, skill=1)
    grades = test.y_true.argmax(axis=1)
    most_probable = cohen_kappa_score(grades, test.probabilities.argmax(axis=1), weights="quadratic")
    assert estimate(test)["quadratic_kappa"] > most_probable + 0.01


@every_kind
@settings(max_examples=10)
@given(seeds)
def test_retakes_buy_no_referrals_and_improve_no_metric_but_the_misses(spec, seed):
    rng = np.random.default_rng(seed)
    good = cohort(rng, spec, 60)
    calibration = fit_calibration(good)
    good = good.with_calibration(calibration)
    is_wrong = ~good.correct.all(axis=1) & (rng.random(len(good)) < 0.4)
    poor = replace(good, photos=np.where(is_wrong, rng.choice([USABLE, HAZY, POOR], len(good)), GOOD))
    refitted = estimate(good.with_calibration(fit_calibration(poor)))
    assert refitted["false_alarms"] < 0.1

    before = estimate(good)
    after = estimate(poor.with_calibration(calibration))
    assert after["retake"] > 0
    assert after["auc"] == before["auc"]
    for name in before.keys() - {"missed"}:
        sign = -1 if name.split("/")[0] in LOWER_IS_BETTER else 1
        assert not sign * (after[name] - before[name]) > 1e-9, name


def test_the_misses_that_are_promised_are_those_of_the_answers_given():
    val = cohort(np.random.default_rng(0), BINARY, 1000)
    val = replace(val, photos=np.where(np.arange(len(val)) % 4, GOOD, USABLE))
    found = val.with_calibration(fit_calibration(val))
    cleared = (found.decision[found.y_true[:, 0] == 1] == "clear").mean()
    assert 0.09 < cleared < 0.1
    assert estimate(found)["missed"] == pytest.approx(cleared)


def test_a_cataract_needs_less_evidence_within_the_same_false_alarms():
    calibration, test = fitted(LABELS, patients=2000)
    _, diabetes, cataract, other = calibration.thresholds
    assert diabetes == other == pytest.approx(1 - (1 - cataract) ** 3)
    assert estimate(test)["false_alarms"] == pytest.approx(0.097, abs=0.02)


def test_a_wanted_sensitivity_makes_up_for_cases_that_get_a_retake():
    val = cohort(np.random.default_rng(0), BINARY, 1000)
    val = replace(val, photos=np.where(np.arange(len(val)) % 20, GOOD, POOR))
    found = val.with_calibration(fit_calibration(val, Promises(sensitivity=0.9)))
    assert 0.9 <= found.positive[found.y_true == 1].mean() < 0.92


def test_a_low_sensitivity_clears_no_eye_that_is_likely_diseased():
    _, test = fitted(BINARY, promises=Promises(sensitivity=0.5), skill=8)
    assert set(test.decision[test.y_true[:, 0] == 1]) == {"refer", "review"}


def test_a_blank_frame_has_the_base_rates_whatever_the_network_sees_in_it():
    calibration, test = fitted(LABELS)
    blank = replace(test, photos=np.full(len(test), BLANK)).with_calibration(calibration)
    assert set(blank.decision) == {"retake"}
    assert np.allclose(blank.probabilities, [0.58, 0.3, 0.06, 0.12], atol=0.02)


def test_the_quality_score_is_not_applied_to_pictures_that_it_does_not_suit():
    val = cohort(np.random.default_rng(0), BINARY, 100)
    val = replace(val, photos=np.where(np.arange(len(val)) % 3, POOR, GOOD))
    calibration = fit_calibration(val)
    assert calibration.caveats == (QUALITY_UNCHECKED,)
    assert "retake" not in val.with_calibration(calibration).decision


def test_a_rate_has_the_exact_interval_of_its_patients():
    _, test = fitted(BINARY, skill=12)
    healthy = test[(test.y_true[:, 0] == 0) & (test.images.eye == "left").to_numpy()][np.arange(20).repeat(2)]
    found = intervals(healthy)["false_alarms"]
    assert [found.value, found.low, found.high] == pytest.approx([0, 0, 1 - 0.025 ** (1 / 20)])


def test_a_package_without_promises_clears_only_what_it_did_and_refers_only_what_is_likely():
    old = Calibration((1,) * 4, (0,) * 4, (0.45, 0.27, 0.05, 0.14))
    probabilities = np.array([[0.8, 0.2, 0.01, 0.1], [0.8, 0.2, 0.06, 0.1], [0.5, 0.6, 0.06, 0.1]])
    found = decide(LABELS, old, probabilities)
    assert found.decision.tolist() == ["clear", "review", "refer"]
    assert [named(LABELS, row) for row in found.positive] == ["", "", "diabetes"]
    assert [named(LABELS, row) for row in found.predicted] == ["normal", "cataract", "diabetes;cataract"]
    assert old.caveats == (NO_PROMISES,)

    binary = decide(BINARY, Calibration((1,), (0,), (0.1,)), np.array([[0.05], [0.15]]))
    assert binary.decision.tolist() == ["clear", "refer"]


def test_both_eyes_tell_more_of_a_patient_than_the_worse_one():
    calibration, test = fitted(BINARY, patients=1000)
    has_it = test.y_true.reshape(-1, 2).max(axis=1)
    worse_eye = log_loss(has_it, test.probabilities.reshape(-1, 2).max(axis=1))
    assert log_loss(has_it, test.patient_probabilities[::2]) < worse_eye
    assert min(calibration.both_eyes[0][:2]) >= 0


def test_a_rare_finding_and_unpaired_images_keep_the_worse_eye():
    val = cohort(np.random.default_rng(0), LABELS, 60)
    assert fit_calibration(val).both_eyes[2] == list(WORSE_EYE_ALONE)
    assert fit_calibration(replace(val, images=val.images.assign(eye=""))).both_eyes == ()

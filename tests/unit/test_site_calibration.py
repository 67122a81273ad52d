"""A calibration from a few dozen patients keeps its promises on others, and changes only what was labelled."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from screening import SPECS, cohort

from ocuflow.core.errors import OcuflowError
from ocuflow.core.task_spec import UNKNOWN, TaskSpec
from ocuflow.evaluation.calibration import QUALITY_UNCHECKED, fit_calibration
from ocuflow.evaluation.metrics import estimate
from ocuflow.evaluation.predictions import Predictions
from ocuflow.evaluation.site_calibration import FOLDS, cross_validate, fit_site, patient_folds
from ocuflow.evaluation.site_plan import advice_on, caveats_of, plan_site, require_sound
from ocuflow.evaluation.site_summary import site_metrics
from ocuflow.inference.calibration import Calibration, Promises
from ocuflow.inference.cameras import SIGNATURE_LENGTH
from ocuflow.inference.decisions import CLEAR, GOOD, POOR, USABLE, is_disease
from ocuflow.inference.familiarity import is_familiar

BINARY = SPECS["binary"]
MULTILABEL = SPECS["multilabel"]
PROMISES = Promises()


def home(spec):
    """Return the calibration that a model has from its own validation patients."""
    return fit_calibration(cohort(np.random.default_rng(1), spec, 600))


def abroad(seed, spec, patients, original, shift=2.0):
    """Return a model's answers on a camera that raises the logit of every disease."""
    table = cohort(np.random.default_rng([2, seed]), spec, patients)
    is_raised = [False, True] if spec.kind == "binary" else is_disease(spec)
    return replace(table, logits=table.logits + shift * np.array(is_raised)).with_calibration(original)


def plan_for(site, original, promises=PROMISES, labelled=None):
    return plan_site(site, original, promises, labelled or site.spec.findings)


def calibrated(site, original, promises=PROMISES, labelled=None):
    return fit_site(site, original, plan_for(site, original, promises, labelled))


def one_eye_each(healthy, diseased, original, photos=None):
    rng = np.random.default_rng(3)
    y_true = np.repeat([0, 1], [healthy, diseased]).astype(np.int8)[:, None]
    logits = np.hstack([np.zeros(y_true.shape), 3 * y_true + rng.normal(size=y_true.shape)])
    images = pd.DataFrame({"patient": range(len(y_true)), "group": range(len(y_true)), "eye": ""})
    return Predictions.from_logits(BINARY, original, images, y_true, logits, photos=photos)


def only_diabetes(table):
    y_true = np.full_like(table.y_true, UNKNOWN)
    y_true[:, 1] = table.y_true[:, 1]
    return replace(table, y_true=y_true)


@pytest.mark.parametrize("kind", SPECS)
def test_both_promises_hold_on_average_at_a_camera_where_the_original_breaks_one(kind):
    spec = SPECS[kind]
    original = home(spec)
    others = abroad(999, spec, 2000, original)
    assert estimate(others, ["false_alarms"])["false_alarms"] > 0.3

    rates = []
    for seed in range(20):
        calibration = calibrated(abroad(seed, spec, 75, original), original)
        rates.append(estimate(others.with_calibration(calibration), ["false_alarms", "missed"]))
    means = pd.DataFrame(rates).mean()
    assert 0.05 < means.false_alarms < 0.11
    assert 0.05 < means.missed < 0.11


def test_probabilities_become_right_and_a_stated_sensitivity_is_reached():
    original = home(BINARY)
    others = abroad(999, BINARY, 2000, original)
    rates = []
    for seed in range(20):
        calibration = calibrated(abroad(seed, BINARY, 75, original), original, Promises(sensitivity=0.85))
        rates.append(estimate(others.with_calibration(calibration), ["sensitivity", "calibration_error"]))
    means = pd.DataFrame(rates).mean()
    assert 0.84 < means.sensitivity < 0.9
    assert means.calibration_error < 0.06 < 0.3 < estimate(others, ["calibration_error"])["calibration_error"]


def test_a_perfectly_separated_handful_keeps_about_the_models_own_slope():
    original = home(BINARY)
    site = one_eye_each(12, 12, original)
    site = replace(site, logits=site.logits + [0, 4] * site.y_true).with_calibration(original)
    assert calibrated(site, original).slopes[0] == pytest.approx(original.slopes[0], rel=0.1)


@pytest.mark.parametrize("of_0_2_1", [False, True])
def test_findings_without_labels_are_left_as_they_are(of_0_2_1):
    original = home(MULTILABEL)
    if of_0_2_1:
        original = Calibration(original.slopes, original.offsets, (0.5, 0.3, 0.2, 0.6))
    site = only_diabetes(abroad(0, MULTILABEL, 75, original, shift=0.5))
    plan = plan_for(site, original, labelled=("diabetes",))
    calibration = fit_site(site, original, plan)
    after = site.with_calibration(calibration)

    left = [0, 2, 3]
    assert np.array_equal(after.probabilities[:, left], site.probabilities[:, left])
    assert not np.allclose(after.probabilities[:, 1], site.probabilities[:, 1], atol=0.01)
    assert calibration.unjudged == ()
    assert "calibrated for diabetes alone, and not for cataract, other" in caveats_of(site, original, plan)[0]
    if of_0_2_1:
        assert calibration.thresholds[2:] == (0.5, 0.6)  # it referred only what was likely
        was_flagged = site.y_pred[:, 2:].any(axis=1)
        assert was_flagged.any()
        assert (after.decision[was_flagged] != CLEAR).all()
    else:
        assert calibration.thresholds[2:] == original.thresholds[2:]
        assert calibration.both_eyes[2:] == original.both_eyes[2:]
        assert calibration.clear_below <= original.clear_below


def test_a_grade_that_the_site_lacks_is_still_predicted_for_those_who_have_it():
    spec = SPECS["ordinal"]
    original = home(spec)
    site = abroad(0, spec, 75, original)
    site = site[site.y_true[:, 3] == 0]
    plan = plan_for(site, original)
    others = abroad(999, spec, 2000, original).with_calibration(fit_site(site, original, plan))
    assert plan.findings == spec.findings[:3]
    assert "no case of dr_3" in caveats_of(site, original, plan)[0]
    assert others.y_pred[others.y_true[:, 3] == 1, 3].mean() > 0.5
    assert others.y_pred[others.y_true[:, 0] == 1, 3].mean() < 0.01


def test_a_choice_among_diseases_needs_two_classes_and_no_healthy_eye():
    spec = replace(SPECS["multiclass"], against=None)
    table = cohort(np.random.default_rng(0), SPECS["multiclass"], 75)
    original = fit_calibration(replace(table, spec=spec))
    site = replace(table, spec=spec, logits=table.logits + np.array([3, 0, 0])).with_calibration(original)
    after = cross_validate(site, original, plan_for(site, original))
    assert estimate(after, ["accuracy"])["accuracy"] > estimate(site, ["accuracy"])["accuracy"] + 0.2
    with pytest.raises(OcuflowError, match="5 patients of a second class and there are 0"):
        plan_for(site[site.y_true[:, 1] == 1], original)


@given(st.integers(0, 1000), st.sampled_from(list(SPECS)), st.integers(20, 90))
def test_folds_keep_patients_whole_and_are_of_one_size(seed, kind, patients):
    site = cohort(np.random.default_rng(seed), SPECS[kind], patients)
    folds = pd.Series(patient_folds(site)).groupby(site.patients)
    assert (folds.nunique() == 1).all()
    sizes = np.bincount(folds.first(), minlength=FOLDS)
    assert np.ptp(sizes) <= 1


def test_no_patient_is_scored_by_a_calibration_that_has_seen_them():
    original = home(BINARY)
    site = abroad(0, BINARY, 40, original)
    site = site[np.random.default_rng(0).permutation(len(site))]
    plan = plan_for(site, original)
    held_out = cross_validate(site, original, plan)
    assert np.array_equal(held_out.logits, site.logits)

    # Swapping a patient's logits for others changes every calibration but that of their own fold.
    is_changed = site.patients == site.patients[0]
    changed = cross_validate(replace(site, logits=site.logits + [0, 1] * is_changed[:, None]), original, plan)
    folds = patient_folds(site)
    is_same = changed.probabilities[:, 0] == held_out.probabilities[:, 0]
    assert np.array_equal(is_same, (folds == folds[0]) & ~is_changed)


@pytest.mark.parametrize(
    ("healthy", "diseased", "promises", "message"),
    [
        (10, 6, PROMISES, "20 graded patients and there are 16, so 4 more are needed$"),
        (48, 2, PROMISES, r"5 diseased patients and there are 2, so 3 more are needed \(label about 75 more patients"),
        (40, 0, PROMISES, "5 diseased patients and there are 0"),
        (9, 30, PROMISES, "10 healthy patients and there are 9"),
        (40, 30, Promises(max_false_alarms=0.02), "50 healthy patients and there are 40"),
        (40, 12, Promises(sensitivity=0.95), "20 diseased patients and there are 12"),
    ],
)
def test_too_few_patients_are_refused_with_how_many_more_it_takes(healthy, diseased, promises, message):
    original = home(BINARY)
    with pytest.raises(OcuflowError, match=message):
        plan_for(one_eye_each(healthy, diseased, original), original, promises)


def test_with_few_cases_it_refers_but_clears_nobody():
    original = home(BINARY)
    site = one_eye_each(40, 7, original)
    plan = plan_for(site, original)
    after = site_metrics(cross_validate(site, original, plan), plan.findings)
    assert (after["share/clear"].value, fit_site(site, original, plan).clear_below) == (0, 0)
    assert after["sensitivity/glaucoma"].value > 0.7
    assert "10 diseased patients and there are 7, so 3 more" in caveats_of(site, original, plan)[0]
    [advice] = advice_on(site, plan, after)
    assert "among 7 diseased patients are rough" in advice
    assert "label about 188 more patients" in advice  # for 28 more cases, at 7 in 47


@pytest.mark.parametrize("labels", ["reversed", "shuffled"])
def test_labels_that_the_model_cannot_rank_give_no_calibration(labels):
    original = home(BINARY)
    site = one_eye_each(40, 40, original)
    y_true = 1 - site.y_true if labels == "reversed" else np.random.default_rng(0).permutation(site.y_true)
    site = replace(site, y_true=y_true)
    plan = plan_for(site, original)
    held_out = cross_validate(site, original, plan)
    with pytest.raises(OcuflowError, match="not clearly better than chance"):
        require_sound(held_out, plan, site_metrics(held_out, plan.findings))


def test_a_sensitivity_that_retakes_rule_out_is_refused():
    original = home(BINARY)
    site = one_eye_each(40, 40, original, np.array([GOOD, GOOD, GOOD, POOR] * 20))
    plan = plan_for(site, original, Promises(sensitivity=0.9))
    held_out = cross_validate(site, original, plan)
    with pytest.raises(OcuflowError, match="25% of the eyes with glaucoma are sent for a retake"):
        require_sound(held_out, plan, site_metrics(held_out, plan.findings))


def test_the_quality_score_is_set_aside_only_if_it_leaves_most_eyes_without_an_answer():
    original = home(BINARY)
    assert calibrated(
        one_eye_each(20, 20, original, np.array([GOOD, USABLE, USABLE, POOR] * 10)), original
    ).checks_quality
    calibration = calibrated(one_eye_each(20, 20, original, np.array([GOOD, POOR, POOR, POOR] * 10)), original)
    assert (calibration.checks_quality, calibration.notes) == (False, (QUALITY_UNCHECKED,))


def test_a_finding_that_the_model_cannot_judge_stays_so():
    spec = TaskSpec("multilabel", ("diabetes", "cataract", "other"))
    original = replace(home(spec), unjudged=("cataract",))
    site = abroad(0, spec, 75, original)
    assert calibrated(site, original).unjudged == ("cataract",)
    with pytest.raises(OcuflowError, match="cannot judge cataract"):
        plan_for(site, original, labelled=("cataract",))


def test_the_sites_cameras_become_the_familiar_ones_but_for_a_rare_one():
    original = replace(home(BINARY), cameras=([0.0] * SIGNATURE_LENGTH,), camera_radius=0.6)
    site = one_eye_each(40, 40, original)
    signatures = np.full_like(site.signatures, 1)
    signatures[::8] = np.arange(2, 12)[:, None]
    site = replace(site, signatures=signatures).with_calibration(original)
    plan = plan_for(site, original)
    held_out = cross_validate(site, original, plan)
    assert not site.familiar.any()
    assert np.array_equal(held_out.familiar, signatures[:, 0] == 1)
    assert "12% of the images come from" in advice_on(held_out, plan, site_metrics(held_out, plan.findings))[0]
    assert not is_familiar(fit_site(site, original, plan), np.array(original.cameras)).any()


@pytest.mark.parametrize("kind", SPECS)
def test_every_kind_of_task_gets_sound_figures_for_each_disease(kind):
    spec = SPECS[kind]
    original = home(spec)
    site = abroad(0, spec, 75, original)
    plan = plan_for(site, original)
    held_out = cross_validate(site, original, plan)
    before = site_metrics(site, plan.findings)
    after = site_metrics(held_out, plan.findings)
    require_sound(held_out, plan, after)
    assert {f"specificity/{spec.findings[column]}" for column in spec.abnormal} < after.keys() == before.keys()
    assert after["false_alarms"].high < before["false_alarms"].low
    assert caveats_of(site, original, plan) == []

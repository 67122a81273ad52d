"""Thresholds that keep a task's promises on patients who are like its validation patients.

Each is an order statistic, as in the Neyman-Pearson umbrella algorithm (Tong, Feng and Li, 2018), which assumes nothing
of how scores are distributed. It departs from that in counting patients and not images, and in its low confidence.
"""

from dataclasses import replace

import numpy as np
from scipy.special import betaincinv, expit, logit

from ocuflow.core.task_spec import TaskSpec
from ocuflow.evaluation.health import can_be_healthy, diseased_eyes, effective_count, healthy_eyes
from ocuflow.inference.calibration import Calibration, Promises
from ocuflow.inference.decisions import (
    GOOD,
    LIKELY,
    REFER,
    TINY,
    USABLE,
    any_disease,
    decide,
    expected_grade,
    is_lens,
    judged_diseases,
    may_be_opaque,
)

CONFIDENCE = 0.6  # that a true rate is within its promise; more would cost referrals and fill the review queue
MARGIN = 1e-3  # in log odds; or rounding in another runtime could move the image that sets a threshold across it
SMOOTHING = 1.0  # in log odds, of the error rates between which a threshold is balanced
CANDIDATES = 200  # thresholds tried for the balance

TOO_FEW_HEALTHY = (
    "This model had too few healthy validation patients to promise that at most {:.3g}% of healthy eyes are referred."
)
TOO_FEW_DISEASED = (
    "This model had too few diseased validation patients to promise that at most {:.3g}% of diseased eyes are "
    "cleared, so it clears none."
)
TOO_FEW_CASES = "This model had too few gradable validation cases to promise a sensitivity of {:g} for {}."


def with_thresholds(
    spec: TaskSpec,
    calibration: Calibration,
    probabilities: np.ndarray,
    y_true: np.ndarray,
    patients: np.ndarray,
    photos: np.ndarray,
) -> Calibration:
    """Return the calibration with the thresholds that its promises call for, and a note on each that it cannot make.

    Poor photographs count towards both error rates as good ones do, so that retakes buy no looser threshold.
    """
    promises = calibration.promises
    assert promises is not None
    if spec.kind == "ordinal":
        calibration = replace(calibration, grade_cuts=_grade_cuts(probabilities, y_true))
    if promises.sensitivity:
        calibration = _for_sensitivity(spec, calibration, promises.sensitivity, probabilities, y_true, patients, photos)
    else:
        calibration = _for_false_alarms(spec, calibration, promises, probabilities, y_true, patients)
    return _for_missed(spec, calibration, promises, probabilities, y_true, patients)


def allowed_errors(rate: float, patients: np.ndarray) -> int | None:
    """Return how many of some images may be errors if the true rate is to be at most `rate`.

    That must hold both on average and with CONFIDENCE, even if a patient's images always agree. `patients` has each
    image's patient. None means that they are too few to show it even without an error.
    """
    count = effective_count(patients)
    errors = np.arange(len(patients)) / max(len(patients), 1) * count  # each possible number, in patients
    on_average = (errors + 1) / (count + 1)
    with_confidence = betaincinv(errors + 1, count - errors, CONFIDENCE)
    possible = np.count_nonzero(np.maximum(on_average, with_confidence) <= rate)
    return int(possible) - 1 if possible else None


def _for_false_alarms(
    spec: TaskSpec,
    calibration: Calibration,
    promises: Promises,
    probabilities: np.ndarray,
    y_true: np.ndarray,
    patients: np.ndarray,
) -> Calibration:
    """Return the calibration with one threshold for all diseases.

    The probability of any disease orders eyes as their likelihood ratio does, so no other use of the same false
    alarms finds more disease. They are not all spent where the last of them would cost more than they find.
    """
    diseases = judged_diseases(spec, calibration)
    healthy = healthy_eyes(spec, y_true)
    diseased = diseased_eyes(spec, y_true)
    scores = _log_odds(any_disease(spec, probabilities, diseases))
    false_alarms = allowed_errors(promises.max_false_alarms, patients[healthy])
    if false_alarms is None and can_be_healthy(spec):
        calibration = _noted(calibration, TOO_FEW_HEALTHY.format(100 * promises.max_false_alarms))

    threshold = logit(LIKELY)
    if healthy.any() and diseased.any():
        lowest = np.sort(scores[healthy])[::-1][false_alarms or 0] + MARGIN
        threshold = max(lowest, _balance(scores[healthy], scores[diseased], promises))
        misses = allowed_errors(promises.max_missed, patients[diseased])
        if misses is not None:
            highest = np.sort(scores[diseased])[misses] - MARGIN
            if lowest <= highest:  # one threshold keeps both promises, and leaves nothing for review
                threshold = min(threshold, highest)
    thresholds = np.where(diseases, expit(threshold), 1)
    return replace(calibration, thresholds=tuple(thresholds.tolist()))


def _balance(healthy: np.ndarray, diseased: np.ndarray, promises: Promises) -> float:
    """Return the score at which the sum of the two error rates, each as a share of its promise, is least.

    The rates are smoothed, since the best point of a stepped curve is mostly luck, and a gap has no best point.
    """
    candidates = np.linspace(np.median(healthy), np.median(diseased), CANDIDATES)
    costs = []
    for candidate in candidates:
        false_alarms = expit((healthy - candidate) / SMOOTHING).mean()
        missed = expit((candidate - diseased) / SMOOTHING).mean()
        costs.append(false_alarms / promises.max_false_alarms + missed / promises.max_missed)
    return candidates[np.argmin(costs)]


def _for_sensitivity(
    spec: TaskSpec,
    calibration: Calibration,
    sensitivity: float,
    probabilities: np.ndarray,
    y_true: np.ndarray,
    patients: np.ndarray,
    photos: np.ndarray,
) -> Calibration:
    """Return the calibration with a threshold for each disease. A case that gets a retake counts as not found."""
    is_opaque = may_be_opaque(spec, probabilities, photos)
    thresholds = np.ones(len(spec.findings))
    for column in np.flatnonzero(judged_diseases(spec, calibration)):
        scores = _log_odds(probabilities[:, column])
        cases = y_true[:, column] == 1
        can_be_named = cases & np.where(is_opaque, is_lens(spec)[column], np.isin(photos, (GOOD, USABLE)))
        retakes = np.count_nonzero(cases & ~can_be_named)

        misses = allowed_errors(1 - sensitivity, patients[cases])
        if misses is None or misses < retakes:
            calibration = _noted(calibration, TOO_FEW_CASES.format(sensitivity, spec.findings[column]))
            needed = scores[cases].min()
        else:
            needed = np.sort(scores[can_be_named])[misses - retakes]
        # Half of the gap below that case costs no validation image, and catches more cases in use.
        next_lower = max(scores[scores < needed], default=needed)
        thresholds[column] = expit((needed + next_lower) / 2 - MARGIN)
    return replace(calibration, thresholds=tuple(thresholds.tolist()))


def _for_missed(
    spec: TaskSpec,
    calibration: Calibration,
    promises: Promises,
    probabilities: np.ndarray,
    y_true: np.ndarray,
    patients: np.ndarray,
) -> Calibration:
    """Return the calibration that clears as many of the eyes that it does not refer as `max_missed` allows."""
    diseases = judged_diseases(spec, calibration)
    if not healthy_eyes(spec, y_true).any() or not diseases.any():
        return replace(calibration, clear_below=0.0)
    diseased = diseased_eyes(spec, y_true)
    misses = allowed_errors(promises.max_missed, patients[diseased])
    if misses is None:
        return _noted(replace(calibration, clear_below=0.0), TOO_FEW_DISEASED.format(100 * promises.max_missed))

    decisions = decide(spec, calibration, probabilities[diseased])
    not_referred = np.sort(decisions.risk[decisions.decision != REFER])
    # A low `sensitivity` puts thresholds among the diseased eyes, and those just below them are not healthy.
    clear_below = LIKELY if promises.sensitivity else max(np.array(calibration.thresholds)[diseases])
    if len(not_referred) > misses:
        clear_below = min(clear_below, expit(logit(not_referred[misses]) - MARGIN))
    return replace(calibration, clear_below=float(clear_below))


def _grade_cuts(probabilities: np.ndarray, y_true: np.ndarray) -> tuple[float, ...]:
    """Return the expected grades at which the predicted grade goes up by one.

    Expected grades huddle about their mean. Quadratic kappa is highest when they are stretched to the true grades'
    spread and then rounded, and these cuts do that.
    """
    expected = expected_grade(probabilities)
    grades = y_true.argmax(axis=1)
    halfway = np.arange(y_true.shape[1] - 1) + 0.5
    if len(set(grades)) < 2:
        return tuple(halfway.tolist())
    cuts = expected.mean() + (halfway - grades.mean()) * expected.std() / grades.std()
    return tuple(cuts.tolist())


def _noted(calibration: Calibration, note: str) -> Calibration:
    return replace(calibration, notes=(*calibration.notes, note))


def _log_odds(probabilities: np.ndarray) -> np.ndarray:
    return logit(probabilities.clip(TINY, 1 - TINY))

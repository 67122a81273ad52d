"""Thresholds that keep a task's promises on patients who are like its validation patients.

Each is an order statistic of the validation scores, as in conformal prediction, and so assumes nothing of how they are
distributed. The margin for a finite sample counts patients and not images.
"""

from bisect import bisect_right
from dataclasses import dataclass, replace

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
SMOOTHING = 0.5  # in log odds, of the error rates between which a threshold is balanced
CANDIDATES = 200  # thresholds tried for the balance
# How many times a cataract's evidence counts. Other doubtful eyes go to a grader, but a hazy one would go from one
# retake to the next.
LENS_WEIGHT = 3

TOO_FEW_HEALTHY = (
    "This model had too few healthy validation patients to promise that at most {:.3g}% of healthy eyes are referred."
)
TOO_FEW_DISEASED = (
    "This model had too few diseased validation patients to promise that at most {:.3g}% of diseased eyes are "
    "cleared, so it clears none."
)
TOO_FEW_CASES = "This model had too few gradable validation cases to promise a sensitivity of {:g} for {}."


@dataclass(frozen=True)
class Validation:
    """What thresholds are fitted on. Every field has a row for each image."""

    probabilities: np.ndarray
    y_true: np.ndarray
    patients: np.ndarray
    photos: np.ndarray


def with_thresholds(spec: TaskSpec, calibration: Calibration, val: Validation) -> Calibration:
    """Return the calibration with the thresholds that its promises call for, and a note on each that it cannot make.

    A poor photograph counts towards the false alarms as a good one does, so that retakes buy no more referrals.
    It is never cleared, and so is no miss.
    """
    promises = calibration.promises
    assert promises is not None
    if spec.kind == "ordinal":
        calibration = replace(calibration, grade_cuts=_grade_cuts(val.probabilities, val.y_true))
    if promises.sensitivity:
        calibration = _for_sensitivity(spec, calibration, promises.sensitivity, val)
    else:
        calibration = _for_false_alarms(spec, calibration, promises, val)
    return _for_missed(spec, calibration, promises, val)


def allowed_errors(rate: float, patients: np.ndarray) -> int | None:
    """Return how many of some images may be errors if the true rate is to be at most `rate`.

    That must hold both on average and with CONFIDENCE, even if a patient's images always agree. `patients` has each
    image's patient. None means that they are too few to show it even without an error.
    """
    count = effective_count(patients)

    def rate_with(wrong_images: int) -> float:
        errors = wrong_images / len(patients) * count  # in patients
        on_average = (errors + 1) / (count + 1)
        with_confidence = betaincinv(errors + 1, count - errors, CONFIDENCE)
        return max(on_average, with_confidence)

    possible = bisect_right(range(len(patients)), rate, key=rate_with)
    return possible - 1 if possible else None


def _for_false_alarms(spec: TaskSpec, calibration: Calibration, promises: Promises, val: Validation) -> Calibration:
    """Return the calibration with thresholds at which all diseases together keep `max_false_alarms`.

    The probability of any disease orders eyes as their likelihood ratio does, so no other use of the same false
    alarms finds more disease. They are not all spent where the last of them would cost more than they find.
    """
    diseases = judged_diseases(spec, calibration)
    healthy = healthy_eyes(spec, val.y_true)
    diseased = diseased_eyes(spec, val.y_true)
    weights = np.ones(len(spec.findings))
    if spec.kind == "multilabel":
        weights[is_lens(spec)] = LENS_WEIGHT
    scores = _log_odds(any_disease(spec, 1 - (1 - val.probabilities) ** weights, diseases))
    false_alarms = allowed_errors(promises.max_false_alarms, val.patients[healthy])
    if false_alarms is None and can_be_healthy(spec):
        calibration = _noted(calibration, TOO_FEW_HEALTHY.format(100 * promises.max_false_alarms))

    threshold = logit(LIKELY)
    if healthy.any() and diseased.any():
        lowest = np.sort(scores[healthy])[::-1][false_alarms or 0] + MARGIN
        threshold = max(lowest, _balance(scores[healthy], scores[diseased], promises))
        misses = allowed_errors(promises.max_missed, val.patients[diseased])
        highest = _just_below(scores[diseased & (val.photos == GOOD)], misses)
        if lowest <= highest:  # one threshold keeps both promises, and leaves nothing for review
            threshold = min(threshold, highest)
    thresholds = np.where(diseases, 1 - expit(-threshold) ** (1 / weights), 1)
    return replace(calibration, thresholds=tuple(thresholds.tolist()))


def _just_below(scores: np.ndarray, errors: int | None) -> float:
    """Return the highest score that has no more than `errors` of these below it. Without a number, none is safe."""
    if errors is None:
        return -np.inf
    return np.sort(scores)[errors] - MARGIN if errors < len(scores) else np.inf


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


def _for_sensitivity(spec: TaskSpec, calibration: Calibration, sensitivity: float, val: Validation) -> Calibration:
    """Return the calibration with a threshold for each disease. A case that gets a retake counts as not found."""
    is_opaque = may_be_opaque(spec, val.probabilities, val.photos)
    thresholds = np.ones(len(spec.findings))
    for column in np.flatnonzero(judged_diseases(spec, calibration)):
        scores = _log_odds(val.probabilities[:, column])
        cases = val.y_true[:, column] == 1
        can_be_named = cases & np.where(is_opaque, is_lens(spec)[column], np.isin(val.photos, (GOOD, USABLE)))
        retakes = np.count_nonzero(cases & ~can_be_named)

        misses = allowed_errors(1 - sensitivity, val.patients[cases])
        if misses is None or misses < retakes:
            calibration = _noted(calibration, TOO_FEW_CASES.format(sensitivity, spec.findings[column]))
            needed = scores[cases].min()
        else:
            needed = np.sort(scores[can_be_named])[misses - retakes]
        # Half of the gap below that case costs no validation image, and catches more cases in use.
        next_lower = max(scores[scores < needed], default=needed)
        thresholds[column] = expit((needed + next_lower) / 2 - MARGIN)
    return replace(calibration, thresholds=tuple(thresholds.tolist()))


def _for_missed(spec: TaskSpec, calibration: Calibration, promises: Promises, val: Validation) -> Calibration:
    """Return the calibration that clears as many of the eyes that it does not refer as `max_missed` allows."""
    diseases = judged_diseases(spec, calibration)
    if not healthy_eyes(spec, val.y_true).any() or not diseases.any():
        return replace(calibration, clear_below=0.0)
    diseased = diseased_eyes(spec, val.y_true)
    misses = allowed_errors(promises.max_missed, val.patients[diseased])
    if misses is None:
        calibration = _noted(calibration, TOO_FEW_DISEASED.format(100 * promises.max_missed))

    decisions = decide(spec, calibration, val.probabilities)
    could_be_missed = diseased & (val.photos == GOOD) & (decisions.decision != REFER)
    allowed = expit(_just_below(_log_odds(decisions.risk[could_be_missed]), misses))
    # A low `sensitivity` puts thresholds among the diseased eyes, and those just below them are not healthy.
    ceiling = LIKELY if promises.sensitivity else np.array(calibration.thresholds)[diseases].max()
    return replace(calibration, clear_below=float(min(allowed, ceiling)))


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

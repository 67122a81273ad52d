"""Fitting a model's probabilities and decisions to another site, from a few dozen labelled patients.

So few cannot be fitted as a validation split is. Slopes are shrunk towards the model's own, and thresholds are set on
a smoothed copy of the scores, since a single patient would decide an order statistic.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import logit, ndtri

from ocuflow.core.task_spec import UNKNOWN, TaskSpec
from ocuflow.evaluation.both_eyes import fit_both_eyes
from ocuflow.evaluation.calibration import MIN_GOOD_PHOTOS, QUALITY_UNCHECKED, apply_readout, fit_scaling
from ocuflow.evaluation.familiarity import with_cameras
from ocuflow.evaluation.health import diseased_eyes, effective_count, healthy_eyes
from ocuflow.evaluation.predictions import Predictions
from ocuflow.evaluation.thresholds import Validation, with_thresholds
from ocuflow.inference.both_eyes import WORSE_EYE_ALONE
from ocuflow.inference.calibration import Calibration, Promises
from ocuflow.inference.decisions import (
    GOOD,
    LIKELY,
    TINY,
    USABLE,
    any_disease,
    image_probabilities,
    is_disease,
    judged_diseases,
)

# Standard deviations, of a slope as a multiple of the model's own and of a shift in log odds. Another camera moves
# all scores a long way, and stretches them little.
PRIOR_SPREADS = (0.25, 3.0)
# The kernel's variance is this many times the scores', over the number of patients. It widens the tails by about as
# much as a sample's are too narrow, which takes the place of a margin.
KERNEL_VARIANCE = 5
KERNEL_POINTS = 51
MISS_WEIGHT = 5  # how many times a miss counts, where false alarms could be left unspent
FOLDS = 10


@dataclass(frozen=True)
class SitePlan:
    """What a site's labels are enough for. It is settled on all patients, and is the same in every fold."""

    promises: Promises
    findings: tuple[str, ...]  # that are fitted
    clears: bool  # whether enough patients are diseased to promise `max_missed`

    def is_fitted(self, spec: TaskSpec) -> np.ndarray:
        return np.isin(spec.findings, self.findings)


def fit_site(site: Predictions, original: Calibration, plan: SitePlan) -> Calibration:
    """Return the calibration that suits a site's graded images. It has none of the original's notes."""
    spec = site.spec
    graded = site[~site.refused]
    is_fitted = plan.is_fitted(spec)
    calibration = replace(_rescaled(graded, original, is_fitted), promises=plan.promises, notes=())
    calibration = with_cameras(calibration, graded)

    # A site's photographs may really be poor, so the score is set aside only if it would leave most without an answer.
    if not original.checks_quality or np.isin(graded.photos, (GOOD, USABLE)).mean() < MIN_GOOD_PHOTOS:
        calibration = replace(calibration, checks_quality=False, notes=(QUALITY_UNCHECKED,))
    calibration = _with_site_thresholds(graded, calibration, original, is_fitted)
    if not plan.clears:
        calibration = replace(calibration, clear_below=0.0)
    return replace(calibration, both_eyes=_both_eyes(graded.with_calibration(calibration), original, is_fitted))


def cross_validate(site: Predictions, original: Calibration, plan: SitePlan) -> Predictions:
    """Return each image's answers under a calibration that was fitted without its patient."""
    folds = patient_folds(site)
    parts = []
    for fold in np.unique(folds):
        calibration = fit_site(site[folds != fold], original, plan)
        parts.append(site[folds == fold].with_calibration(calibration))
    return Predictions.concatenate(parts)[np.argsort(np.argsort(folds, kind="stable"))]


def patient_folds(site: Predictions) -> np.ndarray:
    """Return each image's fold. Patients are dealt out in the order of their findings, so that all folds are alike."""
    findings = pd.DataFrame(site.y_true == 1).groupby(site.patients).any()
    dealt = findings.sample(frac=1, random_state=0).sort_values(list(findings.columns), kind="stable").index
    return dealt.get_indexer(pd.Index(site.patients)) % FOLDS


def _rescaled(graded: Predictions, original: Calibration, is_fitted: np.ndarray) -> Calibration:
    """Return the original with a second Platt scaling on top of its own."""
    spec = graded.spec
    scores = spec.scores(apply_readout(graded.logits, original.readout)) * original.slopes + original.offsets
    y_true = graded.y_true[:, is_fitted]
    stretch = np.ones(len(is_fitted))
    shift = np.zeros(len(is_fitted))
    fitted = fit_scaling(spec, scores[:, is_fitted], y_true == 1, y_true != UNKNOWN, PRIOR_SPREADS)
    stretch[is_fitted] = fitted[0]
    shift[is_fitted] = fitted[1]
    if spec.exclusive:  # no class can stay as it is while the others move, so one without cases moves as diseases do
        stretch[~is_fitted] = stretch[is_fitted].mean()
        shift[~is_fitted] = shift[is_fitted & is_disease(spec)].mean()

    slopes = stretch * original.slopes
    offsets = stretch * original.offsets + shift
    rescaled = replace(original, slopes=tuple(slopes.tolist()), offsets=tuple(offsets.tolist()))
    rates = rescaled.probabilities(spec, graded.logits).mean(axis=0)
    if original.base_rates and not spec.exclusive:
        rates = np.where(is_fitted, rates, original.base_rates)
    return replace(rescaled, base_rates=tuple(rates.tolist()))


def _with_site_thresholds(
    graded: Predictions, calibration: Calibration, original: Calibration, is_fitted: np.ndarray
) -> Calibration:
    """Return the calibration with thresholds that keep its promises for the diseases that are fitted.

    Nobody looked for the others, so a referral for one of them is not known to be a false alarm. They keep their
    thresholds, and no eye is cleared at a risk at which the original would not have cleared it.
    """
    spec = graded.spec
    is_left = ~is_fitted & judged_diseases(spec, original) & (not spec.exclusive)
    left = tuple(np.array(spec.findings)[is_left].tolist())
    without_left = replace(calibration, unjudged=(*original.unjudged, *left))
    fitted = _with_false_alarms_spent(spec, without_left, _smoothed(graded, without_left))
    if not left:
        return fitted

    own_thresholds = np.array(original.thresholds)
    own_clear_below = original.clear_below
    if not original.promises:  # it cleared an eye below every threshold, and referred one only for a likely finding
        own_clear_below = float(own_thresholds[is_left].min())
        own_thresholds = own_thresholds.clip(min=LIKELY)
    return replace(
        fitted,
        thresholds=tuple(np.where(is_left, own_thresholds, fitted.thresholds).tolist()),
        clear_below=min(fitted.clear_below, own_clear_below),
        unjudged=original.unjudged,
    )


def _with_false_alarms_spent(spec: TaskSpec, calibration: Calibration, val: Validation) -> Calibration:
    """Return the calibration that refers as many eyes as it may, unless the last would find next to nothing.

    A few cases say little of where the hard ones lie, so a threshold that balances the two errors is often too high.
    """
    promises = calibration.promises
    assert promises is not None
    wary = replace(promises, max_missed=promises.max_missed / MISS_WEIGHT)
    thresholds = with_thresholds(spec, replace(calibration, promises=wary), val).thresholds
    balanced = with_thresholds(spec, calibration, val)
    clear_below = balanced.clear_below
    if not promises.sensitivity:
        clear_below = min(clear_below, float(np.array(thresholds)[judged_diseases(spec, calibration)].max()))
    return replace(balanced, thresholds=thresholds, clear_below=clear_below, notes=calibration.notes)


def _smoothed(graded: Predictions, calibration: Calibration) -> Validation:
    """Return many copies of each image, whose log odds of disease are spread about its own by a normal kernel."""
    spec = graded.spec
    photos = graded.photos if calibration.checks_quality else np.full(len(graded), GOOD)
    probabilities = image_probabilities(spec, calibration, graded.logits, photos).clip(TINY, 1 - TINY)
    risks = any_disease(spec, probabilities, judged_diseases(spec, calibration))
    log_odds = logit(risks.clip(TINY, 1 - TINY))

    widths = np.zeros(len(graded))
    for side in healthy_eyes(spec, graded.y_true), diseased_eyes(spec, graded.y_true):
        if side.any():
            widths[side] = log_odds[side].std() * np.sqrt(KERNEL_VARIANCE / effective_count(graded.patients[side]))
    kernel = ndtri((np.arange(KERNEL_POINTS) + 0.5) / KERNEL_POINTS)
    shifts = np.outer(widths, kernel).reshape(-1, 1) * is_disease(spec)

    rows = np.arange(len(graded)).repeat(KERNEL_POINTS)
    scores = np.log(probabilities) if spec.exclusive else logit(probabilities)
    return Validation(
        spec.probabilities(scores[rows] + shifts), graded.y_true[rows], np.arange(len(rows)), photos[rows]
    )


def _both_eyes(graded: Predictions, original: Calibration, is_fitted: np.ndarray) -> tuple[list[float], ...]:
    """Return the site's weights for the fitted findings, and the original's for the others."""
    fitted = fit_both_eyes(graded)
    if not fitted and not original.both_eyes:
        return ()
    worse_eye = [list(WORSE_EYE_ALONE)] * len(is_fitted)
    weights = np.where(is_fitted[:, None], fitted or worse_eye, original.both_eyes or worse_eye)
    return tuple(weights.tolist())

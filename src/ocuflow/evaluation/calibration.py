"""Fitting probabilities and thresholds on validation data.

Validation data is never balanced, so the offsets restore the real class frequencies whatever sampling
or loss training used.
"""

from dataclasses import replace

import numpy as np

from ocuflow.core.task_spec import UNKNOWN, TaskSpec
from ocuflow.evaluation.both_eyes import fit_both_eyes
from ocuflow.evaluation.familiarity import with_cameras
from ocuflow.evaluation.predictions import Predictions
from ocuflow.evaluation.thresholds import Validation, with_thresholds
from ocuflow.inference.calibration import Calibration, Promises
from ocuflow.inference.decisions import GOOD, image_probabilities

MIN_SLOPE = 0.01  # a negative slope would let validation labels turn a model around
MIN_GOOD_PHOTOS = 0.5  # graders could label these images, so if most fail it is the quality score that is wrong
QUALITY_UNCHECKED = (
    "This model asks for no retake of a poor photograph, since the quality score fails most of its own validation "
    "images."
)

Readout = tuple[list[float], ...]  # as `Calibration.readout`


def uncalibrated(spec: TaskSpec, readout: Readout | None = None) -> Calibration:
    """Return the calibration of a model that has not been validated yet. It gives logits, and judges no finding."""
    count = len(spec.findings)
    return Calibration((1.0,) * count, (0.0,) * count, (1.0,) * count, readout, unjudged=spec.findings)


def fit_calibration(val: Predictions, promises: Promises | None = None, readout: Readout | None = None) -> Calibration:
    """Return the calibration that fits the graded images of a table. Refused images never meet it in use."""
    graded = val[~val.refused]
    checks_quality = np.count_nonzero(graded.photos == GOOD) >= MIN_GOOD_PHOTOS * len(graded)
    photos = graded.photos if checks_quality else None
    logits = apply_readout(graded.logits, readout)
    calibration = calibrate(val.spec, logits, graded.y_true, promises, graded.patients, photos)
    calibration = with_cameras(replace(calibration, readout=readout), graded)
    if not checks_quality:
        calibration = replace(calibration, checks_quality=False, notes=(*calibration.notes, QUALITY_UNCHECKED))
    return replace(calibration, both_eyes=fit_both_eyes(graded.with_calibration(calibration)))


def apply_readout(logits: np.ndarray, readout: Readout | None) -> np.ndarray:
    """Return a task's own logits, from those of a network that may have been trained for another task."""
    return logits @ np.array(readout) if readout else logits


def calibrate(
    spec: TaskSpec,
    logits: np.ndarray,
    y_true: np.ndarray,
    promises: Promises | None = None,
    patients: np.ndarray | None = None,
    photos: np.ndarray | None = None,
) -> Calibration:
    """Return Platt's scaling of each finding, or one temperature for exclusive classes, with thresholds.

    A finding without both positives and negatives has no threshold to find, and is marked as unjudged.
    By default the promises are a task's usual ones, and each image is a good photograph of another patient.
    """
    scores = spec.scores(logits)
    positives = (y_true == 1).sum(axis=0)
    negatives = (y_true == 0).sum(axis=0)

    # Platt's soft targets keep the slope finite when validation data is separated perfectly.
    if spec.exclusive:
        soft_targets = (y_true * positives + 1 / len(positives)) / (y_true @ positives + 1)[:, None]
    else:
        soft_targets = np.where(y_true == 1, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    slopes, offsets = fit_scaling(spec, scores, soft_targets, y_true != UNKNOWN)

    one_sided = (positives == 0) | (negatives == 0)
    scaled = Calibration(
        slopes=tuple(slopes.tolist()),
        offsets=tuple(offsets.tolist()),
        thresholds=uncalibrated(spec).thresholds,
        unjudged=tuple(spec.findings[column] for column in np.flatnonzero(one_sided)),
        promises=promises or Promises(),
    )
    if patients is None:
        patients = np.arange(len(y_true))
    if photos is None:
        photos = np.full(len(y_true), GOOD)
    if len(logits):
        scaled = replace(scaled, base_rates=tuple(scaled.probabilities(spec, logits).mean(axis=0).tolist()))
    probabilities = image_probabilities(spec, scaled, logits, photos)
    return with_thresholds(spec, scaled, Validation(probabilities, y_true, patients, photos))


def fit_scaling(
    spec: TaskSpec,
    scores: np.ndarray,
    soft_targets: np.ndarray,
    known: np.ndarray,
    prior_spreads: tuple[float, float] = (np.inf, np.inf),
) -> tuple[np.ndarray, np.ndarray]:
    """Return the slopes and offsets that minimise cross-entropy. Exclusive classes share one slope.

    `prior_spreads` are the standard deviations of a normal prior on the slopes about 1, and on the offsets about 0.
    """
    from scipy.optimize import minimize  # slow to import, and most stages fit nothing

    columns = scores.shape[1]
    slope_count = 1 if spec.exclusive else columns
    start = np.repeat([1.0, 0.0], [slope_count, columns])
    spreads = np.repeat(prior_spreads, [slope_count, columns])

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = scores * parameters[:slope_count] + parameters[slope_count:]
        normaliser = np.logaddexp.reduce(scaled, axis=1) if spec.exclusive else np.logaddexp(0, scaled) * known
        loss = normaliser.sum() - (soft_targets * scaled * known).sum()
        error = (spec.probabilities(scaled) - soft_targets) * known
        slope_gradient = (error * scores).sum(axis=0).reshape(slope_count, -1).sum(axis=1)
        gradient = np.concatenate([slope_gradient, error.sum(axis=0)])
        departure = (parameters - start) / spreads
        return loss + departure @ departure / 2, gradient + departure / spreads

    bounds = [(MIN_SLOPE, None)] * slope_count + [(None, None)] * columns
    fitted = minimize(loss_and_gradient, start, jac=True, bounds=bounds, tol=1e-12).x
    return np.broadcast_to(fitted[:slope_count], columns), fitted[slope_count:]

"""Recording the cameras of the pictures on which a calibration was fitted."""

from dataclasses import replace

import numpy as np

from ocuflow.evaluation.predictions import Predictions
from ocuflow.inference.calibration import Calibration
from ocuflow.inference.familiarity import distances_to
from ocuflow.inference.sources import RADIUS

MIN_PATIENTS = 3  # with a camera; one stray picture says nothing of how the thresholds suit it
COVERAGE = 0.95  # of the pictures, which stay familiar even where each was cropped differently
MAX_SIGNATURES = 1000  # that are compared with each other


def with_cameras(calibration: Calibration, predictions: Predictions) -> Calibration:
    """Return the calibration that knows the cameras of these graded pictures, and no others."""
    known = predictions[~predictions.refused & ~np.isnan(predictions.signatures).any(axis=1)]
    if not len(known):
        return replace(calibration, cameras=(), camera_radius=0.0)
    rows = np.random.default_rng(0).permutation(len(known))[:MAX_SIGNATURES]
    signatures = known.signatures[rows]
    distances = np.stack([distances_to(signature, signatures) for signature in signatures])

    reach = _reach(distances, known.patients[rows])
    radius = max(RADIUS, _usual_reach(reach))
    cameras = signatures[_cover(distances, reach, radius)].astype(float).round(2)
    return replace(calibration, cameras=tuple(cameras.tolist()), camera_radius=round(radius, 2))


def _reach(distances: np.ndarray, patients: np.ndarray) -> np.ndarray:
    """Return, for each picture, the distance within which MIN_PATIENTS patients have one, its own included."""
    by_patient = np.stack([distances[patients == patient].min(axis=0) for patient in np.unique(patients)])
    return np.sort(by_patient, axis=0)[:MIN_PATIENTS][-1]


def _usual_reach(reach: np.ndarray) -> float:
    """Return the reach of most pictures. A few from another camera must not widen it to take that camera in."""
    return float(min(np.quantile(reach, COVERAGE), 3 * np.median(reach)))


def _cover(distances: np.ndarray, reach: np.ndarray, radius: float) -> list[int]:
    """Return a few pictures, the most typical first, that are close to all those with enough others near them."""
    chosen: list[int] = []
    for row in np.argsort(reach, kind="stable"):
        if reach[row] <= radius and not (distances[row, chosen] <= radius / 2).any():
            chosen.append(int(row))
    return chosen

"""Whether a picture comes from a camera on which a model's thresholds were fitted, and what follows if not."""

from dataclasses import replace

import numpy as np

from ocuflow.inference.calibration import Calibration
from ocuflow.inference.cameras import RESOLUTION

UNFAMILIAR = "the model is not calibrated for this camera, so it clears no eye and refers only plain cases"
ODDS_FACTOR = 5  # by which another camera may raise a healthy eye's odds of disease
RESOLUTION_WEIGHT = 3  # an outline wavers with the light, but a camera's files keep their size


def distances_to(signature: np.ndarray | list[float], signatures: np.ndarray) -> np.ndarray:
    """Return how far each of `signatures` is from one."""
    differences = signatures - signature
    differences[:, RESOLUTION] *= RESOLUTION_WEIGHT
    return np.linalg.norm(differences, axis=1)


def is_familiar(calibration: Calibration, signatures: np.ndarray) -> np.ndarray:
    """Return which camera signatures are near one that the model knows.

    A model that has recorded no camera doubts no picture, and neither is one without a signature (NaN) doubted.
    """
    if not calibration.cameras:
        return np.ones(len(signatures), bool)
    nearest = np.full(len(signatures), np.inf)
    for camera in calibration.cameras:
        nearest = np.minimum(nearest, distances_to(camera, signatures))
    return ~(nearest > calibration.camera_radius)


def cautious(calibration: Calibration) -> Calibration:
    """Return the calibration for an unfamiliar camera, where neither promise is known to hold."""
    thresholds = np.array(calibration.thresholds)
    raised = ODDS_FACTOR * thresholds / (ODDS_FACTOR * thresholds + 1 - thresholds)
    return replace(calibration, thresholds=tuple(raised.tolist()), clear_below=0.0)


def thresholds_for(calibration: Calibration, familiar: np.ndarray) -> np.ndarray:
    """Return each finding's threshold for each image."""
    return np.where(familiar[:, None], calibration.thresholds, cautious(calibration).thresholds)

"""How often each decision is made, and for whom.

A retake counts as the false alarm or the review that it would have been with a good photograph, and never as a right
decision. It is no miss, since the eye is not cleared. An image that is refused counts against every rate.
"""

import numpy as np

from ocuflow.evaluation.health import diseased_eyes, healthy_eyes
from ocuflow.evaluation.predictions import Predictions
from ocuflow.evaluation.rates import ratio
from ocuflow.inference.decisions import CLEAR, REFER, RETAKE, REVIEW


def decision_counts(predictions: Predictions, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return two masks of the images for one of `names.DECISION_RATES`: its numerator and its denominator."""
    healthy = healthy_eyes(predictions.spec, predictions.y_true)
    diseased = diseased_eyes(predictions.spec, predictions.y_true)
    everyone = np.ones(len(predictions), bool)
    unchecked = predictions.decision_if_good
    counted, among = {
        "false_alarms": ((unchecked == REFER) | predictions.refused, healthy),
        "missed": ((predictions.decision == CLEAR) | predictions.refused, diseased),
        "diseased_referred": (predictions.decision == REFER, diseased),
        "healthy_cleared": (predictions.decision == CLEAR, healthy),
        "review": ((unchecked == REVIEW) | predictions.refused, everyone),
        "retake": (predictions.decision == RETAKE, everyone),
    }[name]
    return counted & among, among


def decision_rate(predictions: Predictions, name: str, weights: np.ndarray) -> np.ndarray:
    """Return one of `names.DECISION_RATES` for each row of `weights`."""
    counted, among = decision_counts(predictions, name)
    return ratio(weights @ counted, weights @ among)

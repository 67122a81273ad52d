"""A few numbers on a picture's light, colour and focus, in which a camera's drift shows."""

import cv2
import numpy as np

from ocuflow.inference.preprocessing import Framed, brightest_channel

UNLIT = 10  # grey levels
RIM = np.ones((7, 7), np.uint8)
OUTER_PART = np.ones((31, 31), np.uint8)
APPEARANCE = (
    "brightness",
    "contrast",
    "ratio of red to green",
    "ratio of blue to green",
    "sharpness",
    "coarse detail",
    "ratio of light at the rim to that within",
)
VECTOR_LENGTH = len(APPEARANCE) + 15  # with five measures of the colour response at each of three scales
FAINTEST = 0.001  # keeps a logarithm finite
DARK_LEVEL = 10.0  # is added to each pixel before its logarithm, or the noise of dark ones would rule


def appearance_vector(framed: Framed) -> np.ndarray:
    """Return the logarithms of the measures that `APPEARANCE` names, and then the camera's colour response."""
    named = np.log(describe_appearance(framed).clip(min=FAINTEST))
    return np.concatenate([named, _colour_response(framed.thumbnail)], dtype=np.float32)


def describe_appearance(framed: Framed) -> np.ndarray:
    """Return the measures that `APPEARANCE` names, taken inside the field. Exposure changes only the first."""
    pixels = framed.thumbnail
    field, within = _masks(pixels)
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).astype(np.float32)
    mean, deviation = (value.item() for value in cv2.meanStdDev(grey, mask=field))
    red, green, blue, _ = cv2.mean(pixels, field)
    fine, coarse = (cv2.GaussianBlur(grey, (0, 0), blur) for blur in (1, 3))
    measures = [
        mean,
        deviation / (mean + 1),
        (red + 1) / (green + 1),
        (blue + 1) / (green + 1),
        100 * cv2.mean(np.abs(grey - fine), within)[0] / (mean + 1),
        100 * cv2.mean(np.abs(fine - coarse), within)[0] / (mean + 1),
        (cv2.mean(grey, field - within)[0] + 1) / (cv2.mean(grey, within)[0] + 1),
    ]
    return np.array(measures, np.float32)


def _colour_response(pixels: np.ndarray) -> list[float]:
    """Return how strongly red and blue vary against green, and how the three correlate, from fine detail to coarse.

    These follow from a camera's flash, filters and processing, and less from the eye than its mean colour does.
    """
    inside = np.flatnonzero(_masks(pixels)[1])
    logarithms = np.log(pixels + np.float32(DARK_LEVEL))
    fine, coarse = (cv2.GaussianBlur(logarithms, (0, 0), blur) for blur in (1, 3))
    measures = []
    for band in logarithms - fine, fine - coarse, coarse:
        values = band.reshape(-1, 3).take(inside, axis=0) if len(inside) > 1 else np.zeros((2, 3))
        covariance = np.cov(np.ascontiguousarray(values.T)) + 1e-8 * np.eye(3)
        deviations = np.sqrt(covariance.diagonal())
        correlations = (covariance / np.outer(deviations, deviations))[np.triu_indices(3, 1)]
        measures += [*np.log(deviations[[0, 2]] / deviations[1]), *np.arctanh(0.9999 * correlations)]
    return measures


def _masks(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the field without its very edge, and its inner part."""
    field = cv2.erode((brightest_channel(pixels) > UNLIT).view(np.uint8), RIM, borderValue=0)
    return field, cv2.erode(field, OUTER_PART, borderValue=0)

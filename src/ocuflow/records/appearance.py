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


def describe_appearance(framed: Framed) -> np.ndarray:
    """Return the measures that `APPEARANCE` names, taken inside the field. Exposure changes only the first."""
    pixels = framed.thumbnail
    field = cv2.erode((brightest_channel(pixels) > UNLIT).view(np.uint8), RIM, borderValue=0)
    within = cv2.erode(field, OUTER_PART, borderValue=0)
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

"""A few numbers on a picture's light and focus, in which a camera's drift shows."""

import cv2
import numpy as np

from ocuflow.inference.preprocessing import Framed, brightest_channel

UNLIT = 10  # grey levels
RIM = np.ones((7, 7), np.uint8)
BLURS = (1, 3)  # in pixels of the thumbnail
APPEARANCE_LENGTH = 6 + len(BLURS)


def describe_appearance(framed: Framed) -> np.ndarray:
    """Return the logarithms of each colour's mean and deviation inside the field, and of fine and coarse detail."""
    pixels = framed.thumbnail
    inside = cv2.erode((brightest_channel(pixels) > UNLIT).view(np.uint8), RIM)
    means, deviations = cv2.meanStdDev(pixels, mask=inside)
    green = pixels[..., 1].astype(np.float32)
    details = [cv2.mean(np.abs(green - cv2.GaussianBlur(green, (0, 0), blur)), inside)[0] for blur in BLURS]
    return np.log1p([*means.ravel(), *deviations.ravel(), *details]).astype(np.float32)

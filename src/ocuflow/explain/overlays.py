"""Drawing a heatmap on its photograph."""

import cv2
import numpy as np

from ocuflow.runtime.images import Decoded
from ocuflow.runtime.preprocessing import Framed

OPACITY = 0.45
PEAK_GRID = 256


def overlay(pixels: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """Viridis over a picture that `heat` covers edge to edge."""
    heat = cv2.resize(heat, pixels.shape[1::-1], interpolation=cv2.INTER_CUBIC).clip(0, 1)
    colours = cv2.applyColorMap((255 * heat).astype(np.uint8), cv2.COLORMAP_VIRIDIS)
    return cv2.addWeighted(pixels, 1 - OPACITY, cv2.cvtColor(colours, cv2.COLOR_BGR2RGB), OPACITY, 0)


def on_original(heat: np.ndarray, framed: Framed, original: Decoded) -> np.ndarray:
    """`heat`, which covers the framed square, moved back through the crop."""
    left, top, width, height = np.array(framed.box) / original.scale
    x, y = width / PEAK_GRID, height / PEAK_GRID
    move = np.array([[x, 0, left + (x - 1) / 2], [0, y, top + (y - 1) / 2]])
    return cv2.warpAffine(_smooth(heat), move, original.pixels.shape[1::-1])


def peak(heat: np.ndarray, framed: Framed) -> tuple[int, int] | None:
    """The hottest point inside the original, in its pixels; None for an empty map."""
    left, top, width, height = framed.box
    centres = (np.arange(PEAK_GRID) + 0.5) / PEAK_GRID
    xs, ys = left + centres * width, top + centres * height
    inside = _smooth(heat) * np.outer((ys >= 0) & (ys < framed.size[1]), (xs >= 0) & (xs < framed.size[0]))
    row, column = np.unravel_index(inside.argmax(), inside.shape)
    return (int(xs[column]), int(ys[row])) if inside.max() > 0 else None


def _smooth(heat: np.ndarray) -> np.ndarray:
    return cv2.resize(heat, (PEAK_GRID, PEAK_GRID), interpolation=cv2.INTER_CUBIC)

"""Drawing heatmaps on their photographs."""

import cv2
import numpy as np

from ocuflow.explain.heat import GRID, smooth
from ocuflow.runtime.preprocessing import Framed

OPACITY = 0.45


def colours(heat: np.ndarray) -> np.ndarray:
    """Viridis, as RGB."""
    return cv2.cvtColor(
        cv2.applyColorMap(cv2.convertScaleAbs(heat.clip(min=0), alpha=255), cv2.COLORMAP_VIRIDIS), cv2.COLOR_BGR2RGB
    )


def overlay(pixels: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """Over a picture that `heat` covers edge to edge. Colouring first and enlarging after is several times as quick."""
    return cv2.addWeighted(pixels, 1 - OPACITY, cv2.resize(colours(heat), pixels.shape[1::-1]), OPACITY, 0)


def on_original(heat: np.ndarray, framed: Framed) -> np.ndarray:
    """`heat`, which covers the framed square, moved back through the crop so that it covers the original."""
    shape = np.ceil(np.array(framed.size) * 1.25 * GRID / max(framed.size)).astype(int)
    left, top, width, height = np.array(framed.box) * np.tile(shape / framed.size, 2)
    x, y = width / GRID, height / GRID
    return cv2.warpAffine(
        smooth(heat), np.array([[x, 0, left + (x - 1) / 2], [0, y, top + (y - 1) / 2]]), shape.tolist()
    )


def fitted(pixels: np.ndarray, side: int) -> np.ndarray:
    """No larger than `side`, in its own proportions."""
    scale = min(1, side / max(pixels.shape[:2]))
    return cv2.resize(pixels, [max(1, round(scale * n)) for n in pixels.shape[1::-1]], interpolation=cv2.INTER_AREA)


def jpeg(pixels: np.ndarray, quality: int = 80) -> bytes:
    bgr = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()

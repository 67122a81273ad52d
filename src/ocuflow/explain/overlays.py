"""Drawing heatmaps on their photographs."""

from pathlib import Path

import cv2
import numpy as np

from ocuflow.explain.heatmaps import smooth
from ocuflow.inference.files import HEATMAP_MARK
from ocuflow.inference.preprocessing import GRID, Framed

OPACITY = 0.45
JFIF_LENGTH = 20  # a JPEG's start and its JFIF segment, which must come first
TABLES_LENGTH = 158  # those and the two quantisation tables, which depend on the encoder and not on the picture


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


def shrink_to_fit(pixels: np.ndarray, side: int) -> np.ndarray:
    """No larger than `side`, in its own proportions."""
    scale = min(1, side / max(pixels.shape[:2]))
    return cv2.resize(pixels, [max(1, round(scale * n)) for n in pixels.shape[1::-1]], interpolation=cv2.INTER_AREA)


def encode_jpeg(pixels: np.ndarray, quality: int = 80) -> bytes:
    bgr = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def overlay_jpeg(pixels: np.ndarray) -> bytes:
    """Return a JPEG with the comment that keeps it from being taken for a photograph."""
    content = encode_jpeg(pixels)
    comment = b"\xff\xfe" + (len(HEATMAP_MARK) + 2).to_bytes(2) + HEATMAP_MARK
    return content[:JFIF_LENGTH] + comment + content[JFIF_LENGTH:]


def is_overlay(path: Path) -> bool:
    """Return whether a file begins as overlays do, with the comment or, as up to release 0.2.1, without."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(TABLES_LENGTH)
    pixel = np.zeros((1, 1, 3), np.uint8)
    return head in (overlay_jpeg(pixel)[:TABLES_LENGTH], encode_jpeg(pixel)[:TABLES_LENGTH])

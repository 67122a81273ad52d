"""Drawing heatmaps on their photographs."""

from pathlib import Path

import cv2
import numpy as np

from ocuflow.explain.heatmaps import resize_map
from ocuflow.inference.files import HEATMAP_MARK
from ocuflow.inference.preprocessing import GRID, Framed

OPACITY = 0.45
JFIF_LENGTH = 20  # a JPEG's start and its JFIF segment, which must come first
TABLES_LENGTH = 158  # those and the two quantisation tables, which depend on the encoder and not on the picture


def colourise(heatmap: np.ndarray) -> np.ndarray:
    """Return a heatmap as RGB bytes, in viridis."""
    levels = cv2.convertScaleAbs(heatmap.clip(min=0), alpha=255)
    return cv2.cvtColor(cv2.applyColorMap(levels, cv2.COLORMAP_VIRIDIS), cv2.COLOR_BGR2RGB)


def overlay(pixels: np.ndarray, heatmap: np.ndarray) -> np.ndarray:
    """Return a picture blended with a heatmap that covers it from edge to edge."""
    height, width = pixels.shape[:2]
    # Colouring before enlarging is several times as quick as after.
    colours = cv2.resize(colourise(heatmap), (width, height))
    return cv2.addWeighted(pixels, 1 - OPACITY, colours, OPACITY, 0)


def on_original(heatmap: np.ndarray, framed: Framed) -> np.ndarray:
    """Return a heatmap of the framed square moved back through the crop, so that it covers the original."""
    # The result has the original's proportions, and about as many cells across the frame as the heatmap.
    size = np.ceil(np.array(framed.size) * 1.25 * GRID / max(framed.size)).astype(int)
    left, top, width, height = np.array(framed.box) * np.tile(size / framed.size, 2)
    x_scale = width / GRID
    y_scale = height / GRID
    # OpenCV places a pixel at its centre, and a box is given by its edges.
    x_shift = left + (x_scale - 1) / 2
    y_shift = top + (y_scale - 1) / 2
    matrix = np.array([[x_scale, 0, x_shift], [0, y_scale, y_shift]])
    return cv2.warpAffine(resize_map(heatmap), matrix, size.tolist())


def shrink_to_fit(pixels: np.ndarray, side: int) -> np.ndarray:
    """Return a picture no larger than `side`, in its own proportions."""
    height, width = pixels.shape[:2]
    scale = min(1, side / max(height, width))
    size = max(1, round(scale * width)), max(1, round(scale * height))
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)


def encode_jpeg(pixels: np.ndarray, quality: int = 80) -> bytes:
    bgr = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    _, encoded = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])
    return encoded.tobytes()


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

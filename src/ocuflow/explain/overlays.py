"""Drawing heatmaps on their photographs. They are drawn as contours, since any tint would hide what it points at."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import cv2
import numpy as np

from ocuflow.explain.heatmaps import HOT_SHARE, resize_map
from ocuflow.inference.files import HEATMAP_MARK
from ocuflow.inference.preprocessing import Framed

TRACING_CELLS = 14  # for each of a heatmap's cells, along the grid on which contours are traced
MAX_TRACING_SIDE = 384
SMOOTHING = 5  # neighbouring points that are averaged, to take the grid's steps out of a contour
POINT_STRIDE = 3
SUBPIXEL_BITS = 4
JFIF_START = b"\xff\xd8\xff\xe0\x00\x10"
JFIF_LENGTH = 20  # a JPEG's start and its JFIF segment, which must come first
TABLES_LENGTH = 158  # those and the two quantisation tables, which depend on the encoder and not on the picture


@dataclass(frozen=True)
class Level:
    """A contour's height, as a share of the heatmap's peak, and its line."""

    share: float
    colour: tuple[int, int, int]
    width: int


# Nothing in a retina is blue, so no line can be taken for a lesion.
LEVELS = (Level(HOT_SHARE, (90, 200, 255), 1), Level(0.8, (0, 255, 255), 2))


@dataclass(frozen=True)
class Heatmap:
    """A square map, and where it lies on a picture."""

    values: np.ndarray
    box: tuple[float, ...] = (0, 0, 1, 1)  # left, top, width and height, as shares of the picture's

    @classmethod
    def on_original(cls, values: np.ndarray, framed: Framed) -> Self:
        """Return the heatmap of a framed square, placed on the picture from which that was cut."""
        return cls(values, tuple(np.divide(framed.box, framed.size * 2)))

    def contours(self) -> dict[Level, list[np.ndarray]]:
        """Return each level's closed lines, whose x and y run from 0 to 1 across the picture. An empty map has none."""
        side = min(TRACING_CELLS * len(self.values), MAX_TRACING_SIDE)
        origin = np.array(self.box[:2])
        cell = np.array(self.box[2:]) / side
        # The frame may reach past the picture, and what lies there is padding.
        left, top = np.round(-origin / cell).clip(min=0).astype(int)
        right, bottom = np.round((1 - origin) / cell).clip(min=0).astype(int)
        visible = resize_map(self.values, side)[top:bottom, left:right]
        peak = visible.max(initial=0)
        if not peak > 0:
            return {}

        contours = {}
        for level in LEVELS:
            is_inside = visible >= level.share * peak
            lines, _ = cv2.findContours(is_inside.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
            contours[level] = [origin + (_smoothed(line) + np.array([left, top]) + 0.5) * cell for line in lines]
        return contours


def _smoothed(line: np.ndarray) -> np.ndarray:
    """Return fewer points, as rows of x and y, on a smoother course than that of one of OpenCV's contours."""
    points = line[:, 0]
    windows = np.arange(0, len(points), POINT_STRIDE)[:, None] + np.arange(SMOOTHING)
    return points[windows % len(points)].mean(axis=1)


def overlay(pixels: np.ndarray, heatmap: Heatmap) -> np.ndarray:
    """Return a picture with a heatmap's contours on it. Every other pixel is left as it is."""
    height, width = pixels.shape[:2]
    drawn = pixels.copy()
    for level, lines in heatmap.contours().items():
        # OpenCV places a pixel at its centre.
        points = [((line * (width, height) - 0.5) * 2**SUBPIXEL_BITS).astype(np.int32) for line in lines]
        cv2.polylines(drawn, points, True, level.colour, level.width, cv2.LINE_AA, SUBPIXEL_BITS)
    return drawn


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
    """Return the content of an overlay's file."""
    return marked(encode_jpeg(pixels))


def marked(jpeg: bytes) -> bytes:
    """Return a JPEG with the comment by which `predict` skips the pictures that it wrote itself."""
    start = JFIF_LENGTH if jpeg.startswith(JFIF_START) else 2
    comment = b"\xff\xfe" + (len(HEATMAP_MARK) + 2).to_bytes(2) + HEATMAP_MARK
    return jpeg[:start] + comment + jpeg[start:]


def is_overlay(path: Path) -> bool:
    """Return whether a file begins as overlays do, with the comment or, as up to release 0.2.1, without."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(TABLES_LENGTH)
    pixel = np.zeros((1, 1, 3), np.uint8)
    return head in (overlay_jpeg(pixel)[:TABLES_LENGTH], encode_jpeg(pixel)[:TABLES_LENGTH])

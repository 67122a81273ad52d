"""The one preprocessing path, shared by training and prediction."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from ocuflow.inference.decoding.images import ImageSource, decode

GRID = 128  # cells across a framed picture, on which heatmaps and lesions are compared
THUMBNAIL = 128  # the side at which pictures are checked
MARGIN_TOLERANCE = 10  # grey levels by which JPEG noise lifts a flat margin
DARK_MARGIN = 40
SLIGHT_REDUCTION = 1.2  # up to this, interpolating a square is all but averaging, and four times as quick
LARGE_SIDE = 384
ENOUGH_OF_LARGE_SIDE = 0.9  # to enlarge a crop from this share of a large side is better than decoding it again


@dataclass(frozen=True)
class Framed:
    """A square picture, and where it lies in the original."""

    pixels: np.ndarray
    box: tuple[float, float, float, float]  # left, top, width, height; may reach past the original's edges
    size: tuple[int, int]  # the original's width and height

    @cached_property
    def thumbnail(self) -> np.ndarray:
        """Return the picture reduced to `THUMBNAIL` pixels across, or as it is if it is no larger."""
        pixels = self.pixels
        if len(pixels) > 3 * THUMBNAIL and len(pixels) % 2 == 0:  # halving is many times quicker than other ratios
            pixels = resize(pixels, len(pixels) // 2)
        return resize(pixels, min(THUMBNAIL, len(pixels)))


@dataclass(frozen=True)
class Preprocessing:
    modality: str
    size: int
    clahe: bool = False

    def __call__(self, source: ImageSource) -> np.ndarray:
        return self.enhance(self.frame(source).pixels)

    def frame(self, source: ImageSource) -> Framed:
        """Return the image decoded, cropped to the fundus if it is one, and resized to a square."""
        image = decode(source, self.size)
        if self.modality == "oct":  # a B-scan's axes have unrelated scales, so it may fill the square
            return Framed(resize(image.pixels, self.size), (0, 0, *image.size), image.size)
        square, left, top = crop_fundus(image.pixels)
        enough = self.size * (ENOUGH_OF_LARGE_SIDE if self.size >= LARGE_SIDE else 1)
        if len(square) < enough and image.scale > 1:  # wide margins: the first reading was too coarse
            image = decode(source, int(max(image.pixels.shape) * self.size / len(square)) + 1)
            square, left, top = crop_fundus(image.pixels)
        side = len(square) * image.scale
        return Framed(resize(square, self.size), (left * image.scale, top * image.scale, side, side), image.size)

    def enhance(self, pixels: np.ndarray) -> np.ndarray:
        """Return the pixels with their lightness equalised (CLAHE), if the dataset asks for that."""
        if not self.clahe:
            return pixels
        lab = cv2.cvtColor(pixels, cv2.COLOR_RGB2LAB)
        lab[..., 0] = cv2.createCLAHE(clipLimit=2.0, tileGridSize=(8, 8)).apply(lab[..., 0])
        return cv2.cvtColor(lab, cv2.COLOR_LAB2RGB)


def resize(pixels: np.ndarray, side: int) -> np.ndarray:
    if pixels.shape[:2] == (side, side):
        return pixels
    height, width = pixels.shape[:2]
    shrinking = max(height, width) > side * (SLIGHT_REDUCTION if height == width else 1)
    return cv2.resize(pixels, (side, side), interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR)


def brightest_channel(pixels: np.ndarray) -> np.ndarray:
    red, green, blue = cv2.split(pixels)
    return cv2.max(cv2.max(red, green), blue)


def crop_fundus(pixels: np.ndarray) -> tuple[np.ndarray, int, int]:
    """Return the fundus centred in a black square, with the square's left and top in `pixels`."""
    pixels = _blacken_light_margins(pixels)
    value = brightest_channel(pixels)
    margin = int(np.sort(_corners(value))[1])  # a camera's caption may cover a corner or two
    brighter = value > (margin if margin < DARK_MARGIN else 0) + MARGIN_TOLERANCE
    lit = cv2.morphologyEx(brighter.view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    top, bottom = _longest_run(cv2.reduce(lit, 1, cv2.REDUCE_SUM, dtype=cv2.CV_32S).ravel())
    left, right = _longest_run(cv2.reduce(lit[top:bottom], 0, cv2.REDUCE_SUM, dtype=cv2.CV_32S).ravel())
    height = bottom - top
    width = right - left
    side = max(height, width)
    y = (side - height) // 2
    x = (side - width) // 2
    square = np.zeros((side, side, 3), np.uint8)
    square[y : y + height, x : x + width] = pixels[top:bottom, left:right]
    return square, left - x, top - y


def _corners(pixels: np.ndarray) -> np.ndarray:
    return pixels[[0, 0, -1, -1], [0, -1, 0, -1]].astype(int)


def _blacken_light_margins(pixels: np.ndarray) -> np.ndarray:
    """Return the photograph on black, where a screenshot or report has put it on white or grey."""
    corners = _corners(pixels)
    if corners.min() < DARK_MARGIN or np.ptp(corners) > MARGIN_TOLERANCE:
        return pixels
    pixels = pixels.copy()
    height, width = pixels.shape[:2]
    tolerance = (2 * MARGIN_TOLERANCE,) * 3
    for corner in (0, 0), (width - 1, 0), (0, height - 1), (width - 1, height - 1):
        if pixels[corner[::-1]].min() >= DARK_MARGIN:
            cv2.floodFill(pixels, None, corner, (0, 0, 0), tolerance, tolerance, 4 | cv2.FLOODFILL_FIXED_RANGE)
    return pixels


def _longest_run(lit: np.ndarray) -> tuple[int, int]:
    """Return the start and end of the longest stretch of lit rows or columns. Captions make shorter ones."""
    edges = np.flatnonzero(np.diff(lit > 0.04 * lit.max(), prepend=False, append=False))
    if not edges.size:
        return 0, len(lit)
    longest = np.argmax(edges[1::2] - edges[::2])
    return int(edges[2 * longest]), int(edges[2 * longest + 1])

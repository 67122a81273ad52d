"""Which camera a picture comes from, told from what holds no disease: the outline of its field, and its file's shape.

Colour, brightness and sharpness tell cameras apart too, but they also show cataract, so they are not used.
"""

import cv2
import numpy as np

from ocuflow.inference.preprocessing import DARK_MARGIN, THUMBNAIL, Framed, brightest_channel, resize

RAYS = 192
HOURS = 12
SIDES = ("top", "top right", "right", "bottom right", "bottom", "bottom left", "left", "top left")
NOISE = 2  # grey levels above the margin that do not count as lit
HALO = 0.06  # nor does this share of the field's brightness
GREY = 20  # a background is told from black, but no further: a scanner's gain rises with a cloudy eye
NOTCH_RAYS = 11  # a notch is narrower than this
NOTCH_HEIGHTS = (0.6, 1.4)  # in pixels of the thumbnail: below the first is jitter, and the second is a plain notch

# The parts of a signature. Each is scaled so that a distance of 1 is a plain difference between two cameras.
ASPECT = 0  # of the file
RESOLUTION = 1
FILL = 2  # how much of the file's longer side the field takes
BACKGROUND = 3  # the grey level around the field, or a scan's noise floor
CORNERS = 4  # how far the field reaches into the corners of its square, beyond a circle
CUT = 5  # how much wider than high the field is
NOTCHES = slice(6, 6 + HOURS)  # at each hour of the clock, from 12
SIGNATURE_LENGTH = NOTCHES.stop
UNITS = {ASPECT: 0.15, RESOLUTION: 0.35, FILL: 0.12, BACKGROUND: 15, CORNERS: 0.08, CUT: 0.12}


def camera_signature(framed: Framed, modality: str) -> np.ndarray:
    """Return `SIGNATURE_LENGTH` float32 numbers that are close for pictures of one camera, whatever they show.

    An OCT scan has no outline, so it is known by its file's shape and its noise floor alone.
    """
    value = brightest_channel(resize(framed.thumbnail, THUMBNAIL))
    width, height = framed.size
    signature = np.zeros(SIGNATURE_LENGTH, np.float32)
    signature[ASPECT] = np.log(width / height)
    signature[RESOLUTION] = np.log(max(width, height))
    signature[FILL] = framed.box[2] / max(width, height)
    if modality == "oct":
        signature[BACKGROUND] = min(np.median(np.sort(value, axis=0)[THUMBNAIL // 10]), GREY)
    else:
        margin = _margin(value)
        reach = _reach(value, margin)
        right, down, left, up = reach[:: RAYS // 4]
        signature[BACKGROUND] = min(margin, GREY)
        signature[CORNERS] = np.sort(reach[RAYS // 8 :: RAYS // 4])[1:3].mean() / (THUMBNAIL / 2) - 1
        signature[CUT] = (left + right - up - down) / THUMBNAIL
        signature[NOTCHES] = _notches(reach)
    signature[list(UNITS)] /= list(UNITS.values())
    return signature


def _margin(value: np.ndarray) -> int:
    """Return the grey level around the field, or 0 if the retina fills the frame."""
    left, top, width, height = cv2.boundingRect(value)  # without the padding
    if not width:
        return 0
    corners = value[top : top + height, left : left + width][[0, 0, -1, -1], [0, -1, 0, -1]]
    darkest, level, lighter, _ = np.sort(corners).tolist()  # a caption may cover a corner
    return level if level < DARK_MARGIN and lighter - darkest <= NOISE else 0


def _reach(value: np.ndarray, margin: int) -> np.ndarray:
    """Return how many pixels the field reaches along each ray from the centre, clockwise from 3 o'clock."""
    dark = margin + max(NOISE, HALO * cv2.mean(value)[0])
    light = np.maximum(value - np.float32(dark), 0)
    # Relative to the light nearby, so that a dark edge lies where a bright one would.
    cover = np.minimum(light / (0.5 * cv2.dilate(light, np.ones((3, 3), np.uint8)) + 1), 1)
    lit = (cover > 0.5).view(np.uint8)
    contours, _ = cv2.findContours(lit, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    field = np.zeros_like(lit)
    if contours:
        cv2.drawContours(field, [max(contours, key=cv2.contourArea)], 0, 1, cv2.FILLED)
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    cover = np.maximum(cover * cv2.dilate(field, cross), cv2.erode(field, cross))
    radius = THUMBNAIL * 3 // 4
    centre = (THUMBNAIL - 1) / 2
    flags = cv2.INTER_LINEAR | cv2.WARP_FILL_OUTLIERS
    return cv2.warpPolar(cover, (radius, RAYS), (centre, centre), radius, flags).sum(axis=1) - 0.5


def _notches(reach: np.ndarray) -> np.ndarray:
    """Return the mark by which a camera shows which way is up, as a bump of length 1 around its hour."""
    half = NOTCH_RAYS // 2
    around = np.lib.stride_tricks.sliding_window_view(np.pad(reach, half + 2, "wrap"), NOTCH_RAYS + 4)
    before = around[:, :4]
    after = around[:, -4:]
    # The outline must run level on both sides: a corner or a ragged shadow is no notch.
    unevenness = np.ptp(before, axis=1) + np.ptp(after, axis=1)
    heights = reach - np.maximum(before.mean(axis=1), after.mean(axis=1)) - unevenness
    ray = heights.argmax()
    hours = (3 + ray * HOURS / RAYS - np.arange(HOURS) + HOURS / 2) % HOURS - HOURS / 2
    bump = np.exp(-(hours**2))
    return np.interp(heights[ray], NOTCH_HEIGHTS, (0, 1)) * bump / np.linalg.norm(bump)


def describe(signature: np.ndarray, modality: str) -> str:
    """Return a signature in a few words, such as "round, notch top right, 560 px"."""
    words = []
    if modality != "oct":
        words.append(_shape(signature))
    if np.linalg.norm(signature[NOTCHES]) > 0.5:
        angle = np.angle(signature[NOTCHES] @ np.exp(2j * np.pi * np.arange(HOURS) / HOURS))
        words.append(f"notch {SIDES[round(angle / (2 * np.pi) * len(SIDES))]}")
    if signature[BACKGROUND] > 0.6:
        words.append("on grey")
    elif modality == "oct":
        words.append("on black")
    side = np.exp(signature[RESOLUTION] * UNITS[RESOLUTION])
    return ", ".join([*words, f"{float(f'{side:.2g}'):.0f} px"])


def _shape(signature: np.ndarray) -> str:
    if signature[CORNERS] > 2:
        return "square"
    if abs(signature[CUT]) > 0.6:
        return "wide" if signature[CUT] > 0 else "tall"
    return "cut" if signature[CORNERS] > 0.65 else "round"

"""Whether a picture is one that a model may grade and be trained on. `photo_quality` says how good it is.

Haze and darkness are never a reason: they are what a cataract looks like. Some limits hold for a whole
modality. Others are traits that a model requires only if nearly all of its own data had them, since
crops of the optic disc show no whole field and not every OCT scan is grey.

Contrasts are relative to `level`, the brightness of the picture's centre, so that exposure does not matter.
"""

import itertools
from collections.abc import Collection
from dataclasses import dataclass

import cv2
import numpy as np

from ocuflow.inference.preprocessing import THUMBNAIL, brightest_channel, resize

SIDE = THUMBNAIL
RADIUS = np.hypot(*np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j])
CENTRE = (RADIUS < 0.6).astype(np.uint8)
CORE = RADIUS < 0.4
INNER = RADIUS < 0.8  # clear of the field's rim
DISC = RADIUS < 0.85
BEYOND = RADIUS > 1.2
CORNER = SIDE // 20
BLACK = 20  # the grey level up to which there is little but noise

LACKING = {
    "round": "not a fundus photograph: no round field of view, and no retina that fills the frame",
    "grey": "not an OCT scan: in colour",
    "layered": "not an OCT scan: no layers",
}
TRAITS = (*LACKING, "colour")  # a photograph that lacks colour is poor, but is not refused


@dataclass(frozen=True)
class Quality:
    fault: str  # empty if there is none
    traits: tuple[str, ...] = ()

    def refusal(self, required: Collection[str]) -> str:
        """Return why a model that requires these traits may not grade the picture, or "" if it may."""
        lacking = [LACKING[trait] for trait in required if trait in LACKING and trait not in self.traits]
        return self.fault or next(iter(lacking), "")


@dataclass(frozen=True)
class Texture:
    """What tells a retina from other pictures: it is smooth but for thin dark lines that run every way."""

    vessels: float  # dark lines over light lines: near 2 in a sharp retina, near 1 in most other pictures
    clutter: float  # the steepness of the stronger edges, over `vessels`
    direction: float  # from 0, if edges run every way alike, to 1, if all run one way
    flat: float  # the share that has no texture at all, as in a drawing


def assess(framed: np.ndarray, modality: str) -> Quality:
    """Return the fault or the traits of a picture from `Preprocessing.frame`."""
    pixels = resize(framed, SIDE)
    left, top, width, height = cv2.boundingRect(brightest_channel(pixels))  # without the padding
    if not width:
        return Quality("blank or black")
    pixels = resize(pixels[top : top + height, left : left + width], SIDE)
    value = brightest_channel(pixels)
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    where = CENTRE if modality == "fundus" else np.ones_like(CENTRE)
    if np.count_nonzero(value > BLACK) < 0.01 * value.size or cv2.meanStdDev(grey, mask=where)[1].item() < 0.1:
        return Quality("blank or black")
    if _coherence(grey, where) < 0.25:
        return Quality("noise")

    level = cv2.mean(value, CENTRE)[0] + 1
    is_circle = _is_circle(value, level)
    is_grey = bool(np.count_nonzero(value - grey > 10) < 0.1 * value.size)
    if modality == "oct":
        if is_circle:
            return Quality("not an OCT scan: a round field of view")
        return Quality("", _present({"grey": is_grey, "layered": _is_layered(value)}))

    has_field = _has_fundus_field(pixels, value, level, is_circle)
    red, green, blue, _ = cv2.mean(pixels, CENTRE)
    is_coloured = max(red, green, blue) - min(red, green, blue) > 0.1 * level  # however dark
    roughness = sum(cv2.mean(np.abs(slope), CENTRE)[0] for slope in _slopes(value)) / level
    if min(width, height) < SIDE / 2 or (is_grey and not has_field and not is_circle and _is_layered(value)):
        fault = "a narrow or layered band, like an OCT scan"
    elif roughness > 0.12 or (value[CENTRE > 0] < 0.3 * level).mean() > 0.25:
        fault = "too many sharp edges or dark areas"
    elif blue - red > 0.1 * level:
        fault = "blue"
    else:
        return Quality("", _present({"colour": is_coloured, "round": has_field}))
    # In so dark a frame it is noise that broke the rule, and the photographer needs to hear of the light.
    return Quality("blank or black" if level < BLACK else f"not a fundus photograph: {fault}")


def _present(traits: dict[str, bool]) -> tuple[str, ...]:
    return tuple(trait for trait, is_present in traits.items() if is_present)


def _has_fundus_field(pixels: np.ndarray, value: np.ndarray, level: float, is_circle: bool) -> bool:
    """Return whether this is a fundus camera's field: a circle, one cut by the frame, or one that fills the frame.

    The less the outline and the colour say, the more the texture must.
    """
    red, green, blue, _ = cv2.mean(pixels, CENTRE)
    is_warm = red - blue > 0.15 * level
    is_red = is_warm and red - green > 0.05 * level
    if is_circle and is_red:  # however diseased or hazy
        return True
    texture = _texture(pixels)
    has_clear_vessels = texture.vessels > 1.4
    if is_circle or ((is_red or has_clear_vessels) and _has_black_corners(value, level)):
        return texture.clutter < 0.14 and texture.flat < 0.4 and (is_red or not _is_print(texture, level))
    if not is_warm or _is_close_up_of_disc(pixels[..., 1]):
        return False
    has_vessels = has_clear_vessels or (is_red and texture.vessels > 1.15)
    return has_vessels and texture.clutter < 0.09 and texture.direction < 0.6 and texture.flat < 0.1


def _is_circle(value: np.ndarray, level: float) -> bool:
    """Return whether dark corners (a caption may light one) surround a lit disc, with edges every way alike."""
    ends = slice(None, CORNER), slice(-CORNER, None)
    corner = sorted(value[rows, columns].mean() for rows, columns in itertools.product(ends, ends))[2]
    lit = value > corner + 0.25 * level
    across, down = (np.abs(slope).sum() for slope in _slopes(cv2.GaussianBlur(value, (0, 0), 1)))
    return bool(corner < 0.3 * level and lit[DISC].mean() > 0.75 and lit[BEYOND].mean() < 0.3 and down < 1.6 * across)


def _has_black_corners(value: np.ndarray, level: float) -> bool:
    """Return whether all is lit but the very corners, as when the frame cuts a circle on every side."""
    tips = np.sort(value[[0, 0, -1, -1], [0, -1, 0, -1]])
    return bool(tips[2] < 0.2 * level and (value[DISC] > 0.25 * level).mean() > 0.9)


def _is_print(texture: Texture, level: float) -> bool:
    """Return whether this is bright, with sharp edges but no vessels, as a page cropped to a round letter is."""
    return level > 100 and texture.clutter > 0.05 and (texture.flat > 0.015 or texture.vessels < 1)


def _is_close_up_of_disc(green: np.ndarray) -> bool:
    """Return whether a bright optic disc fills the middle, so that the rest of the retina is out of view."""
    return bool(np.median(green[CORE]) > 1.3 * np.median(green[DISC & (CENTRE == 0)]))


def _texture(pixels: np.ndarray) -> Texture:
    green = cv2.GaussianBlur(pixels[..., 1].astype(np.float32), (0, 0), 0.8)  # where vessels are darkest
    xx, yy, xy = (cv2.Sobel(green, -1, *order)[INNER] for order in ((2, 0), (0, 2), (1, 1)))
    # The difference in size of the Hessian's eigenvalues, which is large on a line and zero on a spot.
    lines = np.minimum((xx + yy) ** 2, (xx - yy) ** 2 + 4 * xy**2)
    dark = lines @ (xx + yy > 0)
    vessels = (dark + 1) / (lines.sum() - dark + 1)

    x, y = (slope[INNER] for slope in _slopes(green))
    direction = np.hypot(x @ x - y @ y, 2 * x @ y) / (x @ x + y @ y + 1)

    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    steepness = np.sort(cv2.magnitude(*_slopes(grey))[INNER])
    edges = steepness[int(0.93 * steepness.size)] / (cv2.mean(grey, CENTRE)[0] + BLACK)
    spread = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8))[INNER]
    clutter = edges / min(vessels, 2)  # print has more dark lines than any retina
    return Texture(float(vessels), float(clutter), float(direction), float((spread == 0).mean()))


def _slopes(value: np.ndarray) -> list[np.ndarray]:
    """Return the change per pixel across the picture, and down it."""
    return [cv2.Sobel(value, cv2.CV_32F, x, 1 - x, scale=1 / 8) for x in (1, 0)]


def _is_layered(value: np.ndarray) -> bool:
    """Return whether edges run alongside their neighbours, more across than down, on a dark ground."""
    x, y = _slopes(cv2.GaussianBlur(value, (0, 0), 1))
    xx = resize(x * x, 8)
    yy = resize(y * y, 8)
    xy = resize(x * y, 8)
    alignment = np.hypot(xx - yy, 2 * xy).sum() / (xx + yy).sum()
    return bool(alignment > 0.55 and yy.sum() > 0.3 * xx.sum() and np.median(value) < 0.6 * value.max())


def _coherence(grey: np.ndarray, where: np.ndarray, step: int = 2) -> float:
    """Return the correlation between pixels two steps apart, which is near zero only in noise."""
    variance = cv2.meanStdDev(grey, mask=where)[1].item() ** 2
    squared = cv2.norm(grey[:, step:], grey[:, :-step], cv2.NORM_L2SQR, where[:, step:])
    return 1 - squared / np.count_nonzero(where[:, step:]) / (2 * variance)

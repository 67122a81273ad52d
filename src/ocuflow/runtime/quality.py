"""Whether a picture is one that a model may grade.

Haze and darkness are never a reason: they are what a cataract looks like. Some limits hold for a whole
modality. Others are traits that a model requires only if nearly all of its own data had them, since
crops of the optic disc are not round and not every OCT scan is grey.
"""

from collections.abc import Collection
from dataclasses import dataclass

import cv2
import numpy as np

from .preprocessing import brightest_channel, resize

SIDE = 128
RADIUS = np.hypot(*np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j])
CENTRE = (RADIUS < 0.6).astype(np.uint8)
DISC = RADIUS < 0.85
BEYOND = RADIUS > 1.2
CORNER = SIDE // 20

LACKING = {
    "round": "not a fundus photograph: no round field of view",
    "grey": "not an OCT scan: in colour",
    "layered": "not an OCT scan: no layers",
}


@dataclass(frozen=True)
class Quality:
    fault: str  # empty if there is none
    traits: tuple[str, ...] = ()

    def refusal(self, required: Collection[str]) -> str:
        return self.fault or next((LACKING[trait] for trait in required if trait not in self.traits), "")


def assess(framed: np.ndarray, modality: str) -> Quality:
    """Judge a picture from `Preprocessing.frame`."""
    pixels = resize(framed, SIDE)
    left, top, width, height = cv2.boundingRect(brightest_channel(pixels))  # without the padding
    if not width:
        return Quality("blank or black")
    pixels = resize(pixels[top : top + height, left : left + width], SIDE)
    value, grey = brightest_channel(pixels), cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    where = CENTRE if modality == "fundus" else np.ones_like(CENTRE)
    if np.count_nonzero(value > 20) < 0.01 * value.size or cv2.meanStdDev(grey, mask=where)[1].item() < 0.1:
        return Quality("blank or black")
    if _coherence(grey, where) < 0.25:
        return Quality("noise")

    level = cv2.mean(value, CENTRE)[0] + 1
    is_round = _is_round(value, level)
    is_grey = bool((value - grey > 10).mean() < 0.1)
    if modality == "oct":
        if is_round:
            return Quality("not an OCT scan: a round field of view")
        return Quality("", ("grey",) * is_grey + ("layered",) * _is_layered(value))
    red, _, blue, _ = cv2.mean(pixels, CENTRE)
    if min(width, height) < SIDE / 2 or (is_grey and not is_round and _is_layered(value)):
        return Quality("not a fundus photograph: a narrow or layered band, like an OCT scan")
    roughness = sum(cv2.mean(np.abs(slope), CENTRE)[0] for slope in _slopes(value)) / level
    if roughness > 0.12 or (value[CENTRE > 0] < 0.3 * level).mean() > 0.25:
        return Quality("not a fundus photograph: too many sharp edges or dark areas")
    if blue - red > 0.1 * level:
        return Quality("not a fundus photograph: blue")
    return Quality("", ("round",) * is_round)


def _slopes(value: np.ndarray) -> list[np.ndarray]:
    """The change per pixel across the picture, and down it."""
    return [cv2.Sobel(value, cv2.CV_32F, x, 1 - x, scale=1 / 8) for x in (1, 0)]


def _is_round(value: np.ndarray, level: float) -> bool:
    """Dark corners (a caption may light one) around an evenly lit disc, with edges every way alike."""
    corner = sorted(value[::y, ::x][:CORNER, :CORNER].mean() for y in (1, -1) for x in (1, -1))[2]
    lit = value > corner + 0.25 * level
    across, down = (np.abs(slope).sum() for slope in _slopes(cv2.GaussianBlur(value, (0, 0), 1)))
    return bool(corner < 0.3 * level and lit[DISC].mean() > 0.75 and lit[BEYOND].mean() < 0.3 and down < 1.6 * across)


def _is_layered(value: np.ndarray) -> bool:
    """Whether edges run alongside their neighbours, more across than down, on a dark ground."""
    x, y = _slopes(cv2.GaussianBlur(value, (0, 0), 1))
    xx, yy, xy = (resize(product, 8) for product in (x * x, y * y, x * y))
    alignment = np.hypot(xx - yy, 2 * xy).sum() / (xx + yy).sum()
    return bool(alignment > 0.55 and yy.sum() > 0.3 * xx.sum() and np.median(value) < 0.6 * value.max())


def _coherence(grey: np.ndarray, where: np.ndarray, step: int = 2) -> float:
    """The correlation between pixels two steps apart: near zero only in noise."""
    variance = cv2.meanStdDev(grey, mask=where)[1].item() ** 2
    squared = cv2.norm(grey[:, step:], grey[:, :-step], cv2.NORM_L2SQR, where[:, step:])
    return 1 - squared / np.count_nonzero(where[:, step:]) / (2 * variance)

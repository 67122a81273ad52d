"""How well a photograph shows the retina, and what the photographer can do about it.

The score rests on the contrast of fine dark lines, the vessels, in the poorer tiles of the field, and on how evenly
the field is lit. That contrast is in grey levels, not relative to brightness, because dim light does hide the retina.
Whether a picture is a fundus photograph at all is for `ocuflow.inference.refusal` to say.

Each check gives a margin: what it measures over its limit, so that 1 is just good enough.
"""

from collections.abc import Collection
from dataclasses import dataclass

import cv2
import numpy as np

from ocuflow.inference.preprocessing import Framed, brightest_channel, resize

TOO_DARK = "too dark"
OVER_EXPOSED = "over-exposed"
BLURRED = "blurred"
HIDDEN = "part of the field hidden"
NO_COLOUR = "no colour"
TOO_FEW_PIXELS = "too few pixels for this model"

GOOD = 0.5  # the score at a margin of 1
USABLE = 0.2
BROKEN = 0.28  # scales the margin of a broken limit, so that the score is below `USABLE` unless it is a near miss

USUAL_TRAITS = ("colour", "round")
TILES = 16  # across the picture
SMALL_VESSELS_FROM = 200  # pixels across the field
LARGE_VESSELS_FROM = 80
UNLIT = 6  # the grey level up to which a pixel lies outside the field
WITHIN_RIM = 0.91  # of the field's radius
CLIPPED = 250
USUAL_NOISE = 0.5  # grey levels in the thumbnail
LINES_PER_NOISE = 0.45  # what normal noise adds to `_dark_lines`, for each grey level of its standard deviation

MIN_VISIBILITY = 0.085
MIN_COARSE_VISIBILITY = 0.15
MIN_EVENNESS = 0.35
MIN_LEVEL = 45
MAX_CLIPPED = 0.6
MIN_SATURATION = 0.04
MAX_LOPSIDEDNESS = 0.12
MIN_SHARE_OF_PIXELS = 0.375  # of the network's input, along a side
MIN_SCAN_CONTRAST = 40

# These do not change the score. They say why visibility is poor.
DIM = 75
BRIGHT = 215
SHADOWED = 0.55
CLEAR_VESSELS = 0.7  # in grey levels
FAINT_VESSELS = 0.003  # of the brightness, so fainter than dim light alone makes them
SHARP_RIM = 0.5  # the share of the step from black to the field that one pixel of the thumbnail takes


@dataclass(frozen=True)
class PhotoQuality:
    score: float  # from 0 to 1
    reasons: tuple[str, ...] = ()  # empty exactly if the photograph is good
    may_be_opaque_lens: bool = False  # it is poor, and a cataract would explain that

    @property
    def is_good(self) -> bool:
        """Return whether enough can be seen to say that nothing is there."""
        return self.score >= GOOD

    @property
    def is_usable(self) -> bool:
        """Return whether enough can be seen to trust a finding."""
        return self.score >= USABLE


@dataclass(frozen=True)
class FieldMeasures:
    """What is measured inside a fundus camera's field of view."""

    level: float  # the median brightness
    clipped: float  # the share that is at the top of the sensor's range
    saturation: float
    evenness: float  # red light in the darkest tiles over that in the median tile
    lopsidedness: float  # how far the lit part's centre is from its circle's, in radii
    vessels: float  # their contrast in the lower quartile of tiles, in grey levels
    best_vessels: float  # the same in the upper quartile


def assess_photo(
    framed: Framed, modality: str, image_size: int, traits: Collection[str] = USUAL_TRAITS
) -> PhotoQuality:
    """Return the quality of a picture for a model whose input is `image_size` across and whose data had `traits`."""
    needed = MIN_SHARE_OF_PIXELS * min(image_size, len(framed.pixels))
    pixel_margin = max(framed.box[2:]) / needed
    if modality == "oct":
        return _assess_scan(framed.thumbnail, pixel_margin)
    field = measure_field(framed)
    if field is None:
        return PhotoQuality(0.0, (TOO_DARK,))

    margins = {
        TOO_DARK: field.level / MIN_LEVEL,
        OVER_EXPOSED: (1 - field.clipped) / (1 - MAX_CLIPPED),
        HIDDEN: MAX_LOPSIDEDNESS / max(field.lopsidedness, 0.01),
        TOO_FEW_PIXELS: pixel_margin,
    }
    if field.vessels > 2 * MIN_VISIBILITY:  # green shows them, so only red is clipped, as in many a pale fundus
        margins[OVER_EXPOSED] = max(margins[OVER_EXPOSED], BROKEN)
    if "colour" in traits:
        margins[NO_COLOUR] = field.saturation / MIN_SATURATION
    broken = {reason: margin for reason, margin in margins.items() if margin < 1}

    side = min(len(framed.pixels), max(framed.box[2:]))
    visibility = _visibility(field, side, is_whole_field="round" in traits)
    if field.evenness < MIN_EVENNESS:  # however sharp the rest is
        visibility = min(visibility, field.evenness / MIN_EVENNESS)
    if visibility >= 1 and not broken:
        return PhotoQuality(_score(visibility))

    # Too much light may be the eye's doing: a pale myopic fundus and a white cataract both throw the flash back.
    faults = [BROKEN * margin for reason, margin in broken.items() if reason != OVER_EXPOSED]
    score = _score(min(visibility, margins[OVER_EXPOSED], *faults))
    reasons = tuple(broken) or _reasons_for_poor_view(field)
    is_hazy = visibility < 1 and field.best_vessels < CLEAR_VESSELS and not _has_soft_rim(framed.thumbnail)
    return PhotoQuality(score, reasons, may_be_opaque_lens=is_hazy and not faults)


def _score(margin: float) -> float:
    return margin / (1 + margin)


def _visibility(field: FieldMeasures, side: float, is_whole_field: bool) -> float:
    """Return the margin by which the retina can be seen, judged by the vessels that `side` pixels can show."""
    if side >= SMALL_VESSELS_FROM and is_whole_field:
        return field.vessels * field.evenness / MIN_VISIBILITY
    if side >= LARGE_VESSELS_FROM:  # these, like the vessels in a close-up, cross only some of the tiles
        return field.best_vessels * field.evenness / MIN_COARSE_VISIBILITY
    return field.level / MIN_LEVEL


def _reasons_for_poor_view(field: FieldMeasures) -> tuple[str, ...]:
    """Return what explains that too little of the retina can be seen, although no limit is broken outright."""
    causes = {
        TOO_DARK: field.level < DIM,
        OVER_EXPOSED: field.level > BRIGHT,
        HIDDEN: field.evenness < SHADOWED,
        BLURRED: field.best_vessels < FAINT_VESSELS * field.level,
    }
    reasons = tuple(reason for reason, applies in causes.items() if applies)
    is_partly_sharp = field.best_vessels > 2 * FAINT_VESSELS * field.level
    return reasons or (HIDDEN if is_partly_sharp else BLURRED,)


def _has_soft_rim(pixels: np.ndarray) -> bool:
    """Return whether even the field's rim is blurred. The camera draws that, so nothing in the eye can blur it."""
    value = brightest_channel(pixels)
    if np.count_nonzero(value <= UNLIT) < 0.05 * value.size:  # too little of a rim to tell
        return False
    step = cv2.morphologyEx(value, cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8))
    height = cv2.dilate(value, np.ones((7, 7), np.uint8)) + 10.0
    return bool(np.percentile(step / height, 99) < SHARP_RIM)


def _assess_scan(pixels: np.ndarray, pixel_margin: float) -> PhotoQuality:
    """Return the quality of an OCT scan, from how far its layers stand out of the ground."""
    ground, layers = np.percentile(resize(brightest_channel(pixels), 32), [5, 98])
    margin = float(layers - ground) / MIN_SCAN_CONTRAST
    if pixel_margin < 1:
        return PhotoQuality(_score(min(margin, BROKEN * pixel_margin)), (TOO_FEW_PIXELS,))
    if margin < 1:
        return PhotoQuality(_score(margin), (TOO_DARK if ground < 128 else OVER_EXPOSED,))
    return PhotoQuality(_score(margin))


def measure_field(framed: Framed) -> FieldMeasures | None:
    """Return the measures of a framed fundus photograph, or None if next to nothing of it is lit."""
    pixels = resize(framed.thumbnail, max(len(framed.thumbnail), 2 * TILES))
    red, green, blue = cv2.split(pixels)
    value = cv2.max(cv2.max(red, green), blue)
    contours, _ = cv2.findContours((value > UNLIT).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if not contours:
        return None
    outline = cv2.convexHull(max(contours, key=cv2.contourArea))
    inside = _inside(outline, len(pixels))
    coverage = resize(inside.astype(np.float32), TILES)
    counted = coverage > 0.5
    if np.count_nonzero(counted) < TILES:
        return None

    def by_tile(image: np.ndarray) -> np.ndarray:
        return np.sort(resize(np.multiply(image, inside, dtype=np.float32), TILES)[counted] / coverage[counted])

    level = _quantile(by_tile(value), 0.5)
    reds = by_tile(red) + 1
    vessels = (by_tile(_dark_lines(green)) - _noise_floor(framed)).clip(0)
    chroma = value - cv2.min(cv2.min(red, green), blue)
    return FieldMeasures(
        level=level,
        clipped=cv2.mean((value >= CLIPPED).view(np.uint8), inside)[0],
        saturation=cv2.mean(chroma, inside)[0] / (level + 1),
        evenness=_quantile(reds, 0.03) / _quantile(reds, 0.5),
        lopsidedness=_lopsidedness(outline),
        vessels=_quantile(vessels, 0.25),
        best_vessels=_quantile(vessels, 0.75),
    )


def _inside(outline: np.ndarray, side: int) -> np.ndarray:
    """Return a mask of the field without its rim, whose edge and glare say nothing of the retina."""
    mask = np.zeros((side, side), np.uint8)
    centre = (outline.min(axis=0) + outline.max(axis=0)) / 2
    return cv2.fillConvexPoly(mask, np.rint(centre + WITHIN_RIM * (outline - centre)).astype(np.int32), 1)


def _dark_lines(green: np.ndarray) -> np.ndarray:
    """Return the depth of thin dark lines, less some of the height of light ones, of which noise makes as many."""
    kernel = np.ones((3, 3), np.uint8)
    dark = cv2.morphologyEx(green, cv2.MORPH_BLACKHAT, kernel)
    light = cv2.morphologyEx(green, cv2.MORPH_TOPHAT, kernel)
    return cv2.addWeighted(dark, 1, light, -0.5, 0, dtype=cv2.CV_32F)


def _noise_floor(framed: Framed) -> float:
    """Return how much of `_dark_lines` is owed to more noise than photographs usually have.

    The noise is estimated from diagonal differences, which a retina hardly has at a scale finer than the thumbnail's.
    """
    side = len(framed.pixels)
    reduction = side / len(framed.thumbnail)
    if reduction < 3:
        return 0.0
    green = framed.pixels[side // 4 : -side // 4, side // 4 : -side // 4, 1]
    upper = green[:-1:8].astype(np.int16)
    differences = np.abs(np.diff(upper - green[1::8]))
    deviation = 0.63 * differences.mean() / reduction  # for normal noise, as it is left in the thumbnail
    return LINES_PER_NOISE * max(float(deviation) - USUAL_NOISE, 0)


def _lopsidedness(outline: np.ndarray) -> float:
    """Return about 0 for a field that the frame cuts on opposite sides, and 0.42 for one with a half covered."""
    (x, y), radius = cv2.minEnclosingCircle(outline)
    moments = cv2.moments(outline)
    return float(np.hypot(moments["m10"] / moments["m00"] - x, moments["m01"] / moments["m00"] - y) / radius)


def _quantile(ordered: np.ndarray, share: float) -> float:
    return float(ordered[int(share * len(ordered))])

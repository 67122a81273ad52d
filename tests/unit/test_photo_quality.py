import cv2
import numpy as np
import pytest
from support import fundus, oct_scan

from ocuflow.inference.photo_quality import (
    BLURRED,
    HIDDEN,
    NO_COLOUR,
    OVER_EXPOSED,
    TOO_DARK,
    TOO_FEW_PIXELS,
    assess_photo,
)
from ocuflow.inference.preprocessing import Preprocessing, resize
from ocuflow.inference.refusal import assess

SIDE = 896
RADIUS = np.hypot(*np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j])[..., None]


def retina():
    """Return vessels of several widths on a mottled square that is lit less towards its edges."""
    rng = np.random.default_rng(0)
    shade = np.full((SIDE, SIDE), 255, np.uint8)
    for _ in range(120):
        headings = rng.uniform(0, 2 * np.pi) + np.cumsum(rng.normal(0, 0.2, 20))
        path = rng.uniform(0, SIDE, 2) + np.cumsum(12 * np.column_stack([np.cos(headings), np.sin(headings)]), axis=0)
        cv2.polylines(shade, [path.astype(np.int32)], False, 225, int(rng.integers(1, 5)), cv2.LINE_AA)
    mottling = cv2.GaussianBlur(rng.normal(1, 0.1, (SIDE, SIDE)), (0, 0), 3)
    return (shade * mottling)[..., None] / 255 * (1 - 0.25 * RADIUS**2) * np.array([180, 90, 45])


def in_field(pixels):
    return (pixels * (RADIUS < 1)).clip(0, 255).astype(np.uint8)


def blurred(pixels):
    return cv2.GaussianBlur(pixels, (0, 0), 10)


def quality(pixels, size=448, modality="fundus", **options):
    return assess_photo(Preprocessing(modality, size).frame(pixels), modality, size, **options)


RETINA = retina()
PHOTO = in_field(RETINA)
GREY = cv2.cvtColor(PHOTO, cv2.COLOR_RGB2GRAY)
NOISE = np.random.default_rng(1).normal(0, 14, RETINA.shape)

DEGRADED = {
    "dark": (PHOTO // 5, TOO_DARK),
    "dark and noisy": (in_field(RETINA / 6 + NOISE), TOO_DARK),
    "over-exposed": (in_field(4 * RETINA), OVER_EXPOSED),
    "out of focus": (in_field(blurred(RETINA)), BLURRED),
    "out of focus and noisy": (in_field(blurred(RETINA) + NOISE), BLURRED),
    "grey": (GREY, NO_COLOUR),
    "a thumbnail": (resize(PHOTO, 120), TOO_FEW_PIXELS),
    "a third covered": (PHOTO * (np.arange(SIDE) > SIDE / 3)[:, None, None], HIDDEN),
    "the macula in shadow": (in_field(RETINA * np.clip(5 * RADIUS - 1.2, 0.05, 1)), HIDDEN),
}


@pytest.mark.parametrize("name", DEGRADED)
def test_a_degraded_photograph_is_of_no_use_and_has_its_own_reason(name):
    pixels, reason = DEGRADED[name]
    found = quality(pixels)
    assert found.reasons == (reason,)
    assert not found.is_usable


def test_clipped_red_with_vessels_in_green_is_usable_but_not_good():
    found = quality(in_field(2 * RETINA))
    assert (found.reasons, found.is_usable, found.may_be_opaque_lens) == ((OVER_EXPOSED,), True, False)


@pytest.mark.parametrize("cut", [np.s_[:], np.s_[80:-80], np.s_[:, 80:-80], np.s_[110:-110, 110:-110]])
def test_a_field_that_the_frame_cuts_is_not_hidden(cut):
    found = quality(PHOTO[cut])
    assert found.is_good
    assert found.reasons == ()


def test_the_score_falls_with_blur_through_a_band_that_is_usable_but_not_good():
    qualities = [quality(in_field(cv2.GaussianBlur(RETINA, (0, 0), sigma))) for sigma in range(1, 10)]
    scores = [found.score for found in qualities]
    assert scores == sorted(scores, reverse=True)
    assert {(found.is_good, found.is_usable) for found in qualities} == {(True, True), (False, True), (False, False)}
    assert all(found.is_good != bool(found.reasons) for found in qualities)


def test_the_score_depends_little_on_the_stored_size_the_resolution_or_compression():
    compressed = cv2.imdecode(cv2.imencode(".jpg", PHOTO, [cv2.IMWRITE_JPEG_QUALITY, 60])[1], cv2.IMREAD_COLOR)
    scores = [quality(PHOTO, size).score for size in (224, 300, 384, 448, 512)]
    scores += [quality(resize(PHOTO, 400)).score, quality(compressed).score]
    assert max(scores) - min(scores) < 0.1


@pytest.mark.parametrize("veil", [[110, 100, 60], [260, 250, 130]])
def test_haze_within_a_sharp_rim_may_be_a_cataract(veil):
    found = quality(in_field(0.2 * blurred(RETINA) + veil))
    assert not found.is_usable
    assert found.may_be_opaque_lens


def test_blur_that_takes_in_the_rim_is_no_cataract():
    found = quality(blurred(np.pad(PHOTO, ((40, 40), (40, 40), (0, 0)))))
    assert BLURRED in found.reasons
    assert not found.may_be_opaque_lens


@pytest.mark.parametrize("name", ["dark", "grey", "a thumbnail", "the macula in shadow"])
def test_other_faults_are_no_cataract(name):
    assert not quality(DEGRADED[name][0]).may_be_opaque_lens


def test_only_a_model_of_colour_photographs_wants_colour():
    def traits(pixels):
        return assess(Preprocessing("fundus", 128)(pixels), "fundus").traits

    assert traits(PHOTO // 6) == ("colour", "round")
    assert quality(GREY, traits=traits(GREY)).is_good
    assert quality(GREY, traits=traits(PHOTO)).reasons == (NO_COLOUR,)
    assert assess(resize(np.dstack([GREY] * 3), 128), "fundus").refusal(traits(PHOTO)) == ""


@pytest.mark.parametrize("size", [28, 48, 96, 192, 224])
def test_the_generated_sample_is_good_at_any_size_until_it_is_darkened(size):
    photos = [fundus(seed, *["exudates", "haemorrhage"][: seed % 3]) for seed in range(20)]
    assert all(quality(photo, size).is_good for photo in photos)
    assert {quality(photo // 6, size).reasons for photo in photos} == {(TOO_DARK,)}


def test_tiny_images_and_crops_are_good_enough_for_their_own_models():
    assert quality(resize(PHOTO, 28), 28).is_good
    assert quality(PHOTO[300:600, 300:600], 224, traits=["colour"]).is_good


def test_a_scan_needs_only_contrast_and_pixels():
    scan = oct_scan(0)
    assert quality(scan, 224, "oct").is_good
    assert quality(255 - scan, 224, "oct").is_good
    assert quality(resize(scan, 28), 28, "oct").is_good
    assert quality(scan // 8, 224, "oct").reasons == (TOO_DARK,)
    assert quality(255 - scan // 8, 224, "oct").reasons == (OVER_EXPOSED,)
    assert quality(resize(scan, 28), 224, "oct").reasons == (TOO_FEW_PIXELS,)


@pytest.mark.parametrize("modality", ["fundus", "oct"])
def test_any_picture_gets_a_score_and_a_reason_if_it_is_not_good(modality):
    rng = np.random.default_rng(0)
    for _ in range(150):
        pixels = np.zeros((*rng.integers(16, 300, 2), 3), np.uint8)
        for _ in range(rng.integers(3)):
            start, end = rng.integers(0, 200, (2, 2)).tolist()
            cv2.line(pixels, start, end, rng.integers(0, 256, 3).tolist(), int(rng.choice([1, 3, 40, 400])))
        found = quality(pixels, int(rng.choice([1, 7, 28, 99, 224, 385, 448])), modality)
        assert 0 <= found.score <= 1
        assert found.is_good != bool(found.reasons)

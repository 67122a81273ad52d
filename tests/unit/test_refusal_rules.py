import cv2
import numpy as np
import pytest
from sklearn.datasets import load_sample_image
from support import fundus, oct_scan

from ocuflow.inference.preprocessing import Preprocessing
from ocuflow.inference.refusal import assess

TRAITS = {"fundus": ["round"], "oct": ["grey", "layered"]}
NOISE = np.random.default_rng(0).integers(256, size=(400, 400, 3), dtype=np.uint8)
DISC = cv2.circle(np.zeros((400, 400, 1), np.uint8), (200, 200), 199, 1, -1)
ORANGE = np.array([1, 0.6, 0.3])


def document():
    page = np.full((400, 400, 3), 250, np.uint8)
    for y in range(30, 400, 24):
        cv2.putText(page, "Referred on 3 May for both eyes, no change", (8, y), cv2.FONT_HERSHEY_SIMPLEX, 0.5, 0)
    return page


def clouds(seed):
    mottling = cv2.resize(
        np.random.default_rng(seed).normal(200, 15, (20, 20)), (400, 400), interpolation=cv2.INTER_CUBIC
    )
    return (mottling[..., None] * ORANGE).astype(np.uint8)


def hazy(photo):
    return (0.3 * cv2.GaussianBlur(photo, (0, 0), 6) + 110) * (photo.max(axis=2, keepdims=True) > 0)


NOT_EYES = {
    "black": np.zeros((200, 300, 3), np.uint8),
    "nearly black": NOISE // 32,
    "white": np.full((200, 300, 3), 255, np.uint8),
    "orange": np.full((200, 200, 3), (200, 100, 40), np.uint8),
    "orange disc": DISC * np.uint8([200, 100, 40]),
    "noise": NOISE,
    "grey noise": NOISE[..., 0],
    "round noise": NOISE * DISC,
    "temple": load_sample_image("china.jpg"),
    "flower": load_sample_image("flower.jpg"),
    "round temple": load_sample_image("china.jpg")[:400, :400] * DISC,
    "orange temple": (load_sample_image("china.jpg") * ORANGE).astype(np.uint8),
    "orange clouds": clouds(0),
    "sunset": (np.linspace(90, 250, 300)[:, None, None] * np.ones((300, 400, 1)) * ORANGE).astype(np.uint8),
    "document": document(),
    "orange document": (document() * ORANGE).astype(np.uint8),
    "round document": document() * DISC,
}


def refusal(pixels, modality):
    return assess(Preprocessing(modality, 224)(pixels), modality).refusal(TRAITS[modality])


@pytest.mark.parametrize("modality", TRAITS)
@pytest.mark.parametrize("name", NOT_EYES)
def test_what_is_no_eye_is_refused(name, modality):
    assert refusal(NOT_EYES[name], modality)


@pytest.mark.parametrize("seed", range(5))
def test_each_modality_takes_its_own_and_refuses_the_other(seed):
    photo, scan = fundus(seed, "exudates", "haemorrhage"), oct_scan(seed, lesion=True)
    assert (refusal(photo, "fundus"), refusal(photo[..., 1], "fundus"), refusal(scan, "oct")) == ("", "", "")
    assert "not a fundus photograph" in refusal(scan, "fundus")
    assert "not an OCT scan" in refusal(photo, "oct")
    assert "not an OCT scan" in refusal(photo[..., 1], "oct")


@pytest.mark.parametrize("brightness", [0.2, 1])
def test_the_haze_of_a_cataract_is_not_refused(brightness):
    assert refusal((brightness * hazy(fundus(0))).astype(np.uint8), "fundus") == ""


CUTS = {
    "top and bottom": np.s_[44:-44],
    "left and right": np.s_[:, 36:-36],
    "four sides": np.s_[24:-24, 24:-24],
    "all but the corners' tips": np.s_[31:-31, 31:-31],
    "no corners left": np.s_[35:-35, 35:-35],
}


@pytest.mark.parametrize("cut", CUTS)
@pytest.mark.parametrize("seed", range(3))
def test_a_circle_that_the_frame_cuts_is_a_fundus_photograph(seed, cut):
    photo = fundus(seed)[CUTS[cut]]
    assert refusal(photo, "fundus") == ""
    assert "not an OCT scan" in refusal(photo, "oct")


def test_a_red_free_circle_cut_on_four_sides_is_not_taken_for_a_scan():
    assert refusal(fundus(0)[CUTS["four sides"]][..., 1], "fundus") == ""


def test_a_hazy_circle_cut_on_four_sides_is_not_refused():
    assert refusal(hazy(fundus(0)).astype(np.uint8)[CUTS["four sides"]], "fundus") == ""


def test_a_frame_too_dark_to_judge_is_called_black():
    sliver = fundus(0)[:, 70:120] // 12
    sliver[20:40, 10:40] = 30
    assert refusal(sliver, "fundus") == "blank or black"


def test_a_crop_of_the_disc_suits_only_a_model_that_saw_such():
    photo = fundus(0)
    y, x = np.argwhere(photo[..., 1] > 160).mean(axis=0).astype(int)
    quality = assess(Preprocessing("fundus", 128)(photo[y - 22 : y + 22, x - 22 : x + 22]), "fundus")
    assert quality.refusal([]) == ""
    assert quality.refusal(["round"]).startswith("not a fundus photograph: no round field of view")

import cv2
import numpy as np
import pytest
from sklearn.datasets import load_sample_image
from support import fundus, oct_scan

from ocuflow.runtime.preprocessing import Preprocessing
from ocuflow.runtime.quality import assess

TRAITS = {"fundus": ["round"], "oct": ["grey", "layered"]}
NOISE = np.random.default_rng(0).integers(256, size=(400, 400, 3), dtype=np.uint8)
DISC = cv2.circle(np.zeros((400, 400, 1), np.uint8), (200, 200), 199, 1, -1)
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
    photo = fundus(0)
    hazy = (0.3 * cv2.GaussianBlur(photo, (0, 0), 6) + 110) * (photo.max(axis=2, keepdims=True) > 0)
    assert refusal((brightness * hazy).astype(np.uint8), "fundus") == ""


def test_a_crop_of_the_disc_suits_only_a_model_that_saw_such():
    quality = assess(Preprocessing("fundus", 128)(fundus(0)[50:140, 40:130]), "fundus")
    assert (quality.refusal([]), quality.refusal(["round"])) == ("", "not a fundus photograph: no round field of view")

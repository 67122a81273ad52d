import cv2
import numpy as np
import pandas as pd
import pytest
from confounded import CAMERAS, photograph
from support import oct_scan

from ocuflow.inference.cameras import SIGNATURE_LENGTH, camera_signature
from ocuflow.inference.preprocessing import Preprocessing
from ocuflow.inference.sources import RADIUS, UNCLEAR, find_cameras, name_sources


def signature(pixels, modality="fundus", size=128):
    return camera_signature(Preprocessing(modality, size).frame(pixels), modality)


@pytest.fixture(scope="module")
def signatures():
    return np.stack([signature(photograph(camera, seed)) for camera in CAMERAS for seed in range(8)])


@pytest.mark.parametrize("camera", CAMERAS)
def test_a_signature_holds_neither_disease_nor_exposure_nor_the_framed_size(camera):
    pixels = photograph(camera, 0)
    in_field = pixels.any(axis=2, keepdims=True)
    hazy = ((0.3 * cv2.GaussianBlur(pixels, (0, 0), 4) + 150) * in_field).astype(np.uint8)
    others = [signature(other) for other in (photograph(camera, 1, "exudates", "haemorrhage"), pixels // 6, hazy)]
    others += [signature(pixels, size=size) for size in (96, 448)]
    assert np.linalg.norm(others - signature(pixels), axis=1).max() < RADIUS / 2


def test_a_scan_is_known_by_its_shape_and_background_and_not_by_its_retina():
    scans = [oct_scan(0), oct_scan(1, lesion=True), oct_scan(0, size=(96, 96)), oct_scan(0) // 16 * 16]
    first, *others = (signature(scan, "oct") for scan in scans)
    assert (np.linalg.norm(others - first, axis=1) > RADIUS / 2).tolist() == [False, True, True]


@pytest.mark.parametrize("value", [0, 30, 255])
@pytest.mark.parametrize("shape", [(16, 16, 3), (20, 300, 3), (200, 200, 3)])
def test_a_picture_without_an_outline_has_a_signature(shape, value):
    found = signature(np.full(shape, value, np.uint8))
    assert (found.shape, found.dtype) == ((SIGNATURE_LENGTH,), np.float32)
    assert np.isfinite(found).all()


def test_cameras_are_found_and_keep_their_names_in_any_order_and_company(signatures):
    names = np.repeat(list(CAMERAS.values()), 8)
    assert find_cameras(signatures, "fundus").tolist() == names.tolist()
    rows = np.random.default_rng(0).integers(8, 24, 5000)
    assert find_cameras(signatures[rows], "fundus").tolist() == names[rows].tolist()


def test_a_lone_outline_and_an_unread_image_join_no_camera(signatures):
    unread = np.full((1, SIGNATURE_LENGTH), np.nan)
    assert find_cameras(np.vstack([signatures[:9], unread]), "fundus")[-2:].tolist() == [UNCLEAR, ""]
    assert find_cameras(unread, "fundus").tolist() == [""]


def test_a_source_is_a_site_a_stated_camera_an_outline_and_one_of_its_common_sizes():
    images = pd.DataFrame({"site": "north", "camera": ["X1"] + [""] * 10, "height": "500"})
    images["width"] = ["500"] * 5 + ["520"] * 5 + ["510"]
    sources = name_sources(images, np.full(11, "round"))
    expected = ["north / X1 / round, 500x500", "north / round, 500x500", "north / round, 520x500", "north / round"]
    assert sources.unique().tolist() == expected
    assert name_sources(images[1:6], np.full(5, "round")).unique().tolist() == ["north / round"]

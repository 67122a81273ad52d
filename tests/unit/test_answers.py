"""From a photograph to the decision in `predict`'s table, in the service and in the table that metrics use."""

from dataclasses import replace

import cv2
import numpy as np
import pandas as pd
import pytest
from fixed_models import BASE_RATES, CALIBRATION, model_that_says
from support import fundus, oct_scan, read_csv, save
from support import ocuflow as cli

from ocuflow.data.digests import content_digests
from ocuflow.inference.decisions import BEHIND_LENS
from ocuflow.inference.pyfunc import Served
from ocuflow.pipeline.image_sets import ImageSet
from ocuflow.pipeline.scoring import predict_images

PHOTO = fundus(0)


def hazy(pixels):
    """Return a featureless field inside a sharp rim, as through an opaque lens."""
    field = pixels.max(axis=2, keepdims=True) > 0
    glow = cv2.GaussianBlur(np.where(field, pixels, (170, 110, 80)).astype(np.uint8), (0, 0), 20)
    return glow * field


def nearly_black(pixels):
    """Return a field in which only a reflection can be seen."""
    return cv2.circle(hazy(pixels) // 12, (60, 60), 12, (60, 40, 30), -1)


PHOTOS = {
    "1_left.png": PHOTO,
    "1_right.png": hazy(PHOTO),
    "2_left.png": cv2.cvtColor(PHOTO, cv2.COLOR_RGB2GRAY),
    "2_right.png": nearly_black(PHOTO),
    "3_left.png": oct_scan(0),
}


@pytest.fixture
def photos(tmp_path):
    return [save(tmp_path / "in" / name, pixels) for name, pixels in PHOTOS.items()]


@pytest.mark.parametrize(
    ("probabilities", "good", "through_haze"),
    [
        ((0.9, 0.05, 0.05), "clear", "retake"),
        ((0.5, 0.3, 0.05), "review", "retake"),
        ((0.1, 0.68, 0.05), "refer", "retake"),
        ((0.1, 0.68, 0.9), "refer", "refer"),
    ],
)
def test_a_decision_needs_a_photograph_that_is_good_enough_for_it(tmp_path, photos, probabilities, good, through_haze):
    table = model_that_says(tmp_path / "model", *probabilities).predict(photos)
    images = table.drop_duplicates("image")
    assert images.decision.tolist() == [good, through_haze, "retake", "retake", "retake"]
    assert images.quality.iloc[0] > 0.5 > images.quality.iloc[1:].max()
    assert set(table.decision[table.positive.fillna(False)]) <= {"refer"}
    assert all(table.reason[table.decision == "retake"])
    assert "no colour" in images.reason.iloc[2]


def test_behind_an_opaque_lens_no_retinal_finding_is_named_or_ruled_out(tmp_path):
    table = model_that_says(tmp_path, 0.1, 0.68, 0.9).predict(hazy(PHOTO)).set_index("finding")
    assert table.positive.tolist() == [pd.NA, pd.NA, True]
    assert table.reason.glaucoma == BEHIND_LENS


def test_a_nearly_black_frame_is_no_evidence_of_anything(tmp_path):
    table = model_that_says(tmp_path, 0.1, 0.68, 0.9).predict(nearly_black(PHOTO))
    assert table.probability.tolist() == list(BASE_RATES)
    assert set(table.decision) == {"retake"}
    assert "too dark" in table.reason[0]


def test_metrics_and_the_service_have_the_decisions_of_predict(tmp_path, photos):
    model = model_that_says(tmp_path / "model", 0.1, 0.68, 0.9)
    table = model.predict(photos)
    by_image = table.drop_duplicates("image")
    served = Served(model).predict(pd.DataFrame({"image": [path.read_bytes() for path in photos]}))
    assert served.decision.tolist() == table.decision.tolist()

    digests = content_digests(tmp_path / "in", PHOTOS)
    images = pd.DataFrame({"image": list(digests), "digest": list(digests.values()), "labels": "", "unknown": ""})
    for cache in None, tmp_path / "cache", tmp_path / "cache":
        predictions = predict_images(model, ImageSet(tmp_path / "in", images), cache)
        assert predictions.decision.tolist() == by_image.decision.tolist()
        assert predictions.quality.tolist() == by_image.quality.tolist()
        graded = table[table.status == "ok"]
        assert predictions.positive[:4].ravel().tolist() == graded.positive.fillna(False).tolist()
        assert predictions.probabilities[:4].ravel().tolist() == pytest.approx(graded.probability.tolist())


def test_the_command_writes_decisions_by_image_and_patient_and_can_be_run_again(tmp_path, photos):
    both_eyes = ([1, 0, 0, 0], [1, 1, 0, 0], [1, 0, 0, 0])
    model_that_says(tmp_path / "model", 0.1, 0.75, 0.05, calibration=replace(CALIBRATION, both_eyes=both_eyes))
    for _ in range(2):
        printed = cli("predict", "./model", "in", "--per-patient", "patients.csv", cwd=tmp_path).text
    assert "Decisions: 4 retake, 1 refer." in " ".join(printed.split())
    patients = read_csv(tmp_path / "patients.csv")
    assert patients.decision.tolist() == ["refer", "retake", "retake"]
    assert patients.positive.tolist() == ["glaucoma", "", ""]
    assert patients.glaucoma[0] == "0.9"  # odds of 3 in each eye
    assert patients.reason[2].endswith("there is no image of the right eye")

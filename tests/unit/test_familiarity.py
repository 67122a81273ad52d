"""A camera that a model was not calibrated on is noticed, and its pictures lean to review."""

from dataclasses import replace

import cv2
import numpy as np
import pandas as pd
import pytest
from fixed_models import CALIBRATION, SIDE, SPEC, model_that_says
from hypothesis import given
from hypothesis import strategies as st
from support import BINARY, fundus, make_predictions, read_csv, save
from support import ocuflow as cli

from ocuflow.core.task_spec import TaskSpec
from ocuflow.data.digests import content_digests
from ocuflow.evaluation.calibration import calibrate
from ocuflow.evaluation.familiarity import with_cameras
from ocuflow.inference.cameras import SIGNATURE_LENGTH, camera_signature
from ocuflow.inference.decisions import decide
from ocuflow.inference.familiarity import UNFAMILIAR, is_familiar
from ocuflow.inference.package import InvalidPackage
from ocuflow.inference.preprocessing import Preprocessing
from ocuflow.pipeline.image_sets import ImageSet
from ocuflow.pipeline.scoring import predict_images

SPECS = [
    BINARY,
    SPEC,
    TaskSpec("multiclass", ("normal", "amd", "dme"), "normal"),
    TaskSpec("ordinal", ("grade_0", "grade_1", "grade_2")),
]


def cut_off(pixels):
    """Return the picture as a camera whose frame cuts the field at the top and bottom takes it, in a file as large."""
    pixels = pixels.copy()
    pixels[:25] = pixels[-25:] = 0
    return pixels


def signatures_of(pictures):
    frame = Preprocessing("fundus", SIDE).frame
    return np.array([camera_signature(frame(pixels), "fundus") for pixels in pictures])


def knowing(signatures, patients=None):
    count = len(signatures)
    predictions = make_predictions([0] * count, [0.1] * count, patients)
    return with_cameras(CALIBRATION, replace(predictions, signatures=signatures))


@pytest.fixture(scope="module")
def calibration():
    return knowing(signatures_of(fundus(seed) for seed in range(12)))


def test_neither_disease_nor_light_makes_a_camera_unfamiliar_but_its_outline_and_size_do(calibration):
    same = [fundus(20), fundus(21, "exudates", "haemorrhage"), fundus(22) // 3]
    other = [cut_off(fundus(20)), cv2.resize(fundus(20), None, fx=1.1, fy=1.1)]
    assert is_familiar(calibration, signatures_of(same + other)).tolist() == [True] * 3 + [False] * 2


def test_a_camera_is_known_from_three_patients_and_not_from_many_pictures_of_one():
    signatures = signatures_of([*map(fundus, range(20)), *(cut_off(fundus(seed)) for seed in range(6))])
    new = signatures_of([cut_off(fundus(30))])
    assert not is_familiar(knowing(signatures, [*range(20), *[20] * 6]), new).any()
    assert is_familiar(knowing(signatures, [*range(20), *[20, 21, 22] * 2]), new).all()


def test_pictures_that_were_each_cropped_differently_stay_familiar():
    signatures = np.zeros((600, SIGNATURE_LENGTH))
    signatures[:, :4] = np.random.default_rng(0).normal(size=(600, 4))
    calibration = knowing(signatures[:100])
    assert is_familiar(calibration, signatures[100:]).mean() > 0.9
    assert not is_familiar(calibration, signatures[100:] + 2).any()


@pytest.mark.parametrize(
    ("glaucoma", "known", "unknown"), [(0.01, "clear", "review"), (0.7, "refer", "review"), (0.97, "refer", "refer")]
)
def test_predict_and_the_metrics_lean_to_review_picture_by_picture(tmp_path, calibration, glaucoma, known, unknown):
    model = model_that_says(tmp_path / "model", 0.5, glaucoma, 0.01, calibration=calibration)
    save(tmp_path / "in" / "1_left.png", fundus(40))
    save(tmp_path / "in" / "2_left.png", cut_off(fundus(40)))
    result = cli("predict", model.folder, "in", "--per-patient", "patients.csv", cwd=tmp_path)

    rows = read_csv(tmp_path / "results.csv").query("finding == 'glaucoma'")
    assert rows.decision.tolist() == [known, unknown]
    assert rows.familiar.tolist() == ["True", "False"]
    assert rows.reason.tolist() == ["", UNFAMILIAR if unknown == "review" else ""]
    assert rows.probability.nunique() == 1
    assert ((rows.probability.astype(float) >= rows.threshold.astype(float)) == (rows.positive == "True")).all()
    assert "unfamiliar camera, and so not cleared: 1" in " ".join(result.text.split())
    reasons = read_csv(tmp_path / "patients.csv").reason
    assert [UNFAMILIAR in reason for reason in reasons] == [False, unknown == "review"]

    names = rows.image.tolist()
    digests = content_digests(tmp_path, names)
    images = pd.DataFrame({"image": names, "digest": map(digests.get, names), "labels": "normal", "unknown": ""})
    for _ in "computed", "cached":
        predictions = predict_images(model, ImageSet(tmp_path, images), tmp_path / "cache")
        assert predictions.decision.tolist() == [known, unknown]
        assert predictions.familiar.tolist() == [True, False]


@given(st.sampled_from(SPECS), st.integers(0, 1000))
def test_an_unfamiliar_camera_only_ever_turns_a_decision_into_a_review(spec, seed):
    rng = np.random.default_rng(seed)
    classes = np.eye(spec.outputs, dtype=np.int8)[rng.integers(spec.outputs, size=200)]
    logits = 2 * classes + rng.normal(size=classes.shape)
    calibration = calibrate(spec, logits, classes[:, -len(spec.findings) :])
    probabilities = calibration.probabilities(spec, logits)
    familiar = rng.random(200) < 0.5

    usual = decide(spec, calibration, probabilities)
    mixed = decide(spec, calibration, probabilities, familiar=familiar)
    changed = mixed.decision != usual.decision
    assert changed.any()
    assert not changed[familiar].any()
    assert set(mixed.decision[changed]) == {"review"}
    assert "clear" not in mixed.decision[~familiar]
    assert (mixed.positive <= usual.positive).all()


def test_a_card_with_a_damaged_camera_is_refused(tmp_path):
    with pytest.raises(InvalidPackage, match=r"calibration\.cameras"):
        model_that_says(tmp_path, 0.5, 0.5, 0.5, calibration=replace(CALIBRATION, cameras=([1.0, 2.0],)))

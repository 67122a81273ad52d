import cv2
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import fundus

from ocuflow.evaluation.drift import CLASSIFIER, CLUSTER, Sample, Signal, detect_drift, summarise
from ocuflow.inference.preprocessing import Framed, Preprocessing
from ocuflow.monitoring.appearance import look_different
from ocuflow.records.appearance import APPEARANCE, VECTOR_LENGTH, appearance_vector, describe_appearance


def sample(rng, brightness=0, embedding=0, share=0.2):
    return Sample(
        pd.DataFrame({"brightness": rng.normal(brightness, size=150), "contrast": rng.normal(size=150)}),
        rng.normal(size=(150, 32)) + embedding * (np.arange(32) < 4),
        pd.DataFrame({"amd": (rng.random(150) < share).astype(float)}),
    )


def drifted(rng, **change):
    return [signal.signal for signal in detect_drift(sample(rng), sample(rng, **change)) if signal.drifted]


def test_data_like_the_old_seldom_raises_an_alarm():
    rng = np.random.default_rng(0)
    assert sum(bool(drifted(rng)) for _ in range(60)) <= 2


@pytest.mark.parametrize(
    ("change", "signal"),
    [
        ({"brightness": 0.8}, "median brightness"),
        ({"share": 0.5}, "share with amd"),
        ({"embedding": 0.6}, CLASSIFIER),
    ],
)
def test_each_kind_of_drift_is_named(change, signal):
    assert drifted(np.random.default_rng(1), **change) == [signal]


def test_a_camera_that_took_a_tenth_of_the_new_images_is_found():
    rng = np.random.default_rng(2)
    new = sample(rng)
    new.embeddings[:15] = new.embeddings[:15] / 2 + 2
    assert CLUSTER in [signal.signal for signal in detect_drift(sample(rng), new, 0.05) if signal.drifted]


def test_identical_embeddings_and_unknown_values_are_no_drift():
    blank = pd.DataFrame({"amd": np.full(60, np.nan)})
    signals = detect_drift(Sample(blank, np.ones((60, 4)), blank), Sample(blank[:40], np.ones((40, 4)), blank[:40]))
    assert len(signals) == 4
    assert min(signal.p for signal in signals) > 0.1


@given(st.lists(st.booleans(), min_size=1, max_size=40), st.lists(st.booleans(), min_size=1, max_size=40))
def test_a_share_is_judged_by_the_smaller_tail_of_fishers_test(old, new):
    samples = [Sample(pd.DataFrame(), np.empty((0, 0)), pd.DataFrame({"amd": labels})) for labels in (old, new)]
    [signal] = detect_drift(*samples)
    table = [[sum(labels), len(labels) - sum(labels)] for labels in (old, new)]
    tail = min(stats.fisher_exact(table, side).pvalue for side in ("less", "greater"))
    assert signal.p == pytest.approx(min(2 * tail, 1), rel=0.06)


def test_the_summary_gives_the_values_of_what_drifted():
    steady = Signal("median contrast", 20.0, 20.4, 0.6, False)
    darker = Signal("median brightness", 112.345, 78.912, 1e-9, True)
    sicker = Signal("share with amd", 0.2, 0.55, 1e-6, True)
    assert summarise([steady]) == "no drift found"
    assert summarise([darker, steady, sicker]) == (
        "drift in median brightness, from 112 to 78.9; share with amd, from 0.2 to 0.55"
    )


def appearance_of(pixels):
    return dict(zip(APPEARANCE, describe_appearance(Framed(pixels, (0, 0, 1, 1), (1, 1))), strict=True))


def test_appearance_leaves_out_the_black_surround():
    pixels = np.zeros((128, 128, 3), np.uint8)
    pixels[16:112, 16:112] = 200, 100, 50
    found = appearance_of(pixels)
    expected = {"brightness": 124, "contrast": 0, "ratio of red to green": 2, "ratio of blue to green": 0.5}
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=0.02)
    assert np.isfinite(list(appearance_of(pixels * 0).values())).all()


def test_less_light_changes_only_the_brightness_and_a_blur_lowers_the_sharpness():
    usual = appearance_of(fundus(0))
    darker = appearance_of(cv2.convertScaleAbs(fundus(0), alpha=0.7))
    assert darker == pytest.approx(usual | {"brightness": 0.7 * usual["brightness"]}, rel=0.1)
    assert appearance_of(cv2.GaussianBlur(fundus(0), (0, 0), 2))["sharpness"] < 0.7 * usual["sharpness"]


def test_the_colour_response_shows_a_camera_whose_mean_colour_is_the_same():
    pixels = Preprocessing("fundus", 128)(fundus(0))
    is_lit = pixels.max(axis=2) > 20
    flat_red = pixels.copy()
    flat_red[is_lit, 0] = (pixels[is_lit, 0] + 3 * pixels[is_lit, 0].mean()) / 4
    usual, other, black = (
        appearance_vector(Framed(one, (0, 0, 1, 1), (1, 1))) for one in (pixels, flat_red, pixels * 0)
    )
    red_to_green = APPEARANCE.index("ratio of red to green")
    assert other[red_to_green] == pytest.approx(usual[red_to_green], abs=0.05)
    assert other[len(APPEARANCE)] < usual[len(APPEARANCE)] - 0.5
    assert np.isfinite(black).sum() == VECTOR_LENGTH


def looks(rng, count, shift=0.0):
    """Return measures with heavy tails, which all follow the patient. A camera moves two of them apart a little."""
    rows = rng.normal(size=(count, 1)) + 0.2 * rng.standard_t(3, (count, VECTOR_LENGTH))
    rows[:, :2] += shift, -shift
    return rows


@pytest.mark.parametrize(("old", "new"), [(10, 10), (30, 20), (200, 20), (100, 100)])
def test_unchanged_photographs_look_different_no_more_often_than_stated(old, new):
    rng = np.random.default_rng(0)
    assert sum(look_different(looks(rng, old), looks(rng, new), 0.05) for _ in range(100)) <= 7


def test_a_shift_that_no_single_measure_shows_is_found_unless_it_is_slight():
    rng = np.random.default_rng(0)
    old = looks(rng, 600)
    assert look_different(old, looks(rng, 20, shift=0.4), 1e-4)
    assert look_different(old, np.vstack([looks(rng, 100), looks(rng, 20, shift=2)]), 1e-4)
    assert not look_different(old, looks(rng, 300, shift=0.03), 1e-4)
    assert not look_different(np.ones((50, 3)), np.ones((20, 3)), 1e-4)

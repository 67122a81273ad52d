import numpy as np
import pandas as pd
import pytest

from ocuflow.evaluation.drift import Sample, Signal, detect_drift, image_statistics, summarise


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
        ({"embedding": 0.8}, "AUC of telling new from old by embedding"),
    ],
)
def test_each_kind_of_drift_is_named(change, signal):
    assert drifted(np.random.default_rng(1), **change) == [signal]


def test_the_summary_gives_the_values_of_what_drifted():
    steady = Signal("median contrast", 20.0, 20.4, 0.6, False)
    darker = Signal("median brightness", 112.345, 78.912, 1e-9, True)
    sicker = Signal("share with amd", 0.2, 0.55, 1e-6, True)
    assert summarise([steady]) == "no drift found"
    assert summarise([darker, steady, sicker]) == (
        "drift in median brightness, from 112 to 78.9; share with amd, from 0.2 to 0.55"
    )


def test_image_statistics_leave_out_the_black_surround():
    pixels = np.zeros((32, 32, 3), np.uint8)
    pixels[8:24, 8:24] = 200, 100, 50
    statistics = image_statistics(pixels)
    assert (statistics["brightness"], statistics["contrast"], statistics["red less blue"]) == (124, 0, 150)

import numpy as np
import pandas as pd
import pytest

from ocuflow.evaluation.drift import Sample, drift


def sample(rng, brightness=0, embedding=0, share=0.2):
    return Sample(
        pd.DataFrame({"brightness": rng.normal(brightness, size=150), "contrast": rng.normal(size=150)}),
        rng.normal(size=(150, 32)) + embedding * (np.arange(32) < 4),
        pd.DataFrame({"amd": (rng.random(150) < share).astype(float)}),
    )


def drifted(rng, **change):
    return [row["signal"] for row in drift(sample(rng), sample(rng, **change)) if row["drifted"]]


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

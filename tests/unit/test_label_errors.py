import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocuflow.core.task_spec import UNKNOWN, TaskSpec
from ocuflow.evaluation.label_errors import suspicion

FINDINGS = ("normal", "amd", "glaucoma")
SPECS = [
    TaskSpec("binary", ("amd",), "normal"),
    TaskSpec("multiclass", FINDINGS, "normal"),
    TaskSpec("ordinal", FINDINGS),
    TaskSpec("multilabel", FINDINGS, "normal"),
]


def eyes(spec, count, signal, seed=0):
    """Return patients with two eyes alike: their table, their classes, and logits that show those in noise."""
    random = np.random.default_rng(seed)
    classes = random.choice(spec.outputs, count, p=[0.7, 0.3] if spec.kind == "binary" else [0.6, 0.3, 0.1]).repeat(2)
    logits = signal * np.eye(spec.outputs)[classes] + random.normal(size=(len(classes), spec.outputs))
    return pd.DataFrame({"group": np.arange(count).repeat(2), "dataset": "clinic"}), classes, logits


def targets(spec, classes):
    return np.eye(spec.outputs, dtype=np.int8)[classes][:, -len(spec.findings) :]


def found(spec, images, classes, logits):
    """Return the share of planted mistakes in the top tenth, and the labels that are suggested for them."""
    wrong = np.arange(0, len(classes), 20)
    labelled = classes.copy()
    labelled[wrong] = (classes[wrong] + 1) % spec.outputs
    scores, suggested = suspicion(spec, images, targets(spec, labelled), logits)
    return np.isin(wrong, np.argsort(-scores)[: len(scores) // 10]).mean(), suggested[wrong]


@pytest.mark.parametrize("spec", SPECS, ids=lambda spec: spec.kind)
def test_mistakes_come_first_with_the_right_label_suggested(spec):
    images, classes, logits = eyes(spec, 300, signal=5)
    share, suggested = found(spec, images, classes, logits)
    assert share > 0.9
    assert (suggested == np.array(FINDINGS)[classes[::20]]).mean() > 0.9


def test_the_other_eye_finds_mistakes_that_a_weak_network_cannot():
    images, classes, logits = eyes(SPECS[0], 500, signal=1)
    strangers = images.assign(group=np.arange(len(images)))
    assert found(SPECS[0], images, classes, logits)[0] > found(SPECS[0], strangers, classes, logits)[0] + 0.2


@given(st.sampled_from(SPECS), st.integers(1, 8), st.integers(0, 99))
def test_exactly_the_images_with_logits_and_a_label_get_a_score(spec, count, seed):
    images, classes, logits = eyes(spec, count, signal=2, seed=seed)
    random = np.random.default_rng(seed)
    y_true = targets(spec, classes)
    y_true[random.random(y_true.shape if spec.kind == "multilabel" else len(y_true)) < 0.3] = UNKNOWN
    logits[random.random(len(logits)) < 0.2] = np.nan
    scores, _ = suspicion(spec, images, y_true, logits)
    is_judged = ~np.isnan(logits[:, 0]) & (y_true != UNKNOWN).any(axis=1)
    assert np.array_equal((scores >= 0) & (scores <= 1), is_judged)

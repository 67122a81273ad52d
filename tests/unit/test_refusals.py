"""How metrics count the images and findings for which `predict` gives no answer."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import BINARY, make_predictions

from ocuflow.core.task_spec import ODIR_FINDINGS, TaskSpec
from ocuflow.evaluation.calibration import calibrate, fit_calibration, uncalibrated
from ocuflow.evaluation.metrics import estimate
from ocuflow.evaluation.names import LOWER_IS_BETTER
from ocuflow.evaluation.paired import delong, mcnemar
from ocuflow.evaluation.predictions import Predictions
from ocuflow.inference.calibration import Calibration
from ocuflow.reporting.predictions_csv import predictions_frame

SPECS = [
    BINARY,
    TaskSpec("multiclass", tuple("abc")),
    TaskSpec("ordinal", tuple("abcde")),
    TaskSpec("multilabel", ODIR_FINDINGS, "normal"),
]


def images(count):
    return pd.DataFrame({"group": np.arange(count)})


def test_a_refused_image_is_no_detection_however_sure_the_network_is():
    y_true = np.ones((12, 1), np.int8)
    logits = np.array([[0, 9]] * 7 + [[0, -9]] * 5)
    status = np.array(["ungradable", "ungradable", "unreadable"] + ["ok"] * 9)
    predictions = Predictions.from_logits(BINARY, Calibration((1,), (0,), (0.5,)), images(12), y_true, logits, status)
    assert len(predictions) == 12
    assert predictions.refused.sum() == 3
    assert predictions.y_pred.sum() == 4
    assert np.isnan(predictions.logits[:3]).all()
    assert estimate(predictions)["sensitivity"] == pytest.approx(4 / 12)


def test_a_refused_healthy_image_is_no_all_clear():
    metrics = estimate(make_predictions([1, 1, 0, 0], [0.9, 0.8, 0.1, np.nan]))
    assert metrics["sensitivity"] == 1
    assert metrics["specificity"] == 0.5
    assert metrics["accuracy"] == 0.75
    assert metrics["auc"] == 0.5


def test_a_refused_image_is_not_taken_for_the_first_class():
    spec = TaskSpec("multiclass", ("a", "b"))
    metrics = estimate(make_predictions([[1, 0], [1, 0], [0, 1]], [[0.9, 0.1], [np.nan] * 2, [0.2, 0.8]], spec=spec))
    assert metrics["accuracy"] == pytest.approx(2 / 3)
    assert metrics["balanced_accuracy"] == 0.75


def test_a_finding_that_the_model_cannot_judge_earns_nothing():
    spec = TaskSpec("multilabel", ("common", "rare"))
    y_true = np.array([[1, 1], [0, 0]], np.int8)
    calibration = Calibration((1, 1), (0, 0), (0.5, 1), unjudged=("rare",))
    predictions = Predictions.from_logits(spec, calibration, images(2), y_true, 200.0 * y_true - 100)
    metrics = estimate(predictions)
    assert not predictions.refused.any()
    assert [metrics[f"{name}/common"] for name in ("sensitivity", "specificity", "auc")] == [1, 1, 1]
    assert [metrics[f"{name}/rare"] for name in ("sensitivity", "specificity", "auc")] == [0, 0, 0]


@pytest.mark.parametrize("spec", SPECS, ids=lambda spec: spec.kind)
@given(seed=st.integers(0, 10_000), skill=st.sampled_from([-2, 0, 2]))
def test_refusing_one_more_image_never_improves_any_metric(spec, seed, skill):
    rng = np.random.default_rng(seed)
    count = 20
    columns = len(spec.findings)
    if spec.exclusive:
        y_true = np.eye(columns)[rng.choice(columns, count, p=rng.dirichlet(np.ones(columns)))]
    else:
        y_true = rng.random((count, columns)) < 0.3
    probabilities = spec.probabilities(rng.normal(skill * (2.0 * y_true - 1), 2))
    patients = np.arange(count) // 2

    before = estimate(make_predictions(y_true, probabilities, patients, spec))
    for row in rng.permutation(count)[:4]:
        probabilities[row] = np.nan
        after = estimate(make_predictions(y_true, probabilities, patients, spec))
        for name in before:
            sign = -1 if name.split("/")[0] in LOWER_IS_BETTER else 1
            assert not sign * (after[name] - before[name]) > 1e-9, name
        before = after


def test_paired_tests_see_refusals():
    y_true = np.arange(40) < 20
    answers_all = make_predictions(y_true, np.where(y_true, 0.9, 0.1))
    refuses_ten = make_predictions(y_true, [0.9] * 20 + [0.1] * 10 + [np.nan] * 10)
    assert mcnemar(answers_all, refuses_ten, 0) == pytest.approx(2 / 2**10)
    assert delong(answers_all, refuses_ten, 0) < 0.001


def test_calibration_is_fitted_on_graded_images_only():
    rng = np.random.default_rng(0)
    y_true = (np.arange(100) % 2).astype(np.int8)[:, None]
    logits = np.column_stack([np.zeros(100), rng.normal(y_true)])
    graded = np.arange(100) < 80
    status = np.where(graded, "ok", "ungradable")
    val = Predictions.from_logits(BINARY, uncalibrated(BINARY), images(100), y_true, logits, status)
    assert fit_calibration(val) == calibrate(BINARY, logits[graded], y_true[graded])


def test_the_csv_leaves_missing_answers_and_unknown_truths_empty():
    spec = TaskSpec("multilabel", ("a", "b"))
    predictions = make_predictions([[1, -1], [0, 1]], [[0.9, 0.2], [np.nan, np.nan]], spec=spec)
    frame = predictions_frame(predictions, Calibration((1, 1), (0, 0), (0.5, 0.5)), "task@run")
    columns = ["status", "finding", "truth", "probability", "positive", "threshold"]
    assert frame[columns].to_csv(index=False, header=False).splitlines() == [
        "ok,a,1,0.9,True,0.5",
        "ok,b,,0.2,False,0.5",
        "ungradable,a,0,,,",
        "ungradable,b,1,,,",
    ]

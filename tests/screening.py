"""Simulated screening programmes, whose thresholds are fitted on some patients and judged on others.

Run this file for the table in the docs.
"""

import numpy as np
import pandas as pd

from ocuflow.core.task_spec import TaskSpec
from ocuflow.evaluation.calibration import fit_calibration, uncalibrated
from ocuflow.evaluation.metrics import estimate
from ocuflow.evaluation.predictions import Predictions
from ocuflow.inference.calibration import Promises

SPECS = {
    "binary": TaskSpec("binary", ("glaucoma",), "normal"),
    "multilabel": TaskSpec("multilabel", ("normal", "diabetes", "cataract", "other"), "normal"),
    "multilabel without a healthy label": TaskSpec("multilabel", ("diabetes", "cataract", "other")),
    "multiclass": TaskSpec("multiclass", ("amd", "normal", "cataract"), "normal"),
    "ordinal": TaskSpec("ordinal", ("dr_0", "dr_1", "dr_2", "dr_3")),
}
PREVALENCES = (0.3, 0.06, 0.12)
SHARED = 0.7  # of the variance, between a patient's eyes, both of disease and of the network's errors
TEST_PATIENTS = 3000


def noise(rng, patients, columns):
    """Return standard normal values for both eyes of each patient."""
    common = rng.normal(size=(patients, columns)).repeat(2, axis=0)
    return np.sqrt(SHARED) * common + np.sqrt(1 - SHARED) * rng.normal(size=common.shape)


def cohort(rng, spec, patients, skill=1.5):
    """Return an uncalibrated network's predictions. `skill` is the gap that a disease makes, in standard deviations."""
    columns = len(spec.findings)
    diseases = len(spec.abnormal)
    y_true = np.zeros((2 * patients, columns), np.int8)
    if spec.kind == "ordinal":
        grades = np.digitize(noise(rng, patients, 1)[:, 0], [0.2, 0.7, 1.4])
        y_true = np.eye(columns, dtype=np.int8)[grades]
        severity = skill * grades[:, None] + noise(rng, patients, 1)
        logits = -((severity - skill * np.arange(columns)) ** 2) / 2
    else:
        liability = noise(rng, patients, diseases)
        present = liability < [np.quantile(liability[:, i], PREVALENCES[i]) for i in range(diseases)]
        if spec.exclusive:
            present &= present.cumsum(axis=1) == 1
        y_true[:, spec.abnormal] = present
        if spec.healthy is not None:
            y_true[:, spec.healthy] = ~present.any(axis=1)
        logits = skill * y_true + noise(rng, patients, columns)
    if spec.kind == "binary":
        logits = np.column_stack([np.zeros(len(logits)), logits])
    owners = np.arange(patients).repeat(2)
    images = pd.DataFrame({"patient": owners, "group": owners, "eye": ["left", "right"] * patients})
    return Predictions.from_logits(spec, uncalibrated(spec), images, y_true, logits)


def true_rates(spec, patients, trials, promises=None, skill=1.5):
    """Return, for each of many validation sets of so many patients, the rates that its thresholds give on others."""
    rng = np.random.default_rng(0)
    rates = []
    for _ in range(trials):
        calibration = fit_calibration(cohort(rng, spec, patients, skill), promises)
        test = cohort(rng, spec, TEST_PATIENTS, skill).with_calibration(calibration)
        rates.append(estimate(test, ["false_alarms", "missed", "review", "sensitivity"]))
    return pd.DataFrame(rates)


if __name__ == "__main__":
    for size in 100, 400, 2000:
        found = true_rates(SPECS["multilabel"], size, trials=300)
        for name in "false_alarms", "missed":
            rates = found[name]
            spread = f"mean {rates.mean():.1%}, 95th percentile {rates.quantile(0.95):.1%}"
            print(f"{size} patients, {name}: {spread}, kept in {(rates <= 0.1).mean():.0%}")
        reached = true_rates(SPECS["binary"], size, 300, Promises(sensitivity=0.9)).sensitivity
        print(f"{size} patients, sensitivity 0.9: mean {reached.mean():.1%}, kept in {(reached >= 0.9).mean():.0%}")

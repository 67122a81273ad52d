"""Whether new images differ from those that a model was trained on."""

from dataclasses import dataclass

import cv2
import numpy as np
import pandas as pd
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

ALPHA = 0.01  # for all signals together
MIN_PATIENTS = 20
BACKGROUND_LEVEL = 5  # pixels no brighter than this are outside the field of view


@dataclass(frozen=True)
class Sample:
    """What is known of some images. There is one per patient, so that the rows are independent."""

    statistics: pd.DataFrame
    embeddings: np.ndarray
    labels: pd.DataFrame  # 1, 0, or NaN where unknown


@dataclass(frozen=True)
class Signal:
    """One quantity among the old images and the new, and whether the difference is beyond chance."""

    signal: str
    before: float
    now: float
    p: float
    drifted: bool


def image_statistics(pixels: np.ndarray) -> dict[str, float]:
    """Return the brightness, contrast, colour balance and sharpness of an RGB image's field of view."""
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    mask = (grey > BACKGROUND_LEVEL).astype(np.uint8)
    mean, deviation = cv2.meanStdDev(grey, mask=mask)
    red, _, blue, _ = cv2.mean(pixels, mask)
    edges = np.abs(cv2.Laplacian(grey, cv2.CV_32F))
    return {
        "brightness": float(mean.item()),
        "contrast": float(deviation.item()),
        "red less blue": red - blue,
        "sharpness": cv2.mean(edges, mask)[0],
    }


def detect_drift(old: Sample, new: Sample) -> list[Signal]:
    """Return a signal for each image statistic, each label and the embeddings, with Bonferroni's correction."""
    tests = []
    for name in new.statistics:
        before = old.statistics[name]
        now = new.statistics[name]
        tests.append((f"median {name}", before.median(), now.median(), stats.ks_2samp(before, now).pvalue))
    for name in new.labels:
        before = old.labels[name]
        now = new.labels[name]
        p_value = stats.fisher_exact([_label_counts(before), _label_counts(now)]).pvalue
        tests.append((f"share with {name}", before.mean(), now.mean(), p_value))
    auc, p_value = _classifier_test(old.embeddings, new.embeddings)
    tests.append(("AUC of telling new from old by embedding", 0.5, auc, p_value))

    alpha = ALPHA / len(tests)
    return [
        Signal(name, round(before, 3), round(now, 3), float(f"{p_value:.2g}"), bool(p_value < alpha))
        for name, before, now, p_value in tests
    ]


def summarise(signals: list[Signal]) -> str:
    """Return a phrase that names each signal that has drifted, with its values."""
    changes = [f"{signal.signal}, from {signal.before:.3g} to {signal.now:.3g}" for signal in signals if signal.drifted]
    return f"drift in {'; '.join(changes)}" if changes else "no drift found"


def _label_counts(labels: pd.Series) -> list[int]:
    return [(labels == 1).sum(), (labels == 0).sum()]


def _classifier_test(old: np.ndarray, new: np.ndarray) -> tuple[float, float]:
    """Return the AUC and p-value of a classifier that tells new embeddings from old.

    It is fitted on one half and tested on the other, which keeps the rank test exact.
    """
    embeddings = np.vstack([old, new])
    is_new = np.repeat([False, True], [len(old), len(new)])
    classifier = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=500))
    classifier.fit(embeddings[::2], is_new[::2])
    scores = classifier.decision_function(embeddings[1::2])
    y_true = is_new[1::2]
    p_value = stats.mannwhitneyu(scores[y_true], scores[~y_true], alternative="greater").pvalue
    return roc_auc_score(y_true, scores), p_value

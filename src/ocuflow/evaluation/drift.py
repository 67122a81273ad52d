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


@dataclass(frozen=True)
class Sample:
    """One image per patient, so that the rows are independent."""

    statistics: pd.DataFrame
    embeddings: np.ndarray
    labels: pd.DataFrame  # 1, 0, or NaN where unknown


def image_statistics(pixels: np.ndarray) -> dict[str, float]:
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    lit = (grey > 5).astype(np.uint8)
    mean, spread = (float(value.item()) for value in cv2.meanStdDev(grey, mask=lit))
    red, _, blue, _ = cv2.mean(pixels, lit)
    sharpness = cv2.mean(np.abs(cv2.Laplacian(grey, cv2.CV_32F)), lit)[0]
    return {"brightness": mean, "contrast": spread, "red less blue": red - blue, "sharpness": sharpness}


def drift(old: Sample, new: Sample) -> list[dict[str, object]]:
    """A row per signal: its value before and now, and whether the difference is beyond chance."""
    rows = [
        (
            f"median {name}",
            old.statistics[name].median(),
            now.median(),
            stats.ks_2samp(old.statistics[name], now).pvalue,
        )
        for name, now in new.statistics.items()
    ]
    for name in new.labels:
        counts = [[(sample.labels[name] == value).sum() for value in (1, 0)] for sample in (old, new)]
        rows.append(
            (f"share with {name}", old.labels[name].mean(), new.labels[name].mean(), stats.fisher_exact(counts).pvalue)
        )
    rows.append(("AUC of telling new from old by embedding", 0.5, *_separability(old.embeddings, new.embeddings)))
    return [
        {
            "signal": name,
            "before": round(before, 3),
            "now": round(now, 3),
            "p": float(f"{p:.2g}"),
            "drifted": bool(p < ALPHA / len(rows)),
        }
        for name, before, now, p in rows
    ]


def _separability(old: np.ndarray, new: np.ndarray) -> tuple[float, float]:
    """Fitted on one half and tested on the other, which keeps the rank test exact."""
    embeddings, is_new = np.vstack([old, new]), np.repeat([False, True], [len(old), len(new)])
    classifier = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=500))
    scores, truth = classifier.fit(embeddings[::2], is_new[::2]).decision_function(embeddings[1::2]), is_new[1::2]
    return roc_auc_score(truth, scores), stats.mannwhitneyu(scores[truth], scores[~truth], alternative="greater").pvalue

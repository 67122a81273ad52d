"""Figures of a model's test results. None shows a patient."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.metrics import precision_recall_curve, roc_auc_score, roc_curve

from ocuflow.core.task_spec import UNKNOWN
from ocuflow.evaluation.metrics import class_confusion
from ocuflow.evaluation.predictions import Predictions
from ocuflow.evaluation.rates import confusion

STYLE = {"font.size": 9, "axes.spines.top": False, "axes.spines.right": False, "text.parse_math": False}
CURVES = {"train_loss": "training loss", "val_loss": "validation loss", "val_score": "validation score"}
MIN_BIN = 10  # images; the share among fewer is noise
UNIT = {"xlim": (-0.02, 1.02), "ylim": (-0.02, 1.02)}


def write_figures(predictions: Predictions, history: pd.DataFrame, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with panels(folder / "roc.png") as [axes]:
        axes.plot([0, 1], [0, 1], ":", color="grey")
        for finding, truth, probabilities in _diseases(predictions):
            label = f"{finding} {roc_auc_score(truth, probabilities):.3f}"
            axes.plot(*roc_curve(truth, probabilities)[:2], label=label)
        axes.set(title="ROC, against all other test images", xlabel="1 - specificity", ylabel="Sensitivity", **UNIT)
    with panels(folder / "precision_recall.png") as [axes]:
        for finding, truth, probabilities in _diseases(predictions):
            precision, recall, _ = precision_recall_curve(truth, probabilities)
            axes.step(recall, precision, where="post", label=finding)
        axes.set(title="Precision and recall", xlabel="Sensitivity", ylabel="Precision", **UNIT)
    with panels(folder / "calibration.png") as [axes]:
        axes.plot([0, 1], [0, 1], ":", color="grey")
        for finding, truth, probabilities in _diseases(predictions):
            bins = pd.DataFrame({"p": probabilities, "truth": truth}).groupby(
                (probabilities * 5).astype(int).clip(max=4)
            )
            means = bins.mean()[bins.size() >= MIN_BIN]
            axes.plot(means.p, means.truth, marker=".", label=finding)
        axes.set(title="Calibration", xlabel="Predicted probability", ylabel="Share with the finding", **UNIT)
    if len(history):
        with panels(folder / "training.png") as [axes]:
            for column, label in CURVES.items():
                axes.plot(history.epoch, history[column], marker=".", label=label)
            axes.set(title="Training", xlabel="Epoch", ylim=(0, None))
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    matrices = _confusions(predictions)
    with panels(folder / "confusion.png", len(matrices)) as grid:
        for axes, (title, names, counts) in zip(grid, matrices, strict=True):
            _draw_confusion(axes, title, names, counts)


def roc_points(predictions: Predictions) -> pd.DataFrame:
    """The mean ROC curve over diseases, for `dvc plots`."""
    grid = np.linspace(0, 1, 101)
    curves = [
        np.interp(grid, *roc_curve(truth, probabilities)[:2]) for _, truth, probabilities in _diseases(predictions)
    ]
    return pd.DataFrame({"false_positive_rate": grid, "sensitivity": np.mean(curves, axis=0)}).round(4)


def _diseases(predictions: Predictions) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    for column in predictions.spec.diseases:
        known = predictions.y_true[:, column] != UNKNOWN
        if len(set(truth := predictions.y_true[known, column])) == 2:
            yield predictions.spec.findings[column], truth, predictions.y_score[known, column]


def _confusions(predictions: Predictions) -> list[tuple[str, tuple[str, ...], np.ndarray]]:
    findings = predictions.spec.findings
    if predictions.spec.exclusive:
        counts = class_confusion(predictions, np.ones((1, len(predictions))))
        return [("Confusion matrix", findings, counts[0])]
    return [
        (finding, ("no", "yes"), confusion(y_true == 1, y_pred, answered, 2, (y_true != UNKNOWN)[None])[0])
        for finding, y_true, y_pred, answered in zip(
            findings, predictions.y_true.T, predictions.y_pred.T, predictions.answered.T, strict=True
        )
    ]


def _draw_confusion(axes: Axes, title: str, names: tuple[str, ...], counts: np.ndarray) -> None:
    predicted = (*names, "no answer") if counts[:, -1].any() else names
    counts = counts[:, : len(predicted)]
    shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts):
        axes.text(
            column, row, f"{count:.0f}", ha="center", va="center", color="w" if shares[row, column] > 0.6 else "k"
        )
    axes.set_xticks(range(len(predicted)), predicted, rotation=30 * (len(predicted) > 2))
    axes.set_yticks(range(len(names)), names)
    axes.set(title=title, xlabel="Called", ylabel="Truth")


@contextmanager
def panels(path: Path, count: int = 1, columns: int | None = None) -> Iterator[list[Axes]]:
    """A figure that is saved when the block ends."""
    columns = columns or math.ceil(math.sqrt(count))
    rows, side = math.ceil(count / columns), 4 if count == 1 else 1.8 * columns
    with mpl.rc_context(STYLE):  # type: ignore[arg-type]
        figure = Figure((side, side * rows / columns), dpi=130, layout="constrained")
        yield [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
        if figure.axes[0].get_legend_handles_labels()[0]:
            figure.axes[0].legend(fontsize=8, framealpha=0.7)
        figure.savefig(path)

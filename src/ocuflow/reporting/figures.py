"""Figures of a model's test results. None shows a patient."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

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
UNIT_SQUARE = {"xlim": (-0.02, 1.02), "ylim": (-0.02, 1.02)}
CALIBRATION_BINS = 5
MIN_BIN = 10  # images; the share among fewer is noise


def write_figures(predictions: Predictions, history: pd.DataFrame, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with panels(folder / "roc.png") as [axes]:
        _draw_roc(axes, predictions)
    with panels(folder / "precision_recall.png") as [axes]:
        _draw_precision_recall(axes, predictions)
    with panels(folder / "calibration.png") as [axes]:
        _draw_calibration(axes, predictions)
    if len(history):
        with panels(folder / "training.png") as [axes]:
            _draw_training(axes, history)
    matrices = _confusion_matrices(predictions)
    classes = predictions.spec.findings if predictions.spec.exclusive else ("no", "yes")
    with panels(folder / "confusion.png", len(matrices)) as grid:
        for axes, (title, counts) in zip(grid, matrices.items(), strict=True):
            _draw_confusion(axes, title, classes, counts)


def roc_points(predictions: Predictions) -> pd.DataFrame:
    """Return the mean ROC curve over diseases, for `dvc plots`."""
    grid = np.linspace(0, 1, 101)
    curves = []
    for _, y_true, y_score in _diseases(predictions):
        false_positive_rate, sensitivity, _ = roc_curve(y_true, y_score)
        curves.append(np.interp(grid, false_positive_rate, sensitivity))
    return pd.DataFrame({"false_positive_rate": grid, "sensitivity": np.mean(curves, axis=0)}).round(4)


@contextmanager
def panels(path: Path | IO[bytes], count: int = 1, columns: int | None = None) -> Iterator[list[Axes]]:
    """Yield the axes of a figure, which is saved to `path` as a PNG when the block ends."""
    columns = columns or math.ceil(math.sqrt(count))
    rows = math.ceil(count / columns)
    width = 4 if count == 1 else 1.8 * columns
    with mpl.rc_context(STYLE):  # type: ignore[arg-type]
        figure = Figure((width, width * rows / columns), dpi=130, layout="constrained")
        yield [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
        labelled, _ = figure.axes[0].get_legend_handles_labels()
        if labelled:
            figure.axes[0].legend(fontsize=8, framealpha=0.7)
        figure.savefig(path, format="png")


def _diseases(predictions: Predictions) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yield the name, truth and scores of each disease that has both positives and negatives."""
    for column in predictions.spec.diseases:
        known = predictions.y_true[:, column] != UNKNOWN
        y_true = predictions.y_true[known, column]
        if len(set(y_true)) == 2:
            yield predictions.spec.findings[column], y_true, predictions.y_score[known, column]


def _draw_roc(axes: Axes, predictions: Predictions) -> None:
    axes.plot([0, 1], [0, 1], ":", color="grey")
    for finding, y_true, y_score in _diseases(predictions):
        false_positive_rate, sensitivity, _ = roc_curve(y_true, y_score)
        axes.plot(false_positive_rate, sensitivity, label=f"{finding} {roc_auc_score(y_true, y_score):.3f}")
    axes.set(title="ROC, against all other test images", xlabel="1 - specificity", ylabel="Sensitivity", **UNIT_SQUARE)


def _draw_precision_recall(axes: Axes, predictions: Predictions) -> None:
    for finding, y_true, y_score in _diseases(predictions):
        precision, recall, _ = precision_recall_curve(y_true, y_score)
        axes.step(recall, precision, where="post", label=finding)
    axes.set(title="Precision and recall", xlabel="Sensitivity", ylabel="Precision", **UNIT_SQUARE)


def _draw_calibration(axes: Axes, predictions: Predictions) -> None:
    axes.plot([0, 1], [0, 1], ":", color="grey")
    for finding, y_true, y_score in _diseases(predictions):
        bin_numbers = (y_score * CALIBRATION_BINS).astype(int).clip(max=CALIBRATION_BINS - 1)
        bins = pd.DataFrame({"y_score": y_score, "y_true": y_true}).groupby(bin_numbers)
        means = bins.mean()[bins.size() >= MIN_BIN]
        axes.plot(means.y_score, means.y_true, marker=".", label=finding)
    axes.set(title="Calibration", xlabel="Predicted probability", ylabel="Share with the finding", **UNIT_SQUARE)


def _draw_training(axes: Axes, history: pd.DataFrame) -> None:
    for column, label in CURVES.items():
        axes.plot(history.epoch, history[column], marker=".", label=label)
    axes.set(title="Training", xlabel="Epoch", ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def _confusion_matrices(predictions: Predictions) -> dict[str, np.ndarray]:
    """Return the matrices by title: one for exclusive classes, and otherwise one for each finding."""
    if predictions.spec.exclusive:
        return {"Confusion matrix": class_confusion(predictions, np.ones((1, len(predictions))))[0]}
    matrices = {}
    for column, finding in enumerate(predictions.spec.findings):
        y_true = predictions.y_true[:, column]
        weights = (y_true != UNKNOWN)[None]
        counts = confusion(y_true == 1, predictions.y_pred[:, column], predictions.answered[:, column], 2, weights)
        matrices[finding] = counts[0]
    return matrices


def _draw_confusion(axes: Axes, title: str, classes: tuple[str, ...], counts: np.ndarray) -> None:
    predicted = (*classes, "no answer") if counts[:, -1].any() else classes
    counts = counts[:, : len(predicted)]
    shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if shares[row, column] > 0.6 else "black"
        axes.text(column, row, f"{count:.0f}", ha="center", va="center", color=colour)
    axes.set_xticks(range(len(predicted)), predicted, rotation=30 if len(predicted) > 2 else 0)
    axes.set_yticks(range(len(classes)), classes)
    axes.set(title=title, xlabel="Predicted", ylabel="Truth")

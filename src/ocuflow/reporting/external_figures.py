"""The curves of a yes-or-no condition: ROC, calibration and net benefit. None shows a patient."""

import io
from collections.abc import Callable, Mapping

import numpy as np
from matplotlib.axes import Axes

from ocuflow.core.task_spec import UNKNOWN
from ocuflow.evaluation.accuracy import Accuracy, net_benefit, rates_at, share
from ocuflow.evaluation.predictions import Predictions
from ocuflow.reporting.figures import UNIT_SQUARE, panels

MIN_BIN = 20  # images
MAX_BINS = 10
THRESHOLDS = np.linspace(0.01, 0.8, 80)  # of the decision curve
CURVE = "#1552a5"
# A test's colour and marker, in the order given. They differ in shape for a printer without colour.
MARKS = (("#b3261e", "o"), ("#1b6f3f", "s"))


def condition_figures(
    condition: Predictions, tests: Mapping[str, Accuracy], thresholds: Mapping[str, float], prevalence: float | None
) -> dict[str, bytes]:
    """Return each PNG by its title, or none unless both classes are there.

    `tests` are the calls that `predict` makes, by name. `thresholds` has those that rest on one probability.
    """
    if not {0, 1} <= set(condition.y_true[:, 0].tolist()):
        return {}
    return {
        "ROC curve": _png(lambda axes: _draw_roc(axes, condition, tests, thresholds)),
        "Calibration": _png(lambda axes: _draw_calibration(axes, condition)),
        "Decision curve": _png(lambda axes: _draw_decision_curve(axes, condition, tests, prevalence)),
    }


def _png(draw: Callable[[Axes], None]) -> bytes:
    file = io.BytesIO()
    with panels(file) as [axes]:
        draw(axes)
    return file.getvalue()


def _draw_roc(
    axes: Axes, condition: Predictions, tests: Mapping[str, Accuracy], thresholds: Mapping[str, float]
) -> None:
    sensitivity, specificity = rates_at(condition, np.append(np.unique(condition.y_score), np.inf))
    auc = next(iter(tests.values())).auc
    axes.plot([0, 1], [0, 1], ":", color="grey")
    axes.plot(1 - specificity, sensitivity, color=CURVE, label=f"AUC {auc}")
    for (name, test), (colour, marker) in zip(tests.items(), MARKS, strict=False):
        if name in thresholds:
            sensitivity, specificity = rates_at(condition, np.array([thresholds[name]]))
            label = f"{name} from {thresholds[name]:.3g}"
            axes.plot(1 - specificity, sensitivity, marker, color=colour, mfc="none", markersize=10, label=label)
        axes.plot(1 - test.specificity.value, test.sensitivity.value, marker, color=colour, label=f"{name}, as decided")
    axes.set(title="ROC curve", xlabel="1 - specificity", ylabel="Sensitivity", **UNIT_SQUARE)


def _draw_calibration(axes: Axes, condition: Predictions) -> None:
    answered = condition[condition.answered[:, 0] & (condition.y_true[:, 0] != UNKNOWN)]
    axes.plot([0, 1], [0, 1], ":", color="grey")
    axes.set(title="Calibration", xlabel="Predicted probability", ylabel="Observed share", **UNIT_SQUARE)
    if not len(answered):
        return
    probabilities = answered.probabilities[:, 0]
    present = answered.y_true[:, 0] == 1
    edges = np.quantile(probabilities, np.linspace(0, 1, np.clip(len(answered) // MIN_BIN, 1, MAX_BINS) + 1))
    bins = np.searchsorted(edges[1:-1], probabilities)
    points = []
    for number in np.unique(bins):
        observed = share(present, bins == number, answered.patients)
        points.append((probabilities[bins == number].mean(), observed.value, observed.low, observed.high))
    predicted, shares, lows, highs = np.array(points).T
    axes.vlines(predicted, lows, highs, color=CURVE, alpha=0.4)
    label = f"Mean {probabilities.mean():.2f}, observed {present.mean():.2f}"
    axes.plot(predicted, shares, marker=".", color=CURVE, label=label)


def _draw_decision_curve(
    axes: Axes, condition: Predictions, tests: Mapping[str, Accuracy], prevalence: float | None
) -> None:
    counts = next(iter(tests.values()))
    prevalence = prevalence or counts.positives / (counts.positives + counts.negatives)

    def curve(sensitivity: np.ndarray | float, specificity: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        return THRESHOLDS, net_benefit(np.asarray(sensitivity), np.asarray(specificity), prevalence, THRESHOLDS)

    axes.plot(*curve(*rates_at(condition, THRESHOLDS)), color=CURVE, label="Probability over the threshold")
    for (name, test), (colour, marker) in zip(tests.items(), MARKS, strict=False):
        benefit = curve(test.sensitivity.value, test.specificity.value)
        axes.plot(*benefit, color=colour, marker=marker, markevery=13, markersize=4, linewidth=1, label=name)
    axes.plot(*curve(1, 0), "--", color="grey", label="Refer all")
    axes.plot(*curve(0, 1), ":", color="black", label="Refer none")
    axes.set(
        title=f"Decision curve, at a prevalence of {100 * prevalence:.3g}%",
        xlabel="Risk at which a referral is worthwhile",
        ylabel="Net benefit",
        ylim=(-0.15 * prevalence, 1.05 * prevalence),
    )

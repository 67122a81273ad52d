"""A run's metrics and curves, which DVC shows and git keeps. They name no patient and no image."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from ocuflow.core.frames import write_csv
from ocuflow.core.storage import write_json
from ocuflow.evaluation.names import DECISION_RATES
from ocuflow.evaluation.predictions import Predictions
from ocuflow.evaluation.summary import Evaluation
from ocuflow.reporting.figures import roc_points


def write_run_results(evaluation: Evaluation, test: Predictions, caveats: Sequence[str], folder: Path) -> None:
    if evaluation.history:
        write_csv(pd.DataFrame(evaluation.history), folder / "curves.csv")
    # A confounded split may have nothing to draw.
    roc = roc_points(test) if (test.y_true == 0).any() else pd.DataFrame(columns=["false_positive_rate", "sensitivity"])
    write_csv(roc, folder / "roc.csv")

    rates = [name for name in DECISION_RATES if name in evaluation.test]
    metrics: dict[str, object] = {
        "val": _whole_task(evaluation.validation),
        "test": _whole_task({name: interval.value for name, interval in evaluation.test.items()}),
        "test_low": _whole_task({name: evaluation.test[name].low for name in rates}),
        "test_high": _whole_task({name: evaluation.test[name].high for name in rates}),
        "heatmaps": _whole_task(evaluation.heatmaps.metrics),
    }
    if evaluation.within_sources:
        metrics["within_sources"] = evaluation.within_sources
    if caveats:
        metrics["caveat"] = " ".join(caveats)
    write_json(folder / "metrics.json", metrics)


def _whole_task(metrics: Mapping[str, float]) -> dict[str, float]:
    """Return the metrics that are not of one finding, rounded."""
    return {name: round(value, 4) for name, value in metrics.items() if "/" not in name}

"""From a model's validation and test predictions to the summary that its package carries."""

import pandas as pd

from ocuflow.data.manifest import SPLITS
from ocuflow.evaluation.intervals import intervals
from ocuflow.evaluation.metrics import estimate, selection_score
from ocuflow.evaluation.predictions import Predictions
from ocuflow.evaluation.summary import Evaluation, HeatmapScores, case_counts, slice_results


def summarise_run(
    val: Predictions,
    test: Predictions,
    metric: str,
    images: pd.DataFrame,
    history: list[dict[str, float]],
    heatmaps: HeatmapScores,
) -> Evaluation:
    """Return the metrics of both splits, with intervals and slices for the test split. `images` has all splits."""
    splits = {split: images[images.split == split] for split in SPLITS}
    return Evaluation(
        metric=metric,
        selection=selection_score(val, metric),
        validation=estimate(val),
        test=intervals(test),
        images={split: len(rows) for split, rows in splits.items()},
        patients={split: rows.patient.nunique() for split, rows in splits.items()},
        cases=case_counts(test),
        slices=slice_results(test, metric),
        history=history,
        heatmaps=heatmaps,
    )

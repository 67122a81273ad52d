"""From a model's validation and test predictions to the summary that its package carries."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ocuflow.data.confounds import Confound
from ocuflow.data.manifest import SPLITS
from ocuflow.evaluation.intervals import NOT_COMPUTABLE, intervals
from ocuflow.evaluation.metrics import estimate, selection_score
from ocuflow.evaluation.predictions import Predictions
from ocuflow.evaluation.slices import SOURCE, source_slices
from ocuflow.evaluation.summary import Evaluation, HeatmapScores, SliceResult, WithinSources, case_counts, slice_results
from ocuflow.evaluation.within_sources import within_sources


def summarise_run(
    val: Predictions,
    test: Predictions,
    metric: str,
    images: pd.DataFrame,
    history: list[dict[str, float]],
    heatmaps: HeatmapScores,
    confounds: Sequence[Confound] = (),
) -> Evaluation:
    """Return the metrics of both splits, with intervals and slices for the test split. `images` has all splits.

    With `confounds` they are those within sources, and not computable if no source has both classes.
    """
    splits = {split: images[images.split == split] for split in SPLITS}
    val_within = within_sources(val, confounds)
    test_within = within_sources(test, confounds)
    return Evaluation(
        metric=metric,
        selection=selection_score(val_within, metric) if len(val_within) else np.nan,
        validation=estimate(val_within) if len(val_within) else dict.fromkeys(estimate(val), np.nan),
        test=intervals(test_within) or dict.fromkeys(estimate(test), NOT_COMPUTABLE),
        images={split: len(rows) for split, rows in splits.items()},
        patients={split: rows.patient.nunique() for split, rows in splits.items()},
        cases=case_counts(test_within),
        slices=_slices(test, test_within, metric) if confounds else slice_results(test, metric),
        history=history,
        heatmaps=heatmaps,
        within_sources=WithinSources(len(test_within), test_within.images.patient.nunique()) if confounds else None,
    )


def _slices(test: Predictions, within: Predictions, metric: str) -> list[SliceResult]:
    """Return the slices of a confounded split. One source pools no others, so it is shown whole."""
    others = [part for part in slice_results(within, metric) if not part.name.startswith(SOURCE)]
    return others + slice_results(test, metric, source_slices(test.images))

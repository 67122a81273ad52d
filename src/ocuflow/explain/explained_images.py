"""A model's predictions for some images, with their heatmaps computed when first asked for."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from ocuflow.core.parallel import parallel_map
from ocuflow.evaluation.predictions import Predictions
from ocuflow.explain.explainer import Explainer
from ocuflow.inference.preprocessing import resize

if TYPE_CHECKING:
    from ocuflow.training.batches import Images


@dataclass(frozen=True)
class ExplainedImages:
    explainer: Explainer
    images: "Images"  # preprocessed, one for each row of `predictions`
    predictions: Predictions
    _cache: dict[int, np.ndarray] = field(default_factory=dict)  # every finding's heatmap, by row

    def pixels(self, row: int) -> np.ndarray:
        """Return an image at the network's size."""
        return resize(self.images[row], self.explainer.card.image_size)

    def heatmaps(self, rows: Collection[int], column: int) -> list[np.ndarray]:
        """Return each row's heatmap for the finding in `column`."""
        missing = [row for row in dict.fromkeys(rows) if row not in self._cache]
        computed = parallel_map(lambda row: self.explainer(self.pixels(row)), missing)
        self._cache.update(zip(missing, computed, strict=True))
        return [self._cache[row][column] for row in rows]

    def sample_positives(self, column: int, count: int) -> list[int]:
        """Return up to `count` rows that have a finding, true positives first and otherwise in a seeded shuffle."""
        positives = np.flatnonzero(self.predictions.y_true[:, column] == 1)
        rows = np.random.default_rng(0).permutation(positives)
        is_missed = ~self.predictions.y_pred[rows, column]
        return rows[np.argsort(is_missed, kind="stable")[:count]].tolist()

"""A model's answers for some images, with their heatmaps drawn when first asked for."""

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
    images: "Images"  # preprocessed
    predictions: Predictions
    _maps: dict[int, np.ndarray] = field(default_factory=dict)

    def pixels(self, row: int) -> np.ndarray:
        return resize(self.images[row], self.explainer.card.image_size)

    def maps(self, rows: Collection[int], column: int) -> list[np.ndarray]:
        new = [row for row in dict.fromkeys(rows) if row not in self._maps]
        self._maps.update(zip(new, parallel_map(lambda row: self.explainer(self.pixels(row)), new), strict=True))
        return [self._maps[row][column] for row in rows]

    def diseased(self, column: int, count: int) -> list[int]:
        """Images with a finding, those that the model called first, and otherwise in an order fixed by chance."""
        rows = np.random.default_rng(0).permutation(np.flatnonzero(self.predictions.y_true[:, column] == 1))
        return rows[np.argsort(~self.predictions.y_pred[rows, column], kind="stable")[:count]].tolist()

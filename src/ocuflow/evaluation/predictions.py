"""The table of predictions: what `predict` answers for some labelled images, beside the truth.

Every metric, calibration, gate, comparison and study is computed from it.

`predict` gives no answer for an image that it refuses or cannot read, nor for a finding that the model cannot judge.
Such a cell stays in the table, with NaN as its probability and False as its prediction, and metrics count it as the
worst answer that could have been given. So no metric can be raised by refusing hard images.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from ocuflow.core.task_spec import UNKNOWN, TaskSpec
from ocuflow.data.manifest import OK
from ocuflow.inference.calibration import Calibration


@dataclass(frozen=True, eq=False)
class Predictions:
    """Every field but `spec` has a row per image. The last three have a column per finding."""

    spec: TaskSpec
    images: pd.DataFrame  # rows of a manifest: image, digest, patient, group, split, site, eye, age, sex and so on
    status: np.ndarray  # as `predict` gives it: ok, ungradable or unreadable
    logits: np.ndarray  # a column per output of the network; NaN if the image was refused
    y_true: np.ndarray  # 1, 0 or UNKNOWN
    probabilities: np.ndarray  # calibrated; NaN if there is no answer
    y_pred: np.ndarray  # true only where `predict` says positive

    @classmethod
    def from_logits(
        cls,
        spec: TaskSpec,
        calibration: Calibration,
        images: pd.DataFrame,
        y_true: np.ndarray,
        logits: np.ndarray,
        status: np.ndarray | None = None,
    ) -> Self:
        """Return the answers that `predict` makes of these logits. Without `status`, every image was graded."""
        if status is None:
            status = np.full(len(images), OK)
        graded = status == OK

        probabilities = np.full(y_true.shape, np.nan)
        probabilities[graded] = calibration.probabilities(spec, logits[graded])
        y_pred = np.zeros(y_true.shape, bool)
        y_pred[graded] = calibration.predicted_labels(spec, probabilities[graded])
        probabilities[:, np.isin(spec.findings, calibration.unjudged)] = np.nan

        logits = np.where(graded[:, None], logits, np.nan)
        return cls(spec, images.reset_index(drop=True), status, logits, y_true, probabilities, y_pred)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Return one table with the rows of all the parts, in order."""
        return cls(
            spec=parts[0].spec,
            images=pd.concat([part.images for part in parts], ignore_index=True),
            status=np.concatenate([part.status for part in parts]),
            logits=np.concatenate([part.logits for part in parts]),
            y_true=np.concatenate([part.y_true for part in parts]),
            probabilities=np.concatenate([part.probabilities for part in parts]),
            y_pred=np.concatenate([part.y_pred for part in parts]),
        )

    def with_calibration(self, calibration: Calibration) -> Self:
        """Return the answers that the same logits give under another calibration."""
        return self.from_logits(self.spec, calibration, self.images, self.y_true, self.logits, self.status)

    def __len__(self) -> int:
        return len(self.y_true)

    def __getitem__(self, rows: np.ndarray) -> "Predictions":
        """Return the rows that a boolean mask or an array of positions selects."""
        return Predictions(
            spec=self.spec,
            images=self.images.iloc[rows].reset_index(drop=True),
            status=self.status[rows],
            logits=self.logits[rows],
            y_true=self.y_true[rows],
            probabilities=self.probabilities[rows],
            y_pred=self.y_pred[rows],
        )

    @cached_property
    def patients(self) -> np.ndarray:
        """Return each image's patient for counting and resampling. Patients who share a picture are one."""
        return self.images["group"].to_numpy()

    def patients_with(self, column: int, target: int = 1) -> int:
        """Return how many patients have an image whose truth for a finding is `target`."""
        return len(set(self.patients[self.y_true[:, column] == target]))

    @cached_property
    def refused(self) -> np.ndarray:
        """Return which images `predict` does not grade, because they are ungradable or unreadable."""
        return self.status != OK

    @cached_property
    def answered(self) -> np.ndarray:
        """Return, for each image and finding, whether `predict` gives an answer."""
        return ~np.isnan(self.probabilities)

    @cached_property
    def correct(self) -> np.ndarray:
        """Return, for each image and finding, whether the truth is known and `predict` gives it as its answer."""
        return self.answered & (self.y_true != UNKNOWN) & (self.y_pred == (self.y_true == 1))

    @cached_property
    def y_score(self) -> np.ndarray:
        """Return the probabilities that metrics and curves use.

        A missing answer is 0 if the image has the finding, and 1 if it has not.
        """
        return np.where(self.answered, self.probabilities, self.y_true != 1)

"""The table of predictions: what `predict` answers for some labelled images, beside the truth.

Every metric, calibration, gate, comparison and study is computed from it.

`predict` gives no answer for an image that it refuses or cannot read, nor for a finding that the model cannot judge.
Such a cell stays in the table, with NaN as its probability and False as its prediction, and metrics count it as the
worst answer that could have been given. So no metric can be raised by refusing hard images.

A poor photograph keeps its probabilities. A prediction that is withheld because of it counts as wrong, whether or not
it would have been, so no metric can be raised by asking for retakes either.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from ocuflow.core.task_spec import UNKNOWN, TaskSpec
from ocuflow.data.manifest import OK
from ocuflow.inference.both_eyes import combine_eyes
from ocuflow.inference.calibration import Calibration
from ocuflow.inference.cameras import SIGNATURE_LENGTH
from ocuflow.inference.decisions import GOOD, RETAKE, decide, image_probabilities
from ocuflow.inference.familiarity import is_familiar


@dataclass(frozen=True, eq=False)
class Predictions:
    """Every field but `spec` has a row per image. Those from `y_true` on have a column per finding."""

    spec: TaskSpec
    images: pd.DataFrame  # rows of a manifest: image, digest, patient, group, split, site, eye, age, sex and so on
    status: np.ndarray  # as `predict` gives it: ok, ungradable or unreadable
    logits: np.ndarray  # a column per output of the network; NaN if the image was refused
    quality: np.ndarray  # the photograph's, from 0 to 1; NaN if it is not known
    photos: np.ndarray  # what the photograph is good for, as `decide` takes it
    signatures: np.ndarray  # of the camera; NaN if it is not known
    familiar: np.ndarray  # whether the model is calibrated for that camera
    decision: np.ndarray
    decision_if_good: np.ndarray  # had the photograph been good; a refused image is a retake all the same
    y_true: np.ndarray  # 1, 0 or UNKNOWN
    probabilities: np.ndarray  # calibrated; NaN if there is no answer
    patient_probabilities: np.ndarray  # the same, but from both eyes where both were graded
    positive: np.ndarray  # true only where `predict` says positive
    y_pred: np.ndarray  # true only where `predict` says predicted
    withheld: np.ndarray  # true where it would have, had the photograph been good

    @classmethod
    def from_logits(
        cls,
        spec: TaskSpec,
        calibration: Calibration,
        images: pd.DataFrame,
        y_true: np.ndarray,
        logits: np.ndarray,
        status: np.ndarray | None = None,
        quality: np.ndarray | None = None,
        photos: np.ndarray | None = None,
        signatures: np.ndarray | None = None,
    ) -> Self:
        """Return the answers that `predict` makes of these logits. By default, images are graded, good and familiar."""
        if status is None:
            status = np.full(len(images), OK)
        if quality is None:
            quality = np.full(len(images), np.nan)
        if photos is None:
            photos = np.full(len(images), GOOD)
        if signatures is None:
            signatures = np.full((len(images), SIGNATURE_LENGTH), np.nan)
        graded = status == OK
        familiar = is_familiar(calibration, signatures) | ~graded
        has_row = graded[:, None]

        probabilities = image_probabilities(spec, calibration, np.where(has_row, logits, 0), photos)
        decisions = decide(spec, calibration, probabilities, photos, familiar)
        if_good = decide(spec, calibration, probabilities, familiar=familiar)
        probabilities = np.where(has_row & calibration.judged(spec), probabilities, np.nan)
        patient_probabilities = probabilities
        if calibration.both_eyes:
            owners = images.patient.to_numpy()
            eyes = images.eye.to_numpy()
            patient_probabilities = combine_eyes(spec, calibration.both_eyes, probabilities, owners, eyes)

        return cls(
            spec=spec,
            images=images.reset_index(drop=True),
            status=status,
            logits=np.where(has_row, logits, np.nan),
            quality=quality,
            photos=photos,
            signatures=signatures,
            familiar=familiar,
            decision=np.where(graded, decisions.decision, RETAKE),
            decision_if_good=np.where(graded, if_good.decision, RETAKE),
            y_true=y_true,
            probabilities=probabilities,
            patient_probabilities=patient_probabilities,
            positive=decisions.positive & has_row,
            y_pred=decisions.predicted & has_row,
            withheld=if_good.predicted & ~decisions.predicted & has_row,
        )

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Return one table with the rows of all the parts, in order."""
        arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in cls._array_names()}
        return cls(parts[0].spec, pd.concat([part.images for part in parts], ignore_index=True), **arrays)

    @classmethod
    def _array_names(cls) -> list[str]:
        return [field.name for field in fields(cls) if field.name not in ("spec", "images")]

    def with_calibration(self, calibration: Calibration) -> Self:
        """Return the answers that the same logits give under another calibration."""
        readings = self.logits, self.status, self.quality, self.photos, self.signatures
        return self.from_logits(self.spec, calibration, self.images, self.y_true, *readings)

    def __len__(self) -> int:
        return len(self.y_true)

    def __getitem__(self, rows: np.ndarray) -> "Predictions":
        """Return the rows that a boolean mask or an array of positions selects."""
        arrays = {name: getattr(self, name)[rows] for name in self._array_names()}
        return Predictions(self.spec, self.images.iloc[rows].reset_index(drop=True), **arrays)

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
    def decided(self) -> np.ndarray:
        """Return, for each image and finding, whether there is an answer and its prediction is not withheld."""
        return self.answered & ~self.withheld

    @cached_property
    def correct(self) -> np.ndarray:
        """Return, for each image and finding, whether the truth is known and `predict` gives it as its answer."""
        return self.decided & (self.y_true != UNKNOWN) & (self.y_pred == (self.y_true == 1))

    @cached_property
    def y_score(self) -> np.ndarray:
        """Return the probabilities that metrics and curves use.

        A missing answer is 0 if the image has the finding, and 1 if it has not.
        """
        return np.where(self.answered, self.probabilities, self.y_true != 1)

"""How a model's logits become probabilities and predicted labels."""

from dataclasses import dataclass

import numpy as np

from ocuflow.core.task_spec import TaskSpec


@dataclass(frozen=True)
class Calibration:
    """A slope, an offset and a threshold per finding, all fitted on validation data."""

    slopes: tuple[float, ...]
    offsets: tuple[float, ...]
    thresholds: tuple[float, ...]
    readout: tuple[list[float], ...] | None = None  # a matrix from another task's logits to this one's
    unjudged: tuple[str, ...] = ()  # findings without validation positives or negatives; none is ever positive

    @property
    def caveats(self) -> tuple[str, ...]:
        if not self.unjudged:
            return ()
        names = ", ".join(self.unjudged)
        return (
            f"This model cannot judge {names}: its validation data had no positives, or no negatives. "
            f"No answer, not even a healthy one, says anything about {names}.",
        )

    def probabilities(self, spec: TaskSpec, logits: np.ndarray) -> np.ndarray:
        """Return the calibrated probability of each finding, with a row for each row of `logits`."""
        if self.readout:
            logits = logits @ np.array(self.readout)
        return spec.probabilities(spec.scores(logits) * self.slopes + self.offsets)

    def predicted_labels(self, spec: TaskSpec, probabilities: np.ndarray) -> np.ndarray:
        """Return which findings are positive. Of exclusive classes, that is the one furthest above its threshold."""
        judged = np.array([finding not in self.unjudged for finding in spec.findings])
        if spec.exclusive:
            margins = np.where(judged, probabilities / self.thresholds, -np.inf)
            return np.eye(len(judged), dtype=bool)[margins.argmax(axis=1)] & judged
        y_pred = (probabilities >= self.thresholds) & judged
        if spec.healthy is not None:  # an eye is never both healthy and diseased
            y_pred[:, spec.healthy] &= ~y_pred[:, spec.diseases].any(axis=1)
        return y_pred

"""All that is fitted on validation data: how logits become probabilities, and where decisions change."""

from dataclasses import dataclass

import numpy as np

from ocuflow.core.task_spec import TaskSpec

NO_PROMISES = (
    "This model was packaged before thresholds came from promised error rates, so its decisions promise none. "
    "Run `dvc repro` for one that does."
)


@dataclass(frozen=True)
class Promises:
    """What a task asks of its thresholds. The fields are its keys in params.yaml."""

    max_false_alarms: float = 0.1  # the share of healthy eyes that may be referred
    max_missed: float = 0.1  # the share of diseased eyes that may be cleared
    sensitivity: float | None = None  # of each finding; it takes the place of `max_false_alarms`

    @property
    def limits(self) -> dict[str, float]:
        """Return the promised error rates, by the names of their metrics."""
        if self.sensitivity:
            return {"missed": self.max_missed}
        return {"false_alarms": self.max_false_alarms, "missed": self.max_missed}


@dataclass(frozen=True)
class Calibration:
    """A slope, an offset and a threshold for each finding, and the rest of what `decisions.decide` needs."""

    slopes: tuple[float, ...]
    offsets: tuple[float, ...]
    thresholds: tuple[float, ...]  # the probability at which a finding alone refers an eye
    readout: tuple[list[float], ...] | None = None  # a matrix from the network's logits to this task's
    unjudged: tuple[str, ...] = ()  # findings without validation positives or negatives; none is ever positive
    promises: Promises | None = None  # packages of release 0.2.1 have none, nor any of the fields below
    clear_below: float = 0.0  # the probability of any disease under which an eye that is not referred is cleared
    base_rates: tuple[float, ...] = ()  # each finding's probability where the photograph shows nothing
    grade_cuts: tuple[float, ...] = ()  # the expected grades at which an ordinal task's grade goes up by one
    both_eyes: tuple[list[float], ...] = ()  # for each finding, the weights that `both_eyes.combine_eyes` applies
    cameras: tuple[list[float], ...] = ()  # typical signatures of the pictures that all this was fitted on
    camera_radius: float = 0.0  # around those, within which a picture is familiar
    checks_quality: bool = True  # false where the quality score does not suit the model's own photographs
    notes: tuple[str, ...] = ()  # on what the validation data could not establish

    @property
    def caveats(self) -> tuple[str, ...]:
        """Return what every user of the model's answers must know of its calibration."""
        caveats = self.notes if self.promises else (NO_PROMISES,)
        if not self.unjudged:
            return caveats
        names = ", ".join(self.unjudged)
        cannot_judge = (
            f"This model cannot judge {names}: its validation data had no positives, or no negatives. "
            f"No answer, not even a healthy one, says anything about {names}."
        )
        return (cannot_judge, *caveats)

    def judged(self, spec: TaskSpec) -> np.ndarray:
        """Return, for each finding, whether the model can judge it."""
        return np.array([finding not in self.unjudged for finding in spec.findings])

    def probabilities(self, spec: TaskSpec, logits: np.ndarray) -> np.ndarray:
        """Return the calibrated probability of each finding, with a row for each row of `logits`."""
        return spec.probabilities(self.scores(spec, logits))

    def scores(self, spec: TaskSpec, logits: np.ndarray) -> np.ndarray:
        """Return the calibrated log-odds, from which the probabilities come."""
        if self.readout:
            # Unlike BLAS, this rounds a row in the same way whatever other rows come with it.
            logits = np.einsum("ij,jk->ik", logits, np.array(self.readout))
        return spec.scores(logits) * self.slopes + self.offsets

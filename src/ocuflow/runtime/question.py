"""What a model is asked, and how its logits become probabilities and calls."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

Kind: TypeAlias = Literal["binary", "multiclass", "ordinal", "multilabel"]

UNKNOWN = -1  # in a matrix of targets, beside 0 and 1


@dataclass(frozen=True)
class Question:
    """Targets, probabilities and calls all have a column per finding; a binary question has one."""

    kind: Kind
    findings: tuple[str, ...]
    against: str | None = None  # the label of healthy eyes

    @property
    def exclusive(self) -> bool:
        return self.kind in ("multiclass", "ordinal")

    @property
    def outputs(self) -> int:
        return 2 if self.kind == "binary" else len(self.findings)

    @property
    def healthy(self) -> int | None:
        return self.findings.index(self.against) if self.against in self.findings else None

    @property
    def diseases(self) -> list[int]:
        """The columns that a mean over findings covers."""
        return [i for i in range(len(self.findings)) if self.exclusive or i != self.healthy]

    @property
    def marked(self) -> list[int]:
        """The columns that have something to point at: not health, whether so named or the mildest grade."""
        healthy = 0 if self.kind == "ordinal" else self.healthy
        return [i for i in range(len(self.findings)) if i != healthy]

    def scores(self, logits: np.ndarray) -> np.ndarray:
        logits = logits.astype(np.float64)
        return logits[:, 1:] - logits[:, :1] if self.kind == "binary" else logits

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        if self.exclusive:
            return np.exp(scores - np.logaddexp.reduce(scores, axis=1, keepdims=True))
        return np.exp(-np.logaddexp(0, -scores))


@dataclass(frozen=True)
class Calibration:
    """A slope, an offset and a threshold per finding, all fitted on validation data."""

    slopes: tuple[float, ...]
    offsets: tuple[float, ...]
    thresholds: tuple[float, ...]
    readout: tuple[list[float], ...] | None = None  # a matrix from another task's logits to this one's
    unjudged: tuple[str, ...] = ()  # findings without validation positives or negatives; none is ever called

    @property
    def caveats(self) -> tuple[str, ...]:
        if not self.unjudged:
            return ()
        names = ", ".join(self.unjudged)
        return (
            f"This model cannot judge {names}: its validation data had no positives, or no negatives. "
            f"No answer, not even a healthy one, says anything about {names}.",
        )

    def probabilities(self, question: Question, logits: np.ndarray) -> np.ndarray:
        if self.readout:
            logits = logits @ np.array(self.readout)
        return question.probabilities(question.scores(logits) * self.slopes + self.offsets)

    def calls(self, question: Question, probabilities: np.ndarray) -> np.ndarray:
        judged = np.array([finding not in self.unjudged for finding in question.findings])
        if question.exclusive:
            margins = np.where(judged, probabilities / self.thresholds, -np.inf)
            return np.eye(len(judged), dtype=bool)[margins.argmax(axis=1)] & judged
        calls = (probabilities >= self.thresholds) & judged
        if question.healthy is not None:  # an eye is never both healthy and diseased
            calls[:, question.healthy] &= ~calls[:, question.diseases].any(axis=1)
        return calls

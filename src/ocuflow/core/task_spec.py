"""What a model predicts: the kind of task, and its findings."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

Kind: TypeAlias = Literal["binary", "multiclass", "ordinal", "multilabel"]

UNKNOWN = -1  # in a matrix of targets, beside 0 and 1
ODIR_FINDINGS = ("normal", "diabetes", "glaucoma", "cataract", "amd", "hypertension", "myopia", "other")


@dataclass(frozen=True)
class TaskSpec:
    """Targets, probabilities and predictions all have a column per finding, and a binary task has one."""

    kind: Kind
    findings: tuple[str, ...]
    against: str | None = None  # the label of healthy eyes

    @property
    def exclusive(self) -> bool:
        """Whether the findings are mutually exclusive classes."""
        return self.kind in ("multiclass", "ordinal")

    @property
    def outputs(self) -> int:
        """The number of logits that a network gives."""
        return 2 if self.kind == "binary" else len(self.findings)

    @property
    def healthy(self) -> int | None:
        """The column of the healthy class, if it has one."""
        return self.findings.index(self.against) if self.against in self.findings else None

    @property
    def diseases(self) -> list[int]:
        """The columns that a macro average covers."""
        return [i for i in range(len(self.findings)) if self.exclusive or i != self.healthy]

    @property
    def abnormal(self) -> list[int]:
        """The columns of abnormal findings, which are all but the healthy class or the mildest grade."""
        healthy = 0 if self.kind == "ordinal" else self.healthy
        return [i for i in range(len(self.findings)) if i != healthy]

    def scores(self, logits: np.ndarray) -> np.ndarray:
        """Return one logit per finding. That of a binary task is the difference between its two."""
        logits = logits.astype(np.float64)
        return logits[:, 1:] - logits[:, :1] if self.kind == "binary" else logits

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Return the softmax of the scores if the findings are exclusive, and else their sigmoid."""
        if self.exclusive:
            return np.exp(scores - np.logaddexp.reduce(scores, axis=1, keepdims=True))
        return np.exp(-np.logaddexp(0, -scores))

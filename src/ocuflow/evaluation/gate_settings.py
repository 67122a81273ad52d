"""A task's gates in params.yaml."""

from typing import Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator

from ocuflow.core.schema import Section
from ocuflow.core.task_spec import TaskSpec
from ocuflow.evaluation.names import main_metric

EACH = "each"
MAX_REVIEW = 0.6  # at the usual promises, about what a model that only just meets the default floors leaves


class Floor(Section):
    """A limit that a metric must meet, whoever is champion."""

    metric: str
    finding: str | None = None  # one, `each` disease, or the whole task if left out
    min: float | None = None
    max: float | None = None
    on: Literal["estimate", "bound"] = "estimate"  # `bound` is the confidence interval's worse end

    @model_validator(mode="after")
    def _has_one_limit(self) -> Self:
        if (self.min is None) == (self.max is None):
            raise ValueError("expected either min or max")
        return self


class Gates(Section):
    metric: str | None = None  # what a challenger must be better at; by default as in `main_metric`
    floors: tuple[Floor, ...] | None = None  # by default as in `default_floors`
    min_patients: PositiveInt = 10  # with each disease and without it, in each test set
    confidence: float = Field(0.95, ge=0.5, lt=1)  # of two-sided intervals
    margin: float = Field(0.02, ge=0)  # a finding or slice is clearly worse if its whole interval is below this loss
    max_refused: float = Field(0.02, ge=0, le=1)
    max_review: float | None = Field(None, ge=0, le=1)  # by default as in `review_limit`
    max_retakes: float = Field(0.3, ge=0, le=1)  # refused images included
    max_shortcuts: float | None = Field(0.5, ge=0, le=1)  # a finding's heat on the rim or outside the fundus
    max_latency_ms: PositiveFloat | None = None
    outside: dict[str, tuple[Floor, ...]] = {}  # floors on external datasets, by name
    waive_confound: str | None = None  # the reason why the gates may pool sources that give a finding away

    @field_validator("waive_confound", mode="before")
    @classmethod
    def _is_a_reason(cls, reason: object) -> str | None:
        if reason is None:
            return None
        if not isinstance(reason, str) or len(reason.split()) < 2:
            raise ValueError("expected the reason for the waiver in words, which the model's card will show")
        return " ".join(reason.split())

    def metric_for(self, spec: TaskSpec) -> str:
        return self.metric or main_metric(spec)

    def floors_for(self, spec: TaskSpec) -> tuple[Floor, ...]:
        return default_floors(spec) if self.floors is None else self.floors

    @property
    def review_limit(self) -> float:
        """The share of images that may be left for review. The default goes with the default floors."""
        if self.max_review is not None:
            return self.max_review
        return MAX_REVIEW if self.floors is None else 1


def default_floors(spec: TaskSpec) -> tuple[Floor, ...]:
    """Return floors for a model that ranks well, is useful at its thresholds, and beats chance on every disease."""
    auc = "auc_vs_normal" if main_metric(spec) == "auc_vs_normal" else "auc"
    # With a tenth of healthy eyes referred, an AUC of 0.8 gives about 0.68, and retakes cost a little more.
    useful = Floor(metric="balanced_accuracy", min=0.6)
    if spec.kind == "ordinal":  # a neighbouring grade is a small mistake, which accuracy takes for a whole one
        useful = Floor(metric="quadratic_kappa", min=0.6)
    return (Floor(metric=auc, min=0.8), useful, Floor(metric=auc, finding=EACH, min=0.5, on="bound"))

"""One line of a verdict: a value held against a limit."""

import math
from dataclasses import dataclass
from typing import Literal, TypeAlias

from ocuflow.core.schema import MetricValue

CheckKind: TypeAlias = Literal[
    "task",
    "confound",
    "patients",
    "floor",
    "camera",
    "external floor",
    "package",
    "shortcuts",
    "refusals",
    "promise",
    "review",
    "retakes",
    "latency",
    "gain",
    "regression",
    "operating point",
    "rollback",
]
# Only "fail" stops a promotion. The next two say that there are too few patients to call it a pass.
CheckOutcome: TypeAlias = Literal["pass", "fail", "not shown to be worse", "too small", "waived"]


@dataclass(frozen=True)
class Check:
    kind: CheckKind | None  # verdicts of release 0.2.1 have none
    name: str
    value: MetricValue
    limit: str
    outcome: CheckOutcome
    detail: str = ""  # the counts behind the value

    @property
    def formatted_value(self) -> str:
        if self.limit == "yes":
            return "yes" if self.value else "no"
        if math.isnan(self.value):
            return "not computable"
        digits = 3 if abs(self.value) < 100 else 6
        return f"{self.value:.{digits}g}"

    def __str__(self) -> str:
        return f"{self.name} is {self.formatted_value}, expected {self.limit}"


def at_least(kind: CheckKind, name: str, value: float, limit: float, detail: str = "") -> Check:
    return Check(kind, name, float(value), f"at least {limit:g}", _outcome(value >= limit), detail)


def at_most(kind: CheckKind, name: str, value: float, limit: float, detail: str = "") -> Check:
    return Check(kind, name, float(value), f"at most {limit:g}", _outcome(value <= limit), detail)


def above(kind: CheckKind, name: str, value: float, limit: float, detail: str = "") -> Check:
    return Check(kind, name, float(value), f"above {limit:g}", _outcome(value > limit), detail)


def holds(kind: CheckKind, name: str, condition: bool) -> Check:
    return Check(kind, name, float(condition), "yes", _outcome(condition))


def _outcome(passed: bool) -> CheckOutcome:
    return "pass" if passed else "fail"

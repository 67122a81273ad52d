"""The outcome of the gates for one version."""

from dataclasses import dataclass
from typing import Any, Literal

from ocuflow.evaluation.gates import Check

Outcome = Literal["promoted", "forced", "rejected", "champion stays", "would pass"]


@dataclass(frozen=True)
class Verdict:
    task: str
    version: int
    run: str
    champion: int | None  # before this verdict
    outcome: Outcome
    checks: list[Check]
    consulted: int  # times that this test set has been, this one included
    caveats: tuple[str, ...]

    @property
    def failures(self) -> list[Check]:
        return [check for check in self.checks if check.outcome == "fail"]

    @property
    def summary(self) -> str:
        model = f"version {self.version} ({self.run})"
        reasons = "; ".join(f"{check.name} is {check.shown}, expected {check.limit}" for check in self.failures[:2])
        more = f"; and {len(self.failures) - 2} more" if len(self.failures) > 2 else ""
        left = f"Version {self.champion} stays champion." if self.champion else "There is no champion."
        return {
            "promoted": f"{model} passed every gate and is now champion.",
            "forced": f"{model} was made champion by force, although {reasons}{more}.",
            "rejected": f"{model} was rejected: {reasons}{more}. {left}",
            "champion stays": f"{model} is champion already" + (f", but now {reasons}{more}." if reasons else "."),
            "would pass": f"{model} passed every gate, but after an experiment only `ocuflow promote` promotes. {left}",
        }[self.outcome]

    def as_metrics(self) -> dict[str, Any]:
        """Keyed by check, so that `dvc metrics diff` lines up two verdicts."""
        checks = {c.name: {"value": round(c.value, 4), "limit": c.limit, "outcome": c.outcome} for c in self.checks}
        return vars(self) | {"checks": checks, "caveats": " ".join(self.caveats), "summary": self.summary}

"""The outcome of the gates for one version."""

import math
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeAlias

from ocuflow.evaluation.checks import Check

Outcome: TypeAlias = Literal["promoted", "forced", "rejected", "champion stays", "would pass"]
# What sets a version apart from the champion. With no champion, its weights are new.
Change: TypeAlias = Literal["weights", "operating point", "package", "nothing"]

FAILURES_IN_SUMMARY = 2
JUDGED_WITHIN = "These checks were therefore made within sources, where a source with one class is no evidence."
WHAT_TO_DO = (
    "Add patients with and without the finding from one camera and site, or give a reason in gates.waive_confound."
)


@dataclass(frozen=True)
class Verdict:
    task: str
    version: int
    run: str
    champion: int | None  # before this verdict
    outcome: Outcome
    checks: list[Check]
    test_set_uses: int  # this one included
    caveats: tuple[str, ...] = ()
    change: Change = "weights"
    other_challengers: tuple[str, ...] = ()  # what became of those that the same stage tried
    time: str = ""  # in ISO 8601 and UTC; verdicts of release 0.2.1 have none

    @property
    def failures(self) -> list[Check]:
        return [check for check in self.checks if check.outcome == "fail"]

    @property
    def passed(self) -> bool:
        return self.outcome in ("promoted", "would pass")

    @property
    def champion_after(self) -> int | None:
        return self.version if self.outcome in ("promoted", "forced") else self.champion

    @property
    def lets_next_challenge(self) -> bool:
        """Return whether the version failed for a fault of its own, which the next best might not have.

        Trying others after a mere lack of gain would find one that wins by luck. Too few patients are too few for
        all, and whoever rolled a version back did not ask for its sibling.
        """
        failed = {check.kind for check in self.failures}
        if failed & {"confound", "patients", "task", "rollback"}:
            return False
        if "gain" in failed:
            failed -= {"gain", "regression"}
        return bool(failed)

    @property
    def name(self) -> str:
        return f"version {self.version} ({self.run})"

    @property
    def reasons(self) -> str:
        """Return the first failed checks in words, and a count of the rest."""
        reasons = [str(check) for check in self.failures[:FAILURES_IN_SUMMARY]]
        if len(self.failures) > FAILURES_IN_SUMMARY:
            reasons.append(f"and {len(self.failures) - FAILURES_IN_SUMMARY} more")
        return "; ".join(reasons)

    @property
    def on_confounds(self) -> str:
        """Return what the gates did about a confound, and what the user can, or "" if there is none."""
        check = next((check for check in self.checks if check.kind == "confound"), None)
        if check is None:
            return ""
        if check.outcome == "waived":
            return check.detail
        lacks_evidence = any(failure.kind in ("confound", "patients", "camera", "floor") for failure in self.failures)
        return " ".join([check.detail, JUDGED_WITHIN, *([WHAT_TO_DO] if lacks_evidence else [])])

    @property
    def summary(self) -> str:
        return f"{self._outcome_in_words()} {self.on_confounds}".strip()

    def _outcome_in_words(self) -> str:
        kept = f"Version {self.champion} stays champion." if self.champion else "There is no champion."
        if self.outcome == "rejected":
            return f"{self.name} was rejected: {self.reasons}. {kept}"
        if self.outcome == "forced":
            return f"{self.name} was made champion by force, although {self.reasons}."
        if self.outcome == "champion stays":
            standing = "is champion already"
            if self.version != self.champion:
                standing = f"has the weights and operating point of version {self.champion}, which stays champion"
            if self.change == "operating point":
                standing = f"has the weights of version {self.champion}, which was imported and stays champion"
            if self.failures:
                return f"{self.name} {standing}, but now {self.reasons}."
            return f"{self.name} {standing}."

        sentences = [f"{self.name} passed every gate and is now champion."]
        if self.outcome == "would pass":
            sentences = [
                f"{self.name} passed every gate, but after an experiment only `ocuflow promote` promotes.",
                kept,
            ]
        if self.change == "operating point":
            sentences.append(f"It has the weights of version {self.champion}, at a new operating point.")
        inconclusive = sum(check.outcome not in ("pass", "waived") for check in self.checks)
        if inconclusive:
            sentences.append(f"For {inconclusive} of its checks there are too few patients to rule out a shortfall.")
        return " ".join(sentences)

    def as_json(self) -> dict[str, Any]:
        """Return the content of results/verdicts/TASK.json."""
        checks = {}
        for check in self.checks:
            checks[check.name] = {
                "value": round(check.value, 4),
                "limit": check.limit,
                "outcome": check.outcome,
                "kind": check.kind,
                "detail": check.detail,
            }
        return {
            "task": self.task,
            "version": self.version,
            "run": self.run,
            "champion": self.champion,
            "outcome": self.outcome,
            "checks": checks,
            "consulted": self.test_set_uses,
            "caveats": " ".join(self.caveats),
            "summary": self.summary,
            "change": self.change,
            "other_challengers": self.other_challengers,
            "time": self.time,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Return the verdict that `as_json` wrote, in this release or an earlier one."""
        checks = []
        for name, check in stored["checks"].items():
            value = math.nan if check["value"] is None else check["value"]
            checks.append(
                Check(check.get("kind"), name, value, check["limit"], check["outcome"], check.get("detail", ""))
            )
        return cls(
            task=stored["task"],
            version=stored["version"],
            run=stored["run"],
            champion=stored["champion"],
            outcome=stored["outcome"],
            checks=checks,
            test_set_uses=stored["consulted"],
            caveats=(stored["caveats"],) if stored["caveats"] else (),
            change=stored.get("change", "weights"),
            other_challengers=tuple(stored.get("other_challengers", ())),
            time=stored.get("time", ""),
        )

    def as_metrics(self) -> dict[str, float]:
        """Return the numbers alone, for `dvc metrics diff`."""
        metrics: dict[str, float] = {"version": self.version, "failed checks": len(self.failures)}
        for check in self.checks:
            if not math.isnan(check.value):
                metrics[check.name] = round(check.value, 4)
        return metrics

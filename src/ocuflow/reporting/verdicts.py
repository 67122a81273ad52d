"""Verdicts in the terminal."""

from collections.abc import Iterable

from ocuflow.core.console import out
from ocuflow.evaluation.verdict import Verdict
from ocuflow.reporting.tables import print_table


def print_verdict(verdict: Verdict) -> None:
    rows = [(check.name, check.formatted_value, check.limit, check.outcome, check.detail) for check in verdict.checks]
    print_table(("Check", "Value", "Limit", "Outcome", "Detail"), rows)
    print_summary(verdict)
    print_footer(verdict.test_set_uses, verdict.caveats)


def print_summary(verdict: Verdict) -> None:
    out.print(f"{verdict.task}: {verdict.summary}")
    for other in verdict.other_challengers:
        out.print(f"  Also tried: {other}")


def print_footer(test_set_uses: int, caveats: Iterable[str]) -> None:
    out.print(f"This test set has been consulted {test_set_uses} times.", *caveats, sep="\n")

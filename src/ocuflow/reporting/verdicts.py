"""Verdicts and comparisons in the terminal."""

from collections.abc import Iterator

from ocuflow.core.console import out
from ocuflow.evaluation.verdict import Verdict
from ocuflow.pipeline.comparison import Comparison
from ocuflow.reporting.tables import print_table

SHOWN = 24  # characters of a setting


def print_verdict(verdict: Verdict) -> None:
    print_table(("Check", "Value", "Limit", "Outcome"), ((c.name, c.shown, c.limit, c.outcome) for c in verdict.checks))
    out.print(f"{verdict.task}: {verdict.summary}")
    _print_footer(verdict.consulted, verdict.caveats)


def print_comparison(comparison: Comparison) -> None:
    entries, metric = comparison.versions, comparison.metric
    out.print(
        f"{comparison.task}: {comparison.images:,} test images of {comparison.patients:,} patients whom none of these "
        "versions has seen, with 95% intervals.\n"
    )
    titles = [" @".join([f"Version {entry.version}", *entry.aliases]) for entry in entries]
    findings = list(dict.fromkeys(finding for entry in entries for finding in entry.delong))
    several = sum(name.startswith(f"{metric}/") for name in entries[0].metrics) > 1
    names = [name for name in entries[0].metrics if "/" not in name or (several and name.startswith(f"{metric}/"))]
    print_table(("Metric", *titles), ((name, *(entry.metrics[name] for entry in entries)) for name in names))
    if len(entries) > 1:
        rows = [[f"gain in {metric}", *(entry.gain or "" for entry in entries)]]
        for test in "DeLong", "McNemar":
            found = [getattr(entry, test.lower()) for entry in entries]
            rows += [[f"{test} p, {name}", *(f"{p[name]:.2g}" if p else "" for p in found)] for name in findings]
        print_table((f"Against version {comparison.reference}", *titles), rows)
        print_table(("What differs", *titles), _differences(comparison))
    records = ((r.time, r.action, r.version, r.previous or "", r.user, r.reason) for r in comparison.history)
    print_table(("History", "Action", "Champion", "Before", "By", "Reason"), records)
    _print_footer(comparison.consulted, comparison.caveats)


def _differences(comparison: Comparison) -> Iterator[tuple[str, ...]]:
    """Without the settings that merely belong to one kind of run and not to another."""
    runs = [entry.run for entry in comparison.versions]
    for name, values in comparison.differences.items():
        changed_within_a_run = len(set(zip(runs, values.values(), strict=True))) > len(set(runs))
        if changed_within_a_run or len(set(values.values()) - {""}) > 1:
            yield name.removeprefix("parameters."), *(value[:SHOWN] for value in values.values())


def _print_footer(consulted: int, caveats: tuple[str, ...] | list[str]) -> None:
    out.print(f"This test set has been consulted {consulted} times.", *caveats, sep="\n")

"""What `ocuflow compare` shows. The fields of these records are the keys of its JSON."""

from collections.abc import Iterator
from dataclasses import dataclass

from ocuflow.core.console import out
from ocuflow.evaluation.intervals import Interval
from ocuflow.packaging.label_marks import LabelChanges
from ocuflow.registry.history import Record
from ocuflow.reporting.tables import print_table
from ocuflow.reporting.verdicts import print_footer

SETTING_WIDTH = 24  # characters
LABEL_CHANGES = {
    "changed": "labels changed",
    "changed_in_test": "test labels changed",
    "added": "pictures added",
    "gone": "pictures gone",
}


@dataclass(frozen=True)
class ComparedVersion:
    version: int | str  # its number, or the folder or name that was typed
    run: str
    aliases: list[str]
    metrics: dict[str, Interval]
    gain: Interval | None  # in the main metric, over the reference
    delong: dict[str, float]  # p-values against the reference, by finding
    mcnemar: dict[str, float]
    labels: LabelChanges | None  # from the reference's data to its own, if both packages say


@dataclass(frozen=True)
class Comparison:
    task: str
    metric: str
    reference: int | str  # the champion, or else the first version shown
    images: int
    patients: int
    consulted: int | None  # uses of the test set, this one included; none on an export
    versions: list[ComparedVersion]
    differences: dict[str, dict[int | str, str]]  # in data, code, parameters and operating point
    history: list[Record]
    caveats: list[str]


def print_comparison(comparison: Comparison) -> None:
    images = "images" if comparison.consulted is None else "test images"
    out.print(
        f"{comparison.task}: {comparison.images:,} {images} of {comparison.patients:,} patients whom none of these "
        "versions has seen, with 95% intervals.\n"
    )
    titles = [" @".join([_title(version.version, "Version"), *version.aliases]) for version in comparison.versions]
    print_table(("Metric", *titles), _metric_rows(comparison))
    if len(comparison.versions) > 1:
        print_table((f"Against {_title(comparison.reference, 'version')}", *titles), _paired_rows(comparison))
        print_table(("What differs", *titles), _difference_rows(comparison))
    history = [
        (record.time, record.action, record.version, record.previous or "", record.user, record.reason)
        for record in comparison.history
    ]
    if history:
        print_table(("History", "Action", "Champion", "Before", "By", "Reason"), history)
    if comparison.consulted is None:
        out.print(*comparison.caveats, sep="\n")
    else:
        print_footer(comparison.consulted, comparison.caveats)


def _title(version: int | str, word: str) -> str:
    return f"{word} {version}" if isinstance(version, int) else version


def _metric_rows(comparison: Comparison) -> Iterator[list[object]]:
    """Yield the whole task's metrics and, if there are several findings, the main metric of each."""
    names = list(comparison.versions[0].metrics)
    shown = [name for name in names if "/" not in name]
    by_finding = [name for name in names if name.startswith(f"{comparison.metric}/")]
    if len(by_finding) > 1:
        shown += by_finding
    for name in shown:
        yield [name, *(version.metrics.get(name, "") for version in comparison.versions)]


def _paired_rows(comparison: Comparison) -> Iterator[list[object]]:
    versions = comparison.versions
    yield [f"gain in {comparison.metric}", *(version.gain or "" for version in versions)]
    if any(version.labels for version in versions):
        for field, title in LABEL_CHANGES.items():
            yield [title, *(f"{getattr(one.labels, field):,}" if one.labels else "" for one in versions)]
    p_values = {
        "DeLong": [version.delong for version in versions],
        "McNemar": [version.mcnemar for version in versions],
    }
    for test, by_version in p_values.items():
        for finding in max(by_version, key=len):  # the reference has none
            yield [f"{test} p, {finding}", *(f"{found[finding]:.2g}" if found else "" for found in by_version)]


def _difference_rows(comparison: Comparison) -> Iterator[list[str]]:
    for name, values in comparison.differences.items():
        yield [name.removeprefix("parameters."), *(value[:SETTING_WIDTH] for value in values.values())]

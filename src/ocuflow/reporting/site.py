"""A site's calibration, in the terminal and in the package's README."""

from ocuflow.core.console import out
from ocuflow.core.spellings import counted
from ocuflow.evaluation.site_summary import SHARE, SiteSummary
from ocuflow.inference.card import Card
from ocuflow.reporting.pages import render
from ocuflow.reporting.readings import read_promise
from ocuflow.reporting.tables import print_table
from ocuflow.reporting.wording import metric_title

HEADER = ("Metric", "Before", "After, cross-validated", "Promise")


def print_calibration(summary: SiteSummary, card: Card) -> None:
    out.print(f"\nOn {counted(summary.images, 'image')} of {counted(summary.patients, 'patient')}, with 95% intervals:")
    print_table(HEADER, _rows(summary))
    out.print(*card.caveats, *card.calibration.caveats, *summary.advice, sep="\n")


def calibrated_readme(summary: SiteSummary, card: Card) -> str:
    return render("calibrated.md", card=card, summary=summary, header=HEADER, rows=_rows(summary))


def _rows(summary: SiteSummary) -> list[tuple[str, ...]]:
    return [
        (_title(name), str(summary.before[name]), str(after), _promise(summary, name))
        for name, after in summary.after.items()
    ]


def _title(name: str) -> str:
    metric, _, subject = name.partition("/")
    if metric == SHARE:
        return f"All images: {subject}"
    return f"{metric_title(metric)}: {subject}" if subject else metric_title(metric)


def _promise(summary: SiteSummary, name: str) -> str:
    """Return what was promised of a metric, if anything, and how it stands."""
    promises = summary.promises
    if name in promises.limits:
        limit = promises.limits[name]
        return f"at most {limit:g}: {read_promise(summary.after[name], limit).text}"
    if promises.sensitivity and name.startswith("sensitivity/"):
        return f"at least {promises.sensitivity:g}"
    return ""

"""Whether graders find a model to break its promised error rates."""

from collections.abc import Mapping

import pandas as pd

from ocuflow.monitoring.agreement import Agreement, agreement
from ocuflow.monitoring.changes import WEEK, Finding

BROKEN_PROMISE = "broken promise"
ALPHA = 0.005  # for one look, all sources and rates together
RECENT_WEEKS = 8
WORDS = {"false_alarms": ("refers", "healthy"), "missed": ("clears", "diseased")}


def broken_promises(answers: pd.DataFrame, promises: Mapping[str, dict[str, float]], margin: float) -> list[Finding]:
    """Return the rates that are surely more than `margin` above the promise, of the versions in use.

    Each is judged on all sources together, and then on each, both by all grades and by the blind sample alone.
    """
    latest = answers.time.iloc[-1]
    recent = answers[(answers.time > latest - RECENT_WEEKS * WEEK) & answers.chance.notna()]
    findings: dict[str, Finding] = {}
    for version in _versions_in_use(answers):
        limits = promises.get(version)
        if not limits:
            continue
        views = _views(recent[recent.version == version])
        for where, eyes, only_blind in views:
            found = agreement(eyes, 1 - 2 * ALPHA / (len(views) * len(limits)), only_blind)
            for rate, limit in limits.items():
                subject = f"{version} {rate}"
                if found.rates[rate].low > limit + margin and subject not in findings:
                    text = f"{version} {_describe(found, rate, limit, where, only_blind)}"
                    findings[subject] = Finding(BROKEN_PROMISE, subject, text, latest)
    return list(findings.values())


def _versions_in_use(answers: pd.DataFrame) -> list[str]:
    """Return the latest answer's version, and any other that has answered beside it in the last week."""
    versions = answers.version[answers.time > answers.time.iloc[-1] - WEEK]
    return versions[(versions == versions.iloc[-1]).cummax()].unique().tolist()


def _views(answers: pd.DataFrame) -> list[tuple[str, pd.DataFrame, bool]]:
    """Return the parts of the answers to judge: words for each, its rows, and whether only blind grades count."""
    parts = [("", answers)]
    if answers.source.nunique() > 1:
        parts += [(f' from "{source}"', rows) for source, rows in answers.groupby("source", observed=True)]
    views = []
    for where, rows in parts:
        in_blind_sample = rows.blind_sample[rows.truth.notna()]
        if len(in_blind_sample):
            views.append((where, rows, False))
        if in_blind_sample.nunique() > 1:
            views.append((where, rows, True))
    return views


def _describe(found: Agreement, rate: str, limit: float, where: str, only_blind: bool) -> str:
    verb, kind = WORDS[rate]
    grades = "a blind grade" if only_blind else "a grade"
    return (
        f"{verb} at least {found.rates[rate].low:.0%} of {kind} eyes{where}, and promised at most {limit:.0%} "
        f"({found.graded:,} of the {found.queued:,} eyes queued in {RECENT_WEEKS} weeks have {grades})"
    )

"""What has changed in a stream of answers, judged without labels.

Every test counts a patient once. Whatever depends on the model is compared within one version, so a new champion is no
drift.
"""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from ocuflow.core.spellings import counted
from ocuflow.evaluation.drift import CLASSIFIER, CLUSTER, MIN_PATIENTS, Sample, Signal, detect_drift
from ocuflow.inference.decisions import DECISIONS
from ocuflow.inference.sources import UNCLEAR
from ocuflow.monitoring.stream import NO_SIGNATURE, OTHER_SOURCES, vectors

ALL_SOURCES = "all sources"
NOT_CAMERAS = (UNCLEAR, NO_SIGNATURE, OTHER_SOURCES)

# What a look can find.
NEW_CAMERA = "new camera"
UNFAMILIAR = "unfamiliar"
DRIFT = "drift"

ALPHA = 0.002  # for each kind of finding in one look, all sources together
HISTORY_WEEKS = 12
WINDOWS = (20, 80)  # the latest patients that are tested, besides those of the last seven days
MAX_WINDOW = 300
MAX_REFERENCE = 600
MIN_OF_CAMERA = 5  # patients
USUAL_UNFAMILIAR = 0.25  # a source is unfamiliar if it surely has a larger share of such photographs
WEEK = pd.Timedelta(weeks=1)


@dataclass(frozen=True)
class Finding:
    """Something that calls for an alert."""

    kind: str
    subject: str  # a source, or a version and one of its promises
    text: str
    time: pd.Timestamp  # of the latest answer that it rests on


@dataclass(frozen=True)
class Look:
    """What was found at one time."""

    judged: list[str] = field(default_factory=list)  # the sources that had enough patients for some test
    findings: list[Finding] = field(default_factory=list)


def look_for_changes(patients: pd.DataFrame) -> Look:
    """Return what has changed by the time of the last row, in the sources that have rows in its week.

    `patients` holds the answers that stand for a patient, oldest first.
    """
    last = patients.iloc[-1]
    patients = patients.iloc[patients.time.searchsorted(last.week - HISTORY_WEEKS * WEEK) :]
    sources = patients.source[patients.week == last.week].unique().tolist()
    rows_by_source = patients.groupby("source", observed=True).indices
    alpha = ALPHA / (len(sources) + 1)

    look = Look()
    for source in sources:
        rows = rows_by_source[source]
        if source.rpartition(" / ")[2] not in NOT_CAMERAS and _has_just_arrived(patients, rows, alpha):
            first_day = patients.time.iloc[rows[0]].date()
            text = f'a new camera, "{source}", has photographed {counted(len(rows), "patient")} since {first_day}'
            look.findings.append(Finding(NEW_CAMERA, source, text, last.time))
        _look_at(look, source, patients.iloc[rows], alpha)

    # A change may be spread too thinly over the sources to show in any one of them.
    rest = patients[~patients.source.isin([finding.subject for finding in look.findings])]
    if rest.source.nunique() > 1 and rest.week.iloc[-1] == last.week:
        _look_at(look, ALL_SOURCES, rest, alpha)
    return look


def _has_just_arrived(patients: pd.DataFrame, rows: np.ndarray, alpha: float) -> bool:
    """Return whether a source began too late for chance, and this is the first week in which that is plain."""
    history = patients.time.iloc[rows[0]] - patients.time.iloc[0]
    if history < WEEK and patients.familiar.iloc[rows].mean() > 0.5:  # a first batch may be sorted by camera
        return False
    before_this_week = patients.week.searchsorted(patients.week.iloc[-1])
    was_plain = _chance_of_late_start(rows[rows < before_this_week], before_this_week) < alpha
    return _chance_of_late_start(rows, len(patients)) < alpha and not was_plain


def _chance_of_late_start(rows: np.ndarray, total: int) -> float:
    """Return the chance that so many of `total` places, drawn at random, would all be as late as these."""
    if len(rows) < MIN_OF_CAMERA:
        return 1
    drawn = np.arange(len(rows))
    return float(np.prod((total - rows[0] - drawn) / (total - drawn)))


def _look_at(look: Look, source: str, patients: pd.DataFrame, alpha: float) -> None:
    """Add to the look what one source's latest version shows."""
    last = patients.iloc[-1]
    patients = patients[patients.version == last.version]
    in_seven_days = len(patients) - patients.time.searchsorted(last.time - WEEK)
    windows = sorted({*WINDOWS, max(in_seven_days, MIN_PATIENTS)})
    where = "across the sources" if source == ALL_SOURCES else f'from "{source}"'

    familiar = patients.familiar.dropna().to_numpy()
    comparable = [size for size in windows if len(patients) - size >= MIN_PATIENTS]
    if comparable or len(familiar) >= MIN_PATIENTS:
        look.judged.append(source)
    for size in windows:
        latest = familiar[-size:]
        strangers = int((latest == 0).sum())
        if strangers and bdtrc(strangers - 1, len(latest), USUAL_UNFAMILIAR) < alpha / len(windows):
            text = f"{last.version} does not know the camera for {strangers} of the last {len(latest)} patients {where}"
            look.findings.append(Finding(UNFAMILIAR, source, text, last.time))
            break
    for size in comparable:
        old = _sample(patients.iloc[:-size], MAX_REFERENCE)
        new = _sample(patients.iloc[-size:], MAX_WINDOW)
        changes = _describe(detect_drift(old, new, alpha / len(comparable)))
        if changes:
            text = f"the last {size:,} patients {where} differ from earlier ones: {changes}"
            look.findings.append(Finding(DRIFT, source, text, last.time))
            break


def _sample(patients: pd.DataFrame, most: int) -> Sample:
    """Return what is known of at most so many patients, evenly spread over time."""
    chosen = patients.iloc[np.linspace(0, len(patients) - 1, min(most, len(patients))).round().astype(int)]
    decisions = chosen.decision.to_numpy()
    labels = {f"the decision {decision}": decisions == decision for decision in DECISIONS}
    labels["an unfamiliar photograph"] = 1 - chosen.familiar.to_numpy()
    return Sample(chosen[["quality"]], vectors(chosen.appearance.dropna()), pd.DataFrame(labels))


def _describe(signals: list[Signal]) -> str:
    """Return what has drifted in plain words, or nothing."""
    phrases = []
    for signal in signals:
        if not signal.drifted:
            continue
        if signal.signal in (CLASSIFIER, CLUSTER):
            phrases.append("some or all of their photographs look different")
        elif signal.signal.startswith("share"):
            phrases.append(f"the {signal.signal} went from {signal.before:.0%} to {signal.now:.0%}")
        else:
            phrases.append(f"the {signal.signal} went from {signal.before:.2f} to {signal.now:.2f}")
    return "; ".join(dict.fromkeys(phrases))

"""What has changed in a stream of answers, judged without labels.

Every test counts a patient once. Whatever depends on the model is compared within one version, so a new champion is no
drift. The appearance of photographs does not depend on it.
"""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from ocuflow.core.spellings import counted
from ocuflow.evaluation.drift import MIN_PATIENTS, Sample, Signal, detect_drift
from ocuflow.inference.decisions import DECISIONS
from ocuflow.inference.sources import UNCLEAR
from ocuflow.monitoring.appearance import look_different
from ocuflow.monitoring.stream import NO_SIGNATURE, OTHER_SOURCES, vectors
from ocuflow.records.appearance import APPEARANCE, VECTOR_LENGTH

ALL_SOURCES = "all sources"
NOT_CAMERAS = (UNCLEAR, NO_SIGNATURE, OTHER_SOURCES)

# What a look can find.
NEW_CAMERA = "new camera"
UNFAMILIAR = "unfamiliar"
DRIFT = "drift"

ALPHA = 0.002  # for each kind of finding in one look, all sources together
HISTORY_WEEKS = 12
WINDOWS = (20, 50, 120, 300)  # the latest patients that are tested, besides those of the last seven days
MAX_WINDOW = 300  # more patients would show the slight shifts of ordinary weeks too
MAX_REFERENCE = 600
MIN_OF_CAMERA = 5  # patients
MIN_SHARE = 0.015  # of the patients since its first, from which an unfamiliar source is reported
USUAL_UNFAMILIAR = 0.1  # a source is unfamiliar if it surely has a larger share of such photographs
WEEK = pd.Timedelta(weeks=1)

# As arrays, since a look takes hundreds of small slices, and those of a table are slow.
Columns = dict[str, np.ndarray]
COLUMNS = ("time", "version", "decision", "quality", "familiar", "appearance")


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
    week = patients.week.iloc[-1]
    patients = patients.iloc[patients.time.searchsorted(week - HISTORY_WEEKS * WEEK) :]
    this_week = int(patients.time.searchsorted(week))
    columns = {name: patients[name].to_numpy() for name in COLUMNS}
    rows_by_source = patients.groupby("source", observed=True).indices
    active = {str(source): rows for source, rows in rows_by_source.items() if rows[-1] >= this_week}
    alpha = ALPHA / (len(active) + (len(active) > 1))  # several sources are also tested together

    look = Look()
    for source, rows in active.items():
        if _is_camera(source) and _has_just_arrived(columns, rows, this_week, alpha):
            first_day = patients.time.iloc[rows[0]].date()
            text = f'a new camera, "{source}", has photographed {counted(len(rows), "patient")} since {first_day}'
            look.findings.append(Finding(NEW_CAMERA, source, text, patients.time.iloc[rows[-1]]))
        _look_at(look, source, columns, rows, alpha)

    # A change may be spread too thinly over the sources to show in any one of them.
    changed = {finding.subject for finding in look.findings}
    rest = [rows for source, rows in active.items() if source not in changed]
    if len(rest) > 1:
        _look_at(look, ALL_SOURCES, columns, np.sort(np.concatenate(rest)), alpha)
    return look


def _has_just_arrived(columns: Columns, rows: np.ndarray, this_week: int, alpha: float) -> bool:
    """Return whether a source began too late for chance, and this is the first week in which that is plain."""
    times = columns["time"]
    is_familiar = (columns["familiar"][rows] == 1).mean() > 0.5
    if is_familiar and times[rows[0]] - times[0] < WEEK:  # a first batch may be sorted by camera
        return False
    was_plain = _chance_of_late_start(rows[rows < this_week], this_week) < alpha
    return _chance_of_late_start(rows, len(times)) < alpha and not was_plain


def _chance_of_late_start(rows: np.ndarray, total: int) -> float:
    """Return the chance that so many of `total` places, drawn at random, would all be as late as these."""
    if len(rows) < MIN_OF_CAMERA:
        return 1
    drawn = np.arange(len(rows))
    return float(np.prod((total - rows[0] - drawn) / (total - drawn)))


def _look_at(look: Look, source: str, columns: Columns, rows: np.ndarray, alpha: float) -> None:
    """Add to the look what the rows of one source show."""
    times = columns["time"][rows]
    latest = pd.Timestamp(times[-1])
    in_seven_days = int((times > (latest - WEEK).to_datetime64()).sum())
    windows = sorted({*WINDOWS, max(in_seven_days, MIN_PATIENTS)})
    where = "across the sources" if source == ALL_SOURCES else f'from "{source}"'
    version = columns["version"][rows[-1]]
    if len(rows) >= MIN_PATIENTS:
        look.judged.append(source)

    familiar = columns["familiar"][rows[columns["version"][rows] == version]]
    for size in windows if _is_worth_knowing(source, rows, len(columns["time"])) else ():
        recent = familiar[-size:]
        strangers = int((recent == 0).sum())
        if strangers and bdtrc(strangers - 1, len(recent), USUAL_UNFAMILIAR) < alpha / len(windows):
            text = f"{version} does not know the camera for {strangers:,} of the last {len(recent):,} patients {where}"
            look.findings.append(Finding(UNFAMILIAR, source, text, latest))
            break

    comparable = [size for size in windows if len(rows) - size >= MIN_PATIENTS]
    for size in comparable:
        old = _sample(columns, rows[:-size], MAX_REFERENCE, version)
        new = _sample(columns, rows[-size:], MAX_WINDOW, version)
        changes = _changes(old, new, alpha / len(comparable))
        if changes:
            text = f"the last {size:,} patients {where} differ from earlier ones: {changes}"
            look.findings.append(Finding(DRIFT, source, text, latest))
            break


def _is_camera(source: str) -> bool:
    return source.rpartition(" / ")[2] not in NOT_CAMERAS


def _is_worth_knowing(source: str, rows: np.ndarray, total: int) -> bool:
    """Return whether it matters if a source is unfamiliar. Every clinic has a few stray pictures that are."""
    return _is_camera(source) and len(rows) >= MIN_SHARE * (total - rows[0])


def _sample(columns: Columns, rows: np.ndarray, most: int, version: str) -> Sample:
    """Return what is known of at most so many of the rows, evenly spread over time.

    The answers of any other version count as unknown.
    """
    chosen = rows[np.linspace(0, len(rows) - 1, min(most, len(rows))).round().astype(int)]
    own = np.where(columns["version"][chosen] == version, 1, np.nan)
    decisions = columns["decision"][chosen]
    labels = {f"the decision {decision}": own * (decisions == decision) for decision in DECISIONS}
    labels["an unfamiliar camera"] = own * (1 - columns["familiar"][chosen])
    cells = [cell for cell in columns["appearance"][chosen] if isinstance(cell, bytes)]
    appearances = vectors(cells, VECTOR_LENGTH)
    statistics = dict(zip(APPEARANCE, np.exp(appearances.T[: len(APPEARANCE)]), strict=True))
    return Sample(statistics | {"quality": own * columns["quality"][chosen]}, appearances, labels)


def _changes(old: Sample, new: Sample, alpha: float) -> str:
    """Return what has drifted in plain words, or nothing. Single measures get a third of `alpha`."""
    signals = detect_drift(replace(old, embeddings=np.empty(0)), new, alpha / 3)
    phrases = [_describe(signal) for signal in signals if signal.drifted]
    if look_different(old.embeddings, new.embeddings, 2 * alpha / 3):
        phrases.append("some or all of their photographs look different")
    return "; ".join(phrases)


def _describe(signal: Signal) -> str:
    form = ".0%" if signal.signal.startswith("share") else ".3g"
    return f"the {signal.signal} went from {signal.before:{form}} to {signal.now:{form}}"

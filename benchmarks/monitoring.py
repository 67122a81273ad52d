"""Monitoring on real cameras: python benchmarks/monitoring.py MODEL DATA [--cache DIR] [--keep FILE] [--runs N]

DATA holds odir5k/, idrid-grades/, eyepacs/ and mexico-fundus/, and MODEL has learned from ODIR alone. Each photograph
is read once, and streams are drawn from the results: ODIR's unseen patients are the clinic as it always was, and each
other dataset is a new camera. A new camera is given ODIR's decisions, so that its sicker patients do not betray it.
"""

import argparse
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from decisions import read_eyes, unseen

from ocuflow import load
from ocuflow.explain.overlays import encode_jpeg
from ocuflow.features.graphs import with_feature_cache
from ocuflow.inference.decisions import CLEAR, RETAKE
from ocuflow.inference.familiarity import is_familiar
from ocuflow.inference.model import Model
from ocuflow.inference.preprocessing import Preprocessing
from ocuflow.inference.sources import UNCLEAR
from ocuflow.monitoring.agreement import DISEASED, HEALTHY
from ocuflow.monitoring.alerts import alert_for
from ocuflow.monitoring.changes import Finding, look_for_changes
from ocuflow.monitoring.promises import broken_promises
from ocuflow.monitoring.settings import Monitoring
from ocuflow.monitoring.sources import discover_cameras, match_cameras
from ocuflow.monitoring.stream import with_patients
from ocuflow.records.answers import SAMPLE_CLEARED
from ocuflow.records.photographs import describe_photograph

OLD = "odir5k"
PATIENT_IN_NAME = {"idrid-grades": r"(.+)", "eyepacs": r"(\d+)_", "mexico-fundus": r"(\d+)_"}
PATIENTS_OF_CAMERA = 150
MONDAY = pd.Timestamp("2026-01-05")
WEEKS = 20
WORKDAYS = 5
STEPS = (10, 20, 30, 40, 50)  # photographs of the new camera at which monitoring looks
WEEKLY = 100  # patients, while a new camera arrives
UNNAMED = "without identifiers"
ALIKE = "exported alike"
EXPORTED_SIDE = 320
EXPORTED_PART = 0.8  # of the field's diameter, which no camera has cut
# Whether all files are exported alike, the new camera's share of the patients, and the weeks of answers before it.
SETTINGS = [
    (False, 1, 0),
    (False, 0.2, 0),
    (False, 0.2, 4),
    (False, 0.05, 4),
    (True, 1, 4),
    (True, 0.5, 4),
    (True, 0.2, 4),
]


def read_answers(model: Model, data: Path) -> pd.DataFrame:
    """Return what the server would record of each photograph, as it is and `exported`, with its `dataset`."""
    old = unseen(read_eyes(data / OLD), data / OLD, model).reset_index(drop=True)
    is_healthy = old.findings.map(lambda findings: list(findings) == [model.card.spec.against])
    table = model.table(list(map(str, old.index)), model.read_all(old.path)).drop_duplicates("image", ignore_index=True)
    said = table[["decision", "quality"]].assign(truth=np.where(is_healthy, HEALTHY, DISEASED))
    tables = [said.assign(path=old.path, patient=old.patient.astype(str), dataset=OLD)]
    for dataset, pattern in PATIENT_IN_NAME.items():
        paths = pd.Series(sorted((data / dataset).rglob("*.jp*g")))
        patients = paths.map(lambda path: path.stem).str.extract(pattern)[0]
        chosen = patients.isin(patients.drop_duplicates().sample(PATIENTS_OF_CAMERA, random_state=0))
        borrowed = said.sample(chosen.sum(), random_state=0).set_axis(paths.index[chosen])
        tables.append(borrowed.assign(path=paths, patient=patients, dataset=dataset))
    photographs = pd.concat(tables, ignore_index=True).astype({"decision": object})

    contents = [path.read_bytes() for path in photographs.pop("path")]
    own = with_looks(photographs, contents)
    familiar = is_familiar(model.card.calibration, np.array(own.signature.tolist())).astype(float)
    alike = with_looks(photographs, map(exported, contents))
    # A site whose exports the model does not know would have calibrated it on them.
    return pd.concat([own.assign(familiar=familiar, exported=False), alike.assign(familiar=1.0, exported=True)])


def with_looks(photographs: pd.DataFrame, contents: Iterable[bytes]) -> pd.DataFrame:
    rows = [describe_photograph(content, "fundus") for content in contents]
    appearances = [row.appearance.astype("<f4").tobytes() for row in rows]
    return photographs.assign(signature=[row.signature for row in rows], appearance=appearances)


def exported(content: bytes) -> bytes:
    """Return a photograph's middle as a disc, in a JPEG whose size and quality are the same for all."""
    side = round(EXPORTED_SIDE / EXPORTED_PART)
    margin = (side - EXPORTED_SIDE) // 2
    middle = Preprocessing("fundus", side)(content)[margin:-margin, margin:-margin]
    radius = EXPORTED_SIDE // 2
    disc = cv2.circle(np.zeros_like(middle), (radius, radius), radius, (1, 1, 1), cv2.FILLED)
    return encode_jpeg(middle * disc, 90)


def draw_visits(rng: np.random.Generator, answers: pd.DataFrame, count: int, repeats: bool = True) -> pd.DataFrame:
    """Return the answers of so many patients, with a number for each in `visit`."""
    patients = list(answers.groupby("patient").indices.values())
    drawn = [patients[number] for number in rng.choice(len(patients), count, repeats)]
    visits = np.repeat(np.arange(count), [len(rows) for rows in drawn])
    return answers.iloc[np.concatenate([np.empty(0, int), *drawn])].assign(visit=visits)


def as_stream(rng: np.random.Generator, visits: pd.DataFrame, days: np.ndarray, named: bool = True) -> pd.DataFrame:
    """Return the visits as monitoring reads them, on these working days. Graders do all that is queued."""
    calendar_days = days // WORKDAYS * 7 + days % WORKDAYS
    own_chance = visits.decision.map({CLEAR: SAMPLE_CLEARED, RETAKE: 0}).astype(float).fillna(1)
    chance = 1 - (1 - own_chance).groupby(visits.visit.to_numpy()).transform("prod")
    queued = rng.random(len(days))[visits.visit] < chance
    stream = visits.assign(
        photograph=np.arange(len(visits)),
        time=MONDAY + pd.to_timedelta(calendar_days[visits.visit], unit="D").round("s"),
        version="model",
        patient=(visits.visit + 1) * named,
        is_guess=False,
        chance=chance,
        queued=queued,
        truth=visits.truth.where(queued),
        blind=False,
        blind_sample=False,
    )
    categories = dict.fromkeys(["version", "decision", "truth"], "category")
    return stream.astype(categories).sort_values("time", kind="stable", ignore_index=True)


class Watcher:
    """What the records keep between two runs of monitoring."""

    def __init__(self, promised: dict[str, float]) -> None:
        self.promised = promised
        self.cameras: dict[str, np.ndarray] = {}
        self.alerts: list = []

    def look(self, stream: pd.DataFrame) -> list[Finding]:
        """Return the findings that raise a new alert."""
        signatures = np.array(stream.signature.tolist())
        is_unclear = match_cameras(self.cameras, signatures) == UNCLEAR
        self.cameras |= discover_cameras(self.cameras, signatures[is_unclear], "fundus")
        answers = with_patients(stream.assign(source=pd.Categorical(match_cameras(self.cameras, signatures))))
        findings = look_for_changes(answers[answers.stands_for]).findings
        findings += broken_promises(answers, {"model": self.promised}, Monitoring().margin)
        raised = []
        for finding in findings:
            alert = alert_for(finding, self.alerts)
            if alert:
                self.alerts.append(alert)
                raised.append(finding)
        return raised


def false_alerts(seed: int, old: pd.DataFrame, weekly: int, named: bool, promised: dict[str, float]) -> list[Finding]:
    """Return the alerts of a stream that does not change, with a look after every working day."""
    rng = np.random.default_rng([seed, weekly, named])
    days = np.sort(rng.uniform(0, WEEKS * WORKDAYS, WEEKS * weekly))
    stream = as_stream(rng, draw_visits(rng, old, len(days), repeats=len(days) > old.patient.nunique()), days, named)
    watcher = Watcher(promised)
    raised = []
    for _, of_day in stream.groupby(stream.time.dt.date):
        raised += watcher.look(stream.loc[: of_day.index[-1]])
    return raised


def photographs_to_notice(seed: int, old: pd.DataFrame, new: pd.DataFrame, share: float, weeks: int) -> float:
    """Return the first of `STEPS` at which a camera that sees a share of the patients has raised an alert."""
    rng = np.random.default_rng(seed)
    arrivals = draw_visits(rng, new, max(STEPS), repeats=False)
    places = weeks * WEEKLY + np.cumsum(rng.geometric(share, max(STEPS))) - 1
    others = np.setdiff1d(np.arange(places[-1]), places)
    usual = draw_visits(rng, old, len(others), repeats=len(others) > old.patient.nunique())
    visits = pd.concat([usual.assign(visit=others[usual.visit]), arrivals.assign(visit=places[arrivals.visit])])
    stream = as_stream(rng, visits.reset_index(drop=True), np.arange(places[-1] + 1) * WORKDAYS / WEEKLY)
    rows = np.flatnonzero(stream.dataset != OLD)
    watcher = Watcher({})
    if rows[0]:
        watcher.look(stream.iloc[: rows[0]])
    for count in STEPS:
        if watcher.look(stream.iloc[: rows[count - 1] + 1]):
            return count
    return np.inf


def print_false_alerts(old: pd.DataFrame, promised: dict[str, float], runs: int) -> None:
    print(f"\n| Patients a week | False alerts in each run of {WEEKS} weeks | Kinds |\n|---|---|---|")
    for weekly, note in (10, ""), (100, ""), (100, UNNAMED), (100, ALIKE), (1000, ""):
        answers = old[old.exported == (note == ALIKE)]
        found = [false_alerts(seed, answers, weekly, note != UNNAMED, promised) for seed in range(runs)]
        kinds = Counter(finding.kind for findings in found for finding in findings)
        counts = ", ".join(str(len(findings)) for findings in found)
        print(f"| {weekly:,} {note} | {counts} | {dict(kinds)} |", flush=True)


def print_detection(old: pd.DataFrame, cameras: dict[str, pd.DataFrame], trials: int) -> None:
    print(f"\nTrials of {trials} with an alert within {max(STEPS)} photographs, and the median number")
    print(
        f"| Files | Share of patients | Earlier weeks | {' | '.join(cameras)} |\n|---|---|---|{'---|' * len(cameras)}"
    )
    for is_exported, share, weeks in SETTINGS:
        cells = []
        for new in cameras.values():
            pair = [answers[answers.exported == is_exported] for answers in (old, new)]
            counts = np.array([photographs_to_notice(seed, *pair, share, weeks) for seed in range(trials)])
            cells.append(f"{np.isfinite(counts).sum()}; {np.median(counts):.0f}")
        print(f"| {ALIKE if is_exported else 'their own'} | {share:.0%} | {weeks} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("--cache", type=Path, help="a workspace's work/cache, for its features")
    parser.add_argument("--keep", type=Path, help="a file in which the answers are kept for the next time")
    parser.add_argument("--runs", type=int, default=3, help="of an unchanged stream, at each volume")
    parser.add_argument("--trials", type=int, default=10, help="of a new camera, in each setting")
    arguments = parser.parse_args()

    model = load(arguments.model)
    if arguments.keep and arguments.keep.exists():
        answers = pd.read_parquet(arguments.keep)
    else:
        answers = read_answers(with_feature_cache(model, arguments.cache) if arguments.cache else model, arguments.data)
    if arguments.keep:
        answers.to_parquet(arguments.keep)
    cameras = dict(list(answers.groupby("dataset")))
    old = cameras.pop(OLD)
    print(f"{old.patient.nunique()} unseen ODIR patients")
    if arguments.runs:
        print_false_alerts(old, model.card.calibration.promises.limits, arguments.runs)
    if arguments.trials:
        print_detection(old, cameras, arguments.trials)


if __name__ == "__main__":
    main()

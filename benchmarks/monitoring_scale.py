"""What `ocuflow monitor` costs on many answers: python benchmarks/monitoring_scale.py COUNT [COUNT ...]

The answers are generated, from five cameras over the 24 weeks that a report reads. A tenth of them have a grade.
"""

import os
import subprocess
import sys
import tempfile
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
from sqlalchemy import Table

from ocuflow.core.task_spec import TaskSpec
from ocuflow.grading.tasks import note_task
from ocuflow.inference.cameras import RESOLUTION, SIGNATURE_LENGTH
from ocuflow.records.appearance import VECTOR_LENGTH
from ocuflow.records.grading_tables import Case, Grade
from ocuflow.records.schema import Answer, Photograph, Version, now
from ocuflow.records.store import Records, open_at

TASK = "eyes"
SPEC = TaskSpec("binary", ("glaucoma",), "normal")
PERIOD = timedelta(weeks=23)
BATCH = 50_000


def fill(records: Records, count: int) -> None:
    with records.write() as session:
        promised = {"false_alarms": 0.1, "missed": 0.1}
        session.add(Version(name=f"{TASK}/1", task=TASK, modality="fundus", promised=promised, **asdict(SPEC)))
        note_task(session, TASK, SPEC).last_answer = count
    start = now().replace(tzinfo=None) - PERIOD
    for first in range(0, count, BATCH):
        numbers = np.arange(first, min(first + BATCH, count))
        times = start + pd.to_timedelta(numbers / count * PERIOD.total_seconds(), unit="s")
        add_batch(records, numbers + 1, times.strftime("%Y-%m-%d %H:%M:%S.%f"))


def add_batch(records: Records, ids: np.ndarray, times: pd.Index) -> None:
    rng = np.random.default_rng(ids[0])
    names = ids.astype(str)
    patients = (ids // 2).astype(str)
    signatures = rng.normal(0, 0.03, (len(ids), SIGNATURE_LENGTH))
    signatures[:, RESOLUTION] += 17 + ids // 2 % 5
    appearances = rng.normal(size=(len(ids), VECTOR_LENGTH))
    decisions = rng.choice(["refer", "review", "clear"], len(ids), p=[0.04, 0.02, 0.94])
    chances = np.where(decisions == "clear", 0.04, 1)
    queued = rng.random(len(ids)) < chances
    labels = np.where(decisions == "refer", "glaucoma", "normal")

    who = {"pixels": names, "digest": names, "patient_key": patients, "time": times}
    insert(
        records, Photograph.__table__, id=ids, signature=as_bytes(signatures), appearance=as_bytes(appearances), **who
    )
    both = {"photograph_id": ids, "task": TASK, "decision": decisions}
    said = {"version": f"{TASK}/1", "quality": rng.random(len(ids)), "familiar": True, "time": times}
    empty = {"probabilities": "{}", "positive": "[]", "predicted": "[]"}
    insert(records, Answer.__table__, id=ids, **both, **said, **empty)
    draws = {"visit": patients, "probability": chances, "selected": queued, "arrived_at": times}
    insert(records, Case.__table__, answer_id=ids, **both, **draws)
    graded = {"photograph_id": ids[queued], "key": names[queued], "labels": labels[queued], "graded_at": times[queued]}
    insert(records, Grade.__table__, task=TASK, grader="first", saw_answer=True, origin="worklist", **graded)


def as_bytes(vectors: np.ndarray) -> list[bytes]:
    return [vector.tobytes() for vector in vectors.astype("<f4")]


def insert(records: Records, table: Table, **columns: object) -> None:
    """Add rows as SQLite stores them, since SQLAlchemy would take minutes over a million."""
    defaults = {one.name: one.default.arg for one in table.columns if one.default and one.default.is_scalar}
    rows = pd.DataFrame(defaults | columns)
    statement = f"INSERT INTO {table.name} ({', '.join(rows)}) VALUES ({', '.join('?' * rows.shape[1])})"
    with records.write() as session:
        session.connection().exec_driver_sql(statement, list(zip(*(rows[name].tolist() for name in rows), strict=True)))


def main() -> None:
    print("| Answers | Processor seconds | Peak memory, MB |\n|---|---|---|")
    for count in map(int, sys.argv[1:]):
        with tempfile.TemporaryDirectory() as folder:
            fill(open_at(Path(folder)), count)
            command = [sys.executable, "-m", "ocuflow", "monitor", TASK]
            env = {name: value for name, value in os.environ.items() if not name.startswith("OCUFLOW_")}
            process = subprocess.Popen(
                command, cwd=folder, env=env | {"OCUFLOW_RECORDS": folder}, stdout=subprocess.DEVNULL
            )
            _, status, usage = os.wait4(process.pid, 0)
            if status:
                sys.exit("`ocuflow monitor` failed")
            print(f"| {count:,} | {usage.ru_utime + usage.ru_stime:.1f} | {usage.ru_maxrss / 1024:,.0f} |", flush=True)


if __name__ == "__main__":
    main()

"""How long the review app's requests take with many photographs in the records: python benchmarks/review.py 100000"""

import secrets
import sys
import tempfile
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path

import numpy as np
from fastapi.testclient import TestClient
from sqlalchemy import insert, select
from timing import print_seconds

from ocuflow.core.task_spec import ODIR_FINDINGS
from ocuflow.grading.cases import Holdout, catch_up
from ocuflow.grading.routing import QUEUES, route_visits
from ocuflow.grading.tasks import read_task
from ocuflow.records.grading_tables import Case, Exposure, Grade
from ocuflow.records.schema import Answer, Photograph, Version, now
from ocuflow.records.store import Records, open_at
from ocuflow.server.app import create_app
from ocuflow.server.service import Service

TASK = "odir"
GRADER = "A"
ROUNDS = 5


def record_answers(records: Records, count: int) -> None:
    """Record two eyes of each patient over a year. A fifth are referred, and a tenth left for review."""
    rng = np.random.default_rng(0)
    photographs = []
    answers = []
    for index, decision in enumerate(rng.choice(["refer", "review", "clear"], count, p=[0.2, 0.1, 0.7]).tolist()):
        patient = str(index // 2)
        names = dict.fromkeys(["pixels", "digest", "file", "name"], secrets.token_hex(16))
        eye = ("right", "left")[index % 2]
        photographs.append({"id": index + 1, "patient": patient, "patient_key": patient, "eye": eye, **names})
        chance = 0.1 if decision == "clear" else 1.0
        answers.append(
            {
                "photograph_id": index + 1,
                "task": TASK,
                "version": f"{TASK}/1",
                "time": now() - timedelta(days=365 * (1 - index / count)),
                "decision": decision,
                "risk": rng.random(),
                "predicted": ["glaucoma"] * (decision == "refer"),
                "sample_probability": chance,
                "sampled": rng.random() < chance,
            }
        )
    question = {"kind": "multilabel", "findings": list(ODIR_FINDINGS), "against": "normal"}
    with records.write() as session:
        session.add(Version(name=f"{TASK}/1", task=TASK, modality="fundus", **question))
        session.execute(insert(Photograph), photographs)
        session.execute(insert(Answer), answers)


def grade_older_half(records: Records, count: int) -> None:
    """Let the grader call all these normal, which leaves many that wait for somebody else."""
    with records.write() as session:
        query = select(Case.photograph_id, Case.visit, Case.is_test)
        cases = session.execute(query.where(Case.selected, Case.photograph_id <= count // 2)).all()
        grades = []
        exposures = []
        for photograph, _, is_test in cases:
            who = {"photograph_id": photograph, "grader": GRADER}
            said = {"task": TASK, "labels": "normal", "saw_answer": not is_test, "origin": "worklist"}
            grades.append(who | said | {"key": secrets.token_hex(16)})
            exposures += [] if is_test else [who | {"shown": "answer"}]
        session.execute(insert(Grade), grades)
        session.execute(insert(Exposure), exposures)
        route_visits(session, read_task(session, TASK), [case.visit for case in cases])
    print(f"{count:,} photographs and {len(grades):,} grades")


def processor_seconds(workload: Callable[[], object]) -> float:
    start = time.process_time()
    workload()
    return time.process_time() - start


def main() -> None:
    count = int(sys.argv[1])
    with tempfile.TemporaryDirectory() as folder:
        records = open_at(Path(folder))
        record_answers(records, count)
        holdout = Holdout(lambda photograph: int(photograph.patient) % 5 == 0, "a fifth")
        seconds = processor_seconds(lambda: catch_up(records, TASK, holdout))
        print_seconds("Processor time, once", {"queueing all the answers": [seconds]})
        grade_older_half(records, count)

        client = TestClient(create_app(Service(records, TASK, None)), "http://127.0.0.1")

        def ask(path: str, who: str = GRADER, **body: object) -> dict:
            return client.post(f"/review/{path}", json=body, headers={"X-Grader": who}).raise_for_status().json()

        def grade_next() -> None:
            eye = ask("visit", queue="worklist")["eyes"][0]
            grade = eye | {"key": secrets.token_hex(16), "queue": "worklist", "labels": ["normal"]}
            ask("grades", grades=[grade], grader=GRADER)

        requests = {f"list {queue}": lambda queue=queue: ask("list", queue=queue) for queue in (*QUEUES, "history")}
        requests |= {
            "list second, for another grader": lambda: ask("list", "B", queue="second"),
            "find a patient": lambda: ask("list", queue="history", search="7"),
            "open a blind visit": lambda: ask("visit", queue="blind"),
            "open a visit and grade an eye": grade_next,
            "agreement": lambda: client.get("/review/agreement", headers={"X-Grader": GRADER}).raise_for_status(),
        }
        times = {name: [processor_seconds(request) for _ in range(ROUNDS)] for name, request in requests.items()}
        print_seconds("Processor time of requests", times)


if __name__ == "__main__":
    main()

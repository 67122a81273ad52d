"""Recorded answers made in bulk, without pictures, and grades for them."""

from datetime import UTC, datetime, timedelta

import numpy as np
from sqlalchemy import func, insert, select

from ocuflow.grading.cases import catch_up
from ocuflow.grading.exposures import ANSWER, note_exposure
from ocuflow.grading.grades import Submission, record_grades
from ocuflow.grading.rules import Reading
from ocuflow.grading.tasks import read_task
from ocuflow.inference.cameras import CUT, RESOLUTION, SIGNATURE_LENGTH, UNITS
from ocuflow.records.appearance import VECTOR_LENGTH
from ocuflow.records.grading_tables import Case
from ocuflow.records.schema import Answer, Photograph, Version

TASK = "eyes"
MONDAY = datetime(2026, 3, 2, tzinfo=UTC)
USUAL = {"refer": 0.2, "review": 0.15, "clear": 0.6, "retake": 0.05}
ROUND = "round, 500 px"
WIDE = "wide, 500 px"


class Clinic:
    """Adds patients, each with two eyes that look alike and get the same decision."""

    def __init__(self, records, seed=0):
        self.records = records
        self.rng = np.random.default_rng(seed)

    def see(self, week, patients, version="eyes/1", wide=False, look=0.0, shares=USUAL, familiar=True, **stated):
        """Record so many patients over the weekdays of a week. `look` moves their appearance."""
        rng = self.rng
        with self.records.write() as session:
            question = {"kind": "binary", "findings": ["glaucoma"], "against": "normal", "modality": "fundus"}
            promised = {"false_alarms": 0.1, "missed": 0.1}
            session.merge(Version(name=version, task=TASK, promised=promised, **question))
            number = session.scalar(select(func.max(Photograph.id))) or 0
            photographs = []
            answers = []
            for days in np.sort(rng.uniform(0, 5, patients)):
                time = MONDAY + timedelta(weeks=week, days=days)
                decision = str(rng.choice(list(shares), p=list(shares.values())))
                appearance = rng.normal(look, 1, VECTOR_LENGTH)
                patient = {"patient": f"Patient{number}", "patient_key": f"patient{number}", "basis": "table"}
                for _ in "left", "right":
                    number += 1
                    signature = rng.normal(0, 0.03, SIGNATURE_LENGTH)
                    signature[RESOLUTION] += np.log(500) / UNITS[RESOLUTION]
                    signature[CUT] += 2 * wide
                    file = dict.fromkeys(["pixels", "digest", "file"], f"{number:032x}")
                    looks = {"signature": signature, "appearance": rng.normal(appearance, 0.2) / 10}
                    photographs.append({"id": number, **looks, **file, **patient, **stated})
                    chance = {"clear": 0.2, "retake": 0.0}.get(decision, 1.0)
                    answer = {
                        "photograph_id": number,
                        "task": TASK,
                        "version": version,
                        "time": time,
                        "decision": decision,
                        "predicted": ["glaucoma"] * (decision == "refer"),
                        "quality": rng.uniform(0.5, 1),
                        "familiar": familiar,
                        "sample_probability": chance,
                        "sampled": rng.random() < chance,
                    }
                    answers.append(answer)
            session.execute(insert(Photograph), photographs)
            session.execute(insert(Answer), answers)

    def grade(self, diseased, grader="first", blind=False):
        """Grade the queued eyes that wait. `diseased` has its chance for each decision that is to be graded."""
        catch_up(self.records, TASK)
        with self.records.write() as session:
            waiting = select(Case).filter_by(selected=True, state="ungraded").where(Case.decision.in_(diseased))
            submissions = []
            for case in session.scalars(waiting).all():
                reading = Reading("glaucoma" if self.rng.random() < diseased[case.decision] else "normal")
                submissions.append(
                    Submission(f"grade{case.photograph_id}", case.photograph_id, grader, "worklist", reading)
                )
            if not blind:
                note_exposure(session, grader, [one.photograph for one in submissions], ANSWER)
            record_grades(session, read_task(session, TASK), submissions)

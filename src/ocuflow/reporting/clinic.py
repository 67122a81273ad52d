"""The clinician's page for a batch of predictions."""

from collections import defaultdict
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from ocuflow.core.task_spec import TaskSpec
from ocuflow.explain.explanations import Explanations
from ocuflow.inference.patients import PERHAPS_INCOMPLETE, UNKNOWN_PATIENT, group_names
from ocuflow.reporting.pages import write_page

Row: TypeAlias = dict[str, Any]

EYE_ORDER = {"right": 0, "left": 1}  # as the patient faces the examiner
NO_FINDING, NOT_ALL_GRADED, HAS_FINDING = range(3)  # the highest is shown first


def write_clinic_page(
    path: Path, table: pd.DataFrame, people: pd.DataFrame, patients: pd.DataFrame, explained: Explanations
) -> None:
    """Write a card for each row of `patients`, a per-patient table. `people` has each image's patient and eye."""
    card = explained.explainer.card
    spec = card.spec
    diseases = [spec.findings[column] for column in spec.abnormal]
    images = _images(table, people, diseases, explained)

    images_by_patient = defaultdict(list)
    for image, patient in group_names(people.index.to_series(), people.patient).items():
        images_by_patient[patient].append(images[image])
    cards = [_patient(row, images_by_patient[row["patient"]], diseases, spec) for row in _rows(patients)]
    # A stray file is listed, but is no patient.
    cards = [patient for patient in cards if patient["identified"] or patient["graded"]]
    write_page(
        path,
        "patients.html",
        card=card,
        model=explained.explainer.model.name,
        method=explained.explainer.method,
        diseases=[disease for disease in diseases if disease not in card.calibration.unjudged],
        patients=sorted(cards, key=lambda patient: patient["urgency"], reverse=True),
        refused=[image for image in images.values() if image["status"] != "ok"],
    )


def _rows(table: pd.DataFrame) -> list[Row]:
    """Return a table's rows as dictionaries, with None for an empty cell."""
    return table.astype(object).where(table.notna(), None).to_dict("records")


def _images(table: pd.DataFrame, people: pd.DataFrame, diseases: list[str], explained: Explanations) -> dict[str, Row]:
    """Return what the page shows of each image, by its name."""
    answers_by_image = defaultdict(list)
    for row in _rows(table):
        answers_by_image[row["image"]].append(row | {"flagged": row["positive"] and row["finding"] in diseases})
    patients = people.patient.to_dict()
    eyes = people.eye.to_dict()

    images = {}
    for name, answers in answers_by_image.items():
        if explained.explainer.card.spec.kind != "ordinal":
            answers.sort(key=lambda answer: -(answer["probability"] or 0))
        findings = [str(answer["finding"]) for answer in answers if (name, answer["finding"]) in explained.heatmaps]
        images[name] = {
            "name": name,
            "status": answers[0]["status"],
            "reason": answers[0]["reason"],
            "patient": patients.get(name, ""),
            "eye": eyes.get(name, ""),
            "photo": explained.photos.get(name),
            "answers": answers,
            "heatmaps": {finding: explained.heatmaps[name, finding] for finding in findings},
        }
    return images


def _patient(row: Row, images: list[Row], diseases: list[str], spec: TaskSpec) -> Row:
    """Return a patient's card. It names the diseases that the per-patient table does, the most probable first."""
    images = sorted(images, key=lambda image: EYE_ORDER.get(image["eye"], len(EYE_ORDER)))
    graded = [image for image in images if image["status"] == "ok"]
    ungraded = [image for image in images if image["status"] != "ok"]
    highest = dict.fromkeys(diseases, 0.0)
    for image in graded:
        for answer in image["answers"]:
            if answer["finding"] in highest:
                highest[answer["finding"]] = max(highest[answer["finding"]], answer["probability"] or 0)

    findings = [finding for finding in row["positive"].split(";") if finding in diseases]
    findings.sort(key=lambda finding: -highest[finding])
    if findings:
        grade = spec.findings.index(findings[0]) if spec.kind == "ordinal" else 0
        urgency = (HAS_FINDING, grade, highest[findings[0]])
    else:
        urgency = (NOT_ALL_GRADED if ungraded else NO_FINDING, 0, max(highest.values(), default=0))
    return {
        "name": row["patient"],
        "identified": bool(images[0]["patient"]),
        "status": row["status"],
        "notes": [note for note in (UNKNOWN_PATIENT, PERHAPS_INCOMPLETE) if note in row["caveat"]],
        "graded": graded,
        "ungraded": ungraded,
        "findings": findings,
        "urgency": urgency,
    }

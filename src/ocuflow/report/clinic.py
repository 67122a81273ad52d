"""The clinician's page for a batch of predictions."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import pandas as pd

from ocuflow.explain.predictions import Explanations
from ocuflow.report.pages import write_page
from ocuflow.runtime.question import Question

EYE_ORDER = {"right": 0, "left": 1}  # as the patient faces the examiner


def write_clinic_page(path: Path, table: pd.DataFrame, people: pd.DataFrame, explained: Explanations) -> None:
    """`table` has a `name` to show for each image, and `people` each image's patient and eye."""
    card, question = explained.explainer.card, explained.explainer.card.question
    diseases = [question.findings[column] for column in question.marked]
    rows: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for row in table.astype(object).where(table.notna(), None).to_dict("records"):
        rows[row["image"]].append(row | {"flagged": row["positive"] and row["finding"] in diseases})
    images: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for (name, answers), patient, eye in zip(rows.items(), people.patient, people.eye, strict=True):
        answers = answers if question.kind == "ordinal" else sorted(answers, key=lambda a: -(a["probability"] or 0))
        heats = {
            a["finding"]: explained.heats[key] for a in answers if (key := (name, a["finding"])) in explained.heats
        }
        shown = {"eye": eye, "photo": explained.photos.get(name), "answers": answers, "heats": heats}
        images[f"Patient {patient}" if patient else answers[0]["name"]].append(answers[0] | shown)
    patients = [_patient(name, own, question) for name, own in images.items()]
    write_page(
        path,
        "patients.html",
        card=card,
        model=explained.explainer.model.name,
        method=explained.explainer.method,
        diseases=diseases,
        patients=sorted((one for one in patients if one["images"]), key=lambda one: one["urgency"], reverse=True),
        refused=[image for own in images.values() for image in own if image["status"] != "ok"],
    )


def _patient(name: str, images: list[dict[str, Any]], question: Question) -> dict[str, Any]:
    graded = sorted((image for image in images if image["status"] == "ok"), key=lambda i: EYE_ORDER.get(i["eye"], 2))

    def weight(answer: dict[str, Any]) -> tuple[int, float]:
        return question.findings.index(answer["finding"]) * (question.kind == "ordinal"), answer["probability"]

    answers = sorted((answer for image in graded for answer in image["answers"]), key=weight, reverse=True)
    flagged, lacking = [answer for answer in answers if answer["flagged"]], len(images) - len(graded)
    nearest = max(
        (a["probability"] for a in answers if question.findings.index(a["finding"]) in question.marked), default=0
    )
    return {
        "name": name,
        "images": graded,
        "lacking": lacking,
        "findings": list(dict.fromkeys(answer["finding"] for answer in flagged)),
        "urgency": (2, *weight(flagged[0])) if flagged else (int(lacking > 0), 0, nearest),
    }

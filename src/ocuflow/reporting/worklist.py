"""The worklist: a batch's decisions, patient by patient, as a page for clinicians and photographers."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from ocuflow.core.task_spec import TaskSpec
from ocuflow.data.fetching import delivered, is_stream
from ocuflow.explain.explanations import GradedFile
from ocuflow.inference.card import Card
from ocuflow.inference.decisions import BEHIND_LENS, CLEAR, REFER, RETAKE, REVIEW
from ocuflow.inference.familiarity import UNFAMILIAR
from ocuflow.inference.listing import as_text
from ocuflow.inference.patients import PERHAPS_INCOMPLETE, UNKNOWN_PATIENT, group_names
from ocuflow.reporting.clinical_names import clinical_names
from ocuflow.reporting.pages import write_page
from ocuflow.reporting.photographs import gather_photographs, remove_unused_copies, svg_paths

Row: TypeAlias = dict[str, Any]

DECISION_ORDER = (REFER, REVIEW, RETAKE, CLEAR)  # what needs a clinician comes first
EYE_ORDER = ("right", "left", "")  # as the patient faces the examiner
OPAQUE_LENS = "The lens hides the retina, so no retinal finding is named or ruled out."


@dataclass(frozen=True)
class ImageEntry:
    name: str
    patient: str  # empty if nothing says
    eye: str
    decision: str
    quality: float | None
    reason: str  # for a retake, for doubting the camera, or for giving no answer on the retina
    probabilities: dict[str, float | None]  # by finding, and None where the model does not say; a retake has none
    findings: list[str]  # those that it is referred for, or the one that is suspected under review


@dataclass(frozen=True)
class PatientEntry:
    name: str
    decision: str
    findings: list[str]  # those that the patient is referred for, the most probable first
    missing_eye: str  # as in the per-patient table
    notes: list[str]
    images: list[ImageEntry]

    @property
    def identified(self) -> bool:
        return bool(self.images[0].patient)

    @property
    def retakes(self) -> list[ImageEntry]:
        return [image for image in self.images if image.decision == RETAKE]

    @property
    def probabilities(self) -> dict[str, float]:
        """The highest probability of each finding that is named or suspected in some image."""
        return _highest_probabilities(self.images)


@dataclass(frozen=True)
class Worklist:
    card: Card
    model: str
    patients: list[PatientEntry]  # the most urgent first
    retakes: list[ImageEntry]  # by patient and eye


def build_worklist(card: Card, table: pd.DataFrame, people: pd.DataFrame, patients: pd.DataFrame) -> Worklist:
    """Return an entry for each row of `patients`, a per-patient table. `people` has each image's patient and eye."""
    spec = card.spec
    rows_by_image = defaultdict(list)
    for row in _rows(table):
        rows_by_image[row["image"]].append(row)
    persons = people[["patient", "eye"]].to_dict("index")
    images = {name: _image_entry(rows, persons.get(name, {}), spec) for name, rows in rows_by_image.items()}

    images_by_patient = defaultdict(list)
    for image, patient in group_names(people.index.to_series(), people.patient).items():
        images_by_patient[patient].append(images[image])
    rows = sorted(_rows(patients), key=lambda row: _urgency(row, spec))
    entries = [_patient_entry(row, images_by_patient[row["patient"]]) for row in rows]

    retakes = [image for image in images.values() if image.decision == RETAKE]
    retakes.sort(key=lambda image: (not image.patient, _natural_order(image.patient), EYE_ORDER.index(image.eye)))
    return Worklist(card, table.model.iloc[0], entries, retakes)


def write_worklist(
    location: str, worklist: Worklist, files: Mapping[str, GradedFile], endpoint_url: str | None = None
) -> list[str]:
    """Write the page to a file, a stream or S3, and return a sentence if it needs a folder beside it."""
    images = [image for patient in worklist.patients for image in patient.images]
    files = {image.name: files[image.name] for image in images if image.name in files}
    heatmaps = {}
    for image in images:
        stored = files[image.name].heatmaps if image.name in files else {}
        heatmaps[image.name] = {finding: svg_paths(stored[finding]) for finding in image.findings if finding in stored}

    spec = worklist.card.spec
    diseases = [spec.findings[column] for column in spec.abnormal]
    one_eyed = [patient for patient in worklist.patients if patient.missing_eye in ("left", "right")]
    with delivered(location, endpoint_url) as path:
        folder = _folder_beside(location, path)
        photographs = gather_photographs(files, folder)
        is_linked = any(photograph.link for photograph in photographs.values())
        folder_name = as_text(Path(folder.name)) if folder and is_linked else ""
        write_page(
            path,
            "worklist.html",
            worklist=worklist,
            made=datetime.now().astimezone(),
            names=clinical_names(spec, worklist.card.task),
            diseases=[disease for disease in diseases if disease not in worklist.card.calibration.unjudged],
            by_decision={decision: _with_decision(worklist, decision) for decision in DECISION_ORDER},
            by_finding=Counter(finding for patient in worklist.patients for finding in patient.probabilities),
            one_eyed=sorted(one_eyed, key=lambda patient: _natural_order(patient.name)),
            images=images,
            photographs=photographs,
            attachments={image: f"full-size-{number}" for number, image in enumerate(photographs)},
            heatmaps=heatmaps,
            folder=folder_name,
        )
    if folder:
        remove_unused_copies(folder, photographs.values())
    return [f"The page's full-size photographs are in {folder_name}/; keep that beside it."] if folder_name else []


def _folder_beside(location: str, path: Path) -> Path | None:
    """Return the folder for a page's photographs, or None if it can have none."""
    folder = path.with_name(f"{path.stem}_files")
    if location.startswith("s3://") or is_stream(location) or folder.is_file():
        return None
    return folder


def _with_decision(worklist: Worklist, decision: str) -> list[PatientEntry]:
    return [patient for patient in worklist.patients if patient.decision == decision]


def _rows(table: pd.DataFrame) -> list[Row]:
    """Return a table's rows as dictionaries, with None for an empty cell."""
    return table.astype(object).where(table.notna(), None).to_dict("records")


def _image_entry(rows: list[Row], person: Row, spec: TaskSpec) -> ImageEntry:
    """Return the entry for one image's rows of results.csv."""
    first = rows[0]
    answers = [] if first["decision"] == RETAKE else rows
    if spec.kind != "ordinal":
        answers = sorted(answers, key=lambda row: -(_probability(row) or 0))
    return ImageEntry(
        name=first["image"],
        patient=person.get("patient", ""),
        eye=person.get("eye", ""),
        decision=first["decision"],
        quality=first["quality"],
        reason=_reason(rows),
        probabilities={row["finding"]: _probability(row) for row in answers},
        findings=_findings(answers, first["decision"], spec),
    )


def _reason(rows: list[Row]) -> str:
    if rows[0]["decision"] == RETAKE:
        return rows[0]["reason"] or ""
    if any(row["reason"] == UNFAMILIAR for row in rows):
        return UNFAMILIAR
    return OPAQUE_LENS if any(row["reason"] == BEHIND_LENS for row in rows) else ""


def _probability(row: Row) -> float | None:
    """Return None for a finding that is neither named nor ruled out, as behind an opaque lens."""
    return None if row["positive"] is None else row["probability"]


def _findings(rows: list[Row], decision: str, spec: TaskSpec) -> list[str]:
    if decision == REFER:
        return [row["finding"] for row in rows if row["positive"]]
    diseases = [spec.findings[column] for column in spec.abnormal]
    candidates = [row for row in rows if row["finding"] in diseases and _probability(row) is not None]
    if decision != REVIEW or not candidates:
        return []
    likeliest = max(candidates, key=lambda row: (bool(row["predicted"]), row["probability"]))
    return [likeliest["finding"]]


def _highest_probabilities(images: list[ImageEntry]) -> dict[str, float]:
    highest: dict[str, float] = {}
    for image in images:
        for finding in image.findings:
            highest[finding] = max(highest.get(finding, 0), image.probabilities[finding] or 0)
    return highest


def _patient_entry(row: Row, images: list[ImageEntry]) -> PatientEntry:
    highest = _highest_probabilities(images)
    findings = [finding for finding in row["positive"].split(";") if finding]
    return PatientEntry(
        name=row["patient"],
        decision=row["decision"],
        findings=sorted(findings, key=lambda finding: -highest.get(finding, 0)),
        missing_eye=row["missing_eye"] or "",
        notes=[note for note in (UNKNOWN_PATIENT, PERHAPS_INCOMPLETE) if note in row["caveat"]],
        images=sorted(images, key=lambda image: EYE_ORDER.index(image.eye)),
    )


def _urgency(row: Row, spec: TaskSpec) -> tuple[int, int, float]:
    """Sort by decision, then by the highest grade, then by the highest risk."""
    grade = spec.findings.index(row["positive"]) if spec.kind == "ordinal" and row["positive"] else 0
    return DECISION_ORDER.index(row["decision"]), -grade, -(row["risk"] or 0)


def _natural_order(name: str) -> str:
    """Sort patient 9 before patient 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(64), name.casefold())

"""From a row per image and finding to a row per patient."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from posixpath import dirname

import numpy as np
import pandas as pd

from ocuflow.core.errors import OcuflowError
from ocuflow.core.task_spec import ODIR_FINDINGS, TaskSpec
from ocuflow.inference.both_eyes import combine_eyes
from ocuflow.inference.decisions import DECISIONS, RETAKE, is_disease
from ocuflow.inference.familiarity import UNFAMILIAR
from ocuflow.inference.headers import Header
from ocuflow.inference.people import identify

PATIENTS_START = ["patient", "status", "images", "graded", "positive"]  # a column for each finding follows
PATIENTS_END = ["model", "caveat", "reason", "decision", "risk", "predicted", "missing_eye"]
SUBMISSION = ["ID", *"NDGCAHMO"]

UNKNOWN_PATIENT = "The patient of this file cannot be told, so it stands alone."
PERHAPS_INCOMPLETE = (
    "Only one image is known to be this patient's, and a file beside it, perhaps theirs, was not graded."
)
MISSING_EYE = {
    "left": "there is no image of the left eye",
    "right": "there is no image of the right eye",
    "one": "there is an image of only one eye",
}


def find_people(
    headers: Mapping[str, Header], pattern: str | None, spec: TaskSpec, unreadable: Collection[str] = ()
) -> pd.DataFrame:
    """Return the `patient` and `eye` of each image in `headers`, indexed by image. They are empty if nothing says."""
    columns = {
        "image": list(headers),
        "header_patient": [header.patient for header in headers.values()],
        "header_issuer": [header.issuer for header in headers.values()],
        "header_eye": [header.eye for header in headers.values()],
        "unreadable": [image in unreadable for image in headers],
    }
    labels = [label for label in (*spec.findings, spec.against) if label]
    return identify(pd.DataFrame(columns, index=list(headers)), pattern, labels)


def require_patients(patients: pd.Series) -> None:
    """Raise an `OcuflowError` if there are images, by which `patients` is indexed, and none has a patient."""
    if len(patients) and (patients == "").all():
        raise OcuflowError(f"{patients.index[0]}: cannot tell its patient; give --patient-pattern, as in '^(\\d+)_'")


def group_names(images: pd.Series, patients: pd.Series) -> pd.Series:
    """Return each image's patient, or the image's own name where the patient is empty."""
    own_names = images.mask(images.isin(patients), "./" + images)  # a file called 17 need not be patient 17's
    return patients.mask(patients == "", own_names)


def per_patient(
    table: pd.DataFrame,
    patients: pd.Series,
    spec: TaskSpec,
    eyes: pd.Series | None = None,
    both_eyes: Sequence[Sequence[float]] = (),
) -> pd.DataFrame:
    """Return a row for each of `patients`, which names the patient of each row in `table` or is empty.

    `eyes` likewise has each row's side, and `both_eyes` is `Calibration.both_eyes`. A patient's decision is the most
    urgent of their images'. A patient with an image that was not graded is `incomplete`, and keeps only the diseases
    found: the missing eye could hold any of the others, so neither they nor health get a probability.
    """
    table = _with_people(table, patients, eyes)
    images = table.drop_duplicates("image").assign(graded=lambda rows: rows.status == "ok")
    by_patient = images.groupby("patient")
    result = by_patient.agg(images=("image", "size"), graded=("graded", "sum"), model=("model", "first"))
    is_complete = (result.graded == result.images).to_numpy()
    result["status"] = np.select([is_complete, result.graded > 0], ["ok", "incomplete"], "ungradable")
    urgency = images.decision.map(DECISIONS.index).groupby(images.patient).min()
    result["decision"] = [DECISIONS[rank] for rank in urgency]

    graded = table[table.status == "ok"]
    probabilities, predicted = _combine_images(graded, result.index, spec, both_eyes)
    needs_retake = result.index.isin(images.patient[images.decision == RETAKE])
    predicted[needs_retake] &= is_disease(spec)
    probabilities[~is_complete[:, None] & ~predicted] = np.nan

    columns = probability_columns(spec)
    result[columns] = probabilities
    result["positive"] = _joined(_positive(graded, result.index, spec), spec)
    result["predicted"] = _joined(predicted, spec)
    result["risk"] = by_patient.risk.max()
    result["missing_eye"] = _missing_eyes(images)
    result["caveat"] = _caveats(images)
    result["reason"] = _reasons(images, result.missing_eye, set(table.patient[table.reason == UNFAMILIAR]))
    return result.reset_index()[[*PATIENTS_START, *columns, *PATIENTS_END]]


def probability_columns(spec: TaskSpec) -> list[str]:
    """Return each finding's column in `per_patient`: its name, with `_probability` added if that is taken."""
    fixed = {*PATIENTS_START, *PATIENTS_END}
    columns: list[str] = []
    for finding in spec.findings:
        column = finding
        while column in fixed or (column != finding and column in spec.findings):
            column += "_probability"
        columns.append(column)
    return columns


def _with_people(table: pd.DataFrame, patients: pd.Series, eyes: pd.Series | None) -> pd.DataFrame:
    names = group_names(table.image, patients)
    return table.assign(patient=names, known=patients != "", eye="" if eyes is None else eyes)


def _joined(chosen: np.ndarray, spec: TaskSpec) -> list[str]:
    findings = np.array(spec.findings)
    return [";".join(findings[row]) for row in chosen]


def _positive(graded: pd.DataFrame, patients: pd.Index, spec: TaskSpec) -> np.ndarray:
    """Return the diseases that any of a patient's images is referred for. Of grades, only the highest is named."""
    width = len(spec.findings)
    positive = np.zeros((len(patients), width), bool)
    by_image = graded.positive.to_numpy(bool, na_value=False).reshape(-1, width)
    np.logical_or.at(positive, patients.get_indexer(graded.patient.iloc[::width]), by_image)
    if spec.kind == "ordinal":
        positive &= positive.cumsum(axis=1) == positive.sum(axis=1, keepdims=True)
    return positive


def _combine_images(
    graded: pd.DataFrame, patients: pd.Index, spec: TaskSpec, both_eyes: Sequence[Sequence[float]]
) -> tuple[np.ndarray, np.ndarray]:
    """Return each patient's probabilities and labels. `graded` has a row for every finding of each image, in order."""
    width = len(spec.findings)
    images = graded.iloc[::width]
    own_probabilities = graded.probability.to_numpy(float, na_value=np.nan).reshape(-1, width)
    image_probabilities = combine_eyes(
        spec, both_eyes, own_probabilities, images.patient.to_numpy(), images.eye.to_numpy()
    )
    image_y_pred = graded.predicted.to_numpy(bool, na_value=False).reshape(-1, width)
    rows_by_patient = defaultdict(list)
    for row, patient in enumerate(patients.get_indexer(images.patient)):
        rows_by_patient[patient].append(row)

    combine = {"ordinal": _highest_grade, "multiclass": _worse_eye}.get(spec.kind, _either_eye)
    probabilities = np.full((len(patients), width), np.nan)
    y_pred = np.zeros((len(patients), width), bool)
    for patient, rows in rows_by_patient.items():
        probabilities[patient], y_pred[patient] = combine(image_probabilities[rows], image_y_pred[rows], spec)
    return probabilities, y_pred


def _either_eye(probabilities: np.ndarray, y_pred: np.ndarray, spec: TaskSpec) -> tuple[np.ndarray, np.ndarray]:
    """Return the prediction of a disease if any image has it, and of health only if all have."""
    is_health = np.arange(len(spec.findings)) == spec.healthy
    return (
        np.where(is_health, probabilities.min(axis=0), probabilities.max(axis=0)),
        np.where(is_health, y_pred.all(axis=0), y_pred.any(axis=0)),
    )


def _highest_grade(probabilities: np.ndarray, y_pred: np.ndarray, spec: TaskSpec) -> tuple[np.ndarray, np.ndarray]:
    """Return the prediction for the image of the highest grade; among equals, of the highest expected grade."""
    expected_grades = np.nansum(probabilities * np.arange(len(spec.findings)), axis=1)
    worst = np.lexsort((expected_grades, y_pred.argmax(axis=1)))[-1]
    return probabilities[worst], y_pred[worst]


def _worse_eye(probabilities: np.ndarray, y_pred: np.ndarray, spec: TaskSpec) -> tuple[np.ndarray, np.ndarray]:
    """Return the prediction for the image most surely diseased. Another image's disease is named too."""
    is_diseased = y_pred[:, spec.abnormal].any(axis=1)
    risks = np.nansum(probabilities[:, spec.abnormal], axis=1)
    worst = np.lexsort((risks, is_diseased))[-1]
    highest, patient_y_pred = _either_eye(probabilities, y_pred, spec)
    return np.where(patient_y_pred & ~y_pred[worst], highest, probabilities[worst]), patient_y_pred


def _caveats(images: pd.DataFrame) -> pd.Series:
    folders = images.image.map(dirname)
    has_stray_file = folders.isin(folders[~images.known & ~images.graded])
    is_only_image = ~images.patient.duplicated(keep=False)
    notes = np.select(
        [~images.known, has_stray_file & is_only_image & images.graded], [UNKNOWN_PATIENT, PERHAPS_INCOMPLETE], ""
    )
    caveats = pd.Series([f"{note} {caveat}".strip() for note, caveat in zip(notes, images.caveat, strict=True)])
    return caveats.groupby(images.patient.to_numpy()).first()


def _missing_eyes(images: pd.DataFrame) -> pd.Series:
    """Return, by patient, a key of MISSING_EYE if the images surely show one eye only, and else an empty text."""
    by_patient = images.assign(left=images.eye == "left", right=images.eye == "right").groupby("patient")
    count = by_patient.size()
    only = [by_patient.right.all(), by_patient.left.all(), (count == 1) & by_patient.known.all()]
    return pd.Series(np.select(only, ["left", "right", "one"], ""), count.index)


def _reasons(images: pd.DataFrame, missing_eyes: pd.Series, unfamiliar: Collection[str]) -> list[str]:
    """Return each patient's reasons: for every retake, for a review because of the camera, and an eye with no image."""
    reasons = defaultdict(list)
    for image in images[images.decision == RETAKE].to_dict("records"):
        reasons[image["patient"]].append(f"{image['image']}: {image['reason']}")
    for patient in unfamiliar:
        reasons[patient].append(UNFAMILIAR)
    for patient, eye in missing_eyes[missing_eyes != ""].items():
        reasons[patient].append(MISSING_EYE[eye])
    return ["; ".join(reasons[patient]) for patient in missing_eyes.index]


def require_odir(spec: TaskSpec) -> None:
    lacking = [finding for finding in ODIR_FINDINGS if finding not in spec.findings]
    if lacking:
        raise OcuflowError(f"an ODIR submission needs all eight findings, and this model lacks {', '.join(lacking)}")


def odir_submission(
    table: pd.DataFrame,
    patients: pd.Series,
    spec: TaskSpec,
    eyes: pd.Series | None = None,
    both_eyes: Sequence[Sequence[float]] = (),
) -> pd.DataFrame:
    """Return the ODIR-2019 challenge's file, from the arguments of `per_patient`.

    It has no column for a status and wants a number in every cell. So an incomplete patient gets the graded images'
    probabilities of disease, and 0 for normal. A patient with no graded image gets none.
    """
    table = _with_people(table, patients, eyes)
    names = pd.Index(sorted(set(table.patient), key=lambda name: name.zfill(20)), name="ID")
    is_graded = table.status == "ok"
    probabilities, _ = _combine_images(table[is_graded], names, spec, both_eyes)
    rows = pd.DataFrame(probabilities, names, spec.findings)[list(ODIR_FINDINGS)]
    rows.loc[names.isin(table.patient[is_graded]) & names.isin(table.patient[~is_graded]), "normal"] = 0.0
    return rows.reset_index().set_axis(SUBMISSION, axis=1)

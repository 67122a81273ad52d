"""From a row per image and finding to a row per patient."""

from pathlib import Path

import pandas as pd

from ocuflow.data.headers import read_header
from ocuflow.data.sources.names import identify
from ocuflow.errors import OcuflowError
from ocuflow.evaluation.names import ODIR_FINDINGS
from ocuflow.evaluation.odir import by_patient
from ocuflow.runtime.question import Question


def find_people(table: pd.DataFrame, pattern: str | None) -> pd.DataFrame:
    """Each image's patient and eye, from the file's name or else its DICOM header. Empty where neither says."""
    images = table.drop_duplicates("image").set_index("image", drop=False)
    people = identify(images.image.astype(str), pattern)
    for image in images.image[(people.patient == "") & (images.status != "unreadable")]:
        header = read_header(Path(image).read_bytes())
        people.loc[image] = header.patient, people.eye[image] or header.eye
    return people


def find_patients(table: pd.DataFrame, pattern: str | None) -> pd.Series:
    """Each row's patient. Empty only for an image not graded."""
    patients = table.image.map(find_people(table, pattern).patient)
    if (unnamed := table.image[(patients == "") & (table.status == "ok")]).size:
        raise OcuflowError(f"{unnamed.iloc[0]}: cannot tell its patient; give --patient-pattern, as in '^(\\d+)_'")
    return patients


def per_patient(table: pd.DataFrame, patients: pd.Series, question: Question) -> pd.DataFrame:
    """A probability per finding, and the findings called. A patient with an image that could not be graded
    is `incomplete`, and never called healthy."""
    table = table.assign(patient=patients)[patients != ""]
    images = table.drop_duplicates("image").assign(graded=lambda rows: rows.status == "ok")
    result = images.groupby("patient").agg(images=("image", "size"), graded=("graded", "sum"))
    status = pd.Series("incomplete", result.index).mask(result.graded == result.images, "ok")
    result.insert(0, "status", status.mask(result.graded == 0, "ungradable"))

    graded, findings = table[table.status == "ok"], list(question.findings)
    codes, names = pd.factorize(graded.patient.iloc[:: len(findings)])

    def combine(column: str, dtype: type) -> pd.DataFrame:
        values = graded[column].to_numpy(dtype).reshape(-1, len(findings))
        return pd.DataFrame(by_patient(values, codes, question.healthy), names, findings)

    calls = combine("positive", bool)
    if question.healthy is not None:
        calls[question.against] &= result.status[names] == "ok"
    result["positive"] = pd.Series([";".join(calls.columns[row]) for row in calls.to_numpy()], names, dtype=str)
    models = images.groupby("patient")[["model", "caveat"]].first()
    return pd.concat([result, combine("probability", float), models], axis=1).rename_axis("patient").reset_index()


def require_odir(question: Question) -> None:
    if lacking := [finding for finding in ODIR_FINDINGS if finding not in question.findings]:
        raise OcuflowError(f"an ODIR submission needs all eight findings, and this model lacks {', '.join(lacking)}")


def odir_submission(patients: pd.DataFrame) -> pd.DataFrame:
    """The ODIR-2019 challenge's file. A patient with no gradable image has no probabilities."""
    ordered = patients.sort_values("patient", key=lambda ids: ids.str.zfill(20))
    return ordered[["patient", *ODIR_FINDINGS]].set_axis(["ID", *"NDGCAHMO"], axis=1)

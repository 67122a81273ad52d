"""A patient's row from the rows of their images."""

import pandas as pd
import pytest

from ocuflow.core.task_spec import ODIR_FINDINGS, TaskSpec
from ocuflow.inference.patients import PERHAPS_INCOMPLETE, UNKNOWN_PATIENT, odir_submission, per_patient

GRADES = TaskSpec("ordinal", ("dr_0", "dr_1", "dr_2"))
CLASSES = TaskSpec("multiclass", ("amd", "normal", "glaucoma"), "normal")
LABELS = TaskSpec("multilabel", ("normal", "amd", "glaucoma"), "normal")
BINARY = TaskSpec("binary", ("amd",), "normal")


def results(spec, eyes):
    """A table from each image's probabilities, which are None for an image that was not graded."""
    rows = []
    for image, probabilities in eyes.items():
        if probabilities is None:
            rows.append({"image": image, "status": "unreadable", "reason": "empty file"})
            continue
        least = max(probabilities) if spec.exclusive else 0.5
        for finding, p in zip(spec.findings, probabilities, strict=True):
            rows.append({"image": image, "status": "ok", "finding": finding, "probability": p, "positive": p >= least})
    table = pd.DataFrame(rows, columns=["image", "status", "finding", "probability", "positive", "reason"])
    return table.astype({"probability": float, "positive": "boolean"}).assign(model="m", caveat="")


@pytest.mark.parametrize(
    ("spec", "left", "right", "expected"),
    [
        (GRADES, [0.8, 0.1, 0.1], [0.1, 0.2, 0.7], ["ok", "dr_2", 0.1, 0.2, 0.7]),
        (GRADES, [0.1, 0.5, 0.4], [0.4, 0.5, 0.1], ["ok", "dr_1", 0.1, 0.5, 0.4]),
        (GRADES, [0.5, 0.1, 0.4], [0.4, 0.6, 0.0], ["ok", "dr_1", 0.4, 0.6, 0.0]),
        (GRADES, [0.8, 0.1, 0.1], None, ["incomplete", "", "", "", ""]),
        (GRADES, [0.1, 0.7, 0.2], None, ["incomplete", "dr_1", "", 0.7, ""]),
        (CLASSES, [0.1, 0.7, 0.2], [0.6, 0.3, 0.1], ["ok", "amd", 0.6, 0.3, 0.1]),
        (CLASSES, [0.1, 0.7, 0.2], [0.3, 0.6, 0.1], ["ok", "normal", 0.3, 0.6, 0.1]),
        (CLASSES, [0.1, 0.1, 0.8], [0.6, 0.3, 0.1], ["ok", "amd;glaucoma", 0.6, 0.1, 0.8]),
        (CLASSES, [0.1, 0.7, 0.2], None, ["incomplete", "", "", "", ""]),
        (LABELS, [0.9, 0.1, 0.2], [0.2, 0.8, 0.1], ["ok", "amd", 0.2, 0.8, 0.2]),
        (LABELS, [0.2, 0.8, 0.1], None, ["incomplete", "amd", "", 0.8, ""]),
        (BINARY, [0.1], [0.2], ["ok", "", 0.2]),
        (BINARY, [0.1], None, ["incomplete", "", ""]),
        (BINARY, [0.9], None, ["incomplete", "amd", 0.9]),
        (BINARY, None, None, ["ungradable", "", ""]),
    ],
)
def test_two_eyes_make_one_answer(spec, left, right, expected):
    for eyes in {"1l": left, "1r": right}, {"1r": right, "1l": left}:
        table = results(spec, eyes)
        [row] = per_patient(table, table.image.str[0], spec).astype(object).fillna("").to_dict("records")
        assert [row[column] for column in ("status", "positive", *spec.findings)] == expected
        assert ("1r: empty file" in row["reason"]) == (right is None)


def test_a_finding_never_takes_another_columns_name():
    spec = TaskSpec("multilabel", ("positive", "positive_probability", "status", "patient"))
    table = results(spec, {"1l": [0.9, 0.1, 0.2, 0.3]})
    rows = per_patient(table, table.image.str[0], spec)
    assert rows.columns.is_unique
    assert rows.iloc[0, :9].tolist() == ["1", "ok", 1, 1, "positive", 0.9, 0.1, 0.2, 0.3]
    assert rows.positive_probability[0] == 0.1
    assert rows.status_probability[0] == 0.2


def test_a_file_without_a_patient_stands_alone():
    table = results(BINARY, {"a": [0.1], "b1": [0.1], "b2": [0.1], "17": [0.9], "lost": None})
    rows = per_patient(table, pd.Series(["17", "18", "18", "", ""]), BINARY)
    assert rows[["patient", "status", "positive", "caveat"]].to_numpy().tolist() == [
        ["./17", "ok", "amd", UNKNOWN_PATIENT],
        ["17", "ok", "", PERHAPS_INCOMPLETE],
        ["18", "ok", "", ""],
        ["lost", "ungradable", "", UNKNOWN_PATIENT],
    ]


def test_a_submission_never_calls_an_incomplete_patient_normal():
    spec = TaskSpec("multilabel", ODIR_FINDINGS[::-1], "normal")
    healthy = [0.1] * 6 + [0.2, 0.9]
    table = results(spec, {"10l": healthy, "10r": None, "9l": healthy, "9r": healthy, "11l": None})
    lines = odir_submission(table, table.image.str[:-1], spec).to_csv(index=False).split()
    assert lines == ["ID,N,D,G,C,A,H,M,O", "9,0.9,0.2" + ",0.1" * 6, "10,0.0,0.2" + ",0.1" * 6, "11" + "," * 8]

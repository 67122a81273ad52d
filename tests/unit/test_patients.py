"""A patient's row from the rows of their images."""

import numpy as np
import pandas as pd
import pytest

from ocuflow.core.task_spec import ODIR_FINDINGS, TaskSpec
from ocuflow.inference.model import COLUMNS
from ocuflow.inference.patients import PERHAPS_INCOMPLETE, UNKNOWN_PATIENT, odir_submission, per_patient

GRADES = TaskSpec("ordinal", ("dr_0", "dr_1", "dr_2"))
CLASSES = TaskSpec("multiclass", ("amd", "normal", "glaucoma"), "normal")
LABELS = TaskSpec("multilabel", ("normal", "amd", "glaucoma"), "normal")
BINARY = TaskSpec("binary", ("amd",), "normal")
HEALTHY = [0.9, 0.1, 0.1]


def results(spec, eyes, **decisions):
    """A table from each image's probabilities, which are None for an image that was not graded.

    `decisions` gives some images a decision other than `refer` or `clear`.
    """
    rows = []
    for image, probabilities in eyes.items():
        if probabilities is None:
            rows.append({"image": image, "status": "unreadable", "reason": "empty file", "decision": "retake"})
            continue
        predicted = np.array(probabilities) >= (max(probabilities) if spec.exclusive else 0.5)
        decision = decisions.get(image, "refer" if predicted[spec.abnormal].any() else "clear")
        if not spec.exclusive:
            predicted &= image not in decisions
        row = {"image": image, "status": "ok", "decision": decision, "reason": "blurred" * (decision == "retake")}
        for column, finding in enumerate(spec.findings):
            positive = predicted[column] and column in spec.abnormal and decision == "refer"
            cells = {"probability": probabilities[column], "positive": positive, "predicted": predicted[column]}
            rows.append({**row, "finding": finding, **cells})
    return pd.DataFrame(rows, columns=list(COLUMNS)).assign(model="m", caveat="").astype(COLUMNS)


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
        assert [row[column] for column in ("status", "predicted", *spec.findings)] == expected
        assert row["positive"] == row["predicted"].replace("normal", "")
        assert ("1r: empty file" in row["reason"]) == (right is None)


@pytest.mark.parametrize(
    ("right", "decisions", "expected"),
    [
        (HEALTHY, {}, ["clear", "", "normal", ""]),
        (HEALTHY, {"a": "review"}, ["review", "", "", ""]),
        (HEALTHY, {"a": "review", "b": "retake"}, ["retake", "", "", "b: blurred"]),
        (None, {}, ["retake", "", "", "b: empty file"]),
        ([0.1, 0.9, 0.1], {"a": "retake"}, ["refer", "amd", "amd", "a: blurred"]),
    ],
)
def test_a_patient_has_the_most_urgent_decision_and_is_clear_only_if_every_image_is(right, decisions, expected):
    table = results(LABELS, {"a": HEALTHY, "b": right}, **decisions)
    [row] = per_patient(table, pd.Series("1", table.index), LABELS).to_dict("records")
    assert [row[column] for column in ("decision", "positive", "predicted", "reason")] == expected


def test_a_grade_under_review_is_predicted_but_not_named():
    table = results(GRADES, {"a": [0.1, 0.8, 0.1], "b": [0.3, 0.3, 0.4]}, b="review")
    rows = per_patient(table, pd.Series("1", table.index), GRADES)
    assert rows[["decision", "positive", "predicted"]].to_numpy().tolist() == [["refer", "dr_1", "dr_2"]]


def test_a_missing_eye_is_said():
    images = ["1-left", "1-right", "2-left", "2-left-again", "3-right", "4-", "5-", "5-left"]
    table = results(BINARY, dict.fromkeys(images, (0.1,)))
    rows = per_patient(table, table.image.str[0], BINARY, table.image.str.split("-").str[1])
    assert rows.missing_eye.tolist() == ["", "right", "left", "one", ""]
    assert rows.reason.tolist()[:2] == ["", "there is no image of the right eye"]


def test_both_eyes_make_a_patients_probability_but_one_eye_keeps_its_own():
    eyes = {"1-left": [0.8], "1-right": [0.8], "2-left": [0.8], "2-right": [0.1], "3-left": [0.8], "3-left-b": [0.7]}
    table = results(BINARY, eyes)
    rows = per_patient(table, table.image.str[0], BINARY, table.image.str.split("-").str[1], [[1, 0.5, 0, 0]])
    assert rows.amd.tolist() == pytest.approx([8 / 9, 4 / 7, 0.8])  # odds of 4 x 2, and 4 / 3
    assert set(rows.decision) == {"refer"}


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

"""Which eyes are positives, negatives and healthy when an export's labels are not the model's."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocuflow.cli.options import parse_maps
from ocuflow.core.errors import OcuflowError
from ocuflow.core.task_spec import ODIR_FINDINGS, UNKNOWN, TaskSpec
from ocuflow.data.mapping import NEITHER, NO_CLASS, NO_LABEL, map_labels, require_disease
from ocuflow.data.settings import Layout
from ocuflow.data.sources.labels import read_labels
from ocuflow.data.sources.source import Source, to_manifest
from ocuflow.data.targets import ANY_DISEASE, targets_of
from ocuflow.evaluation.health import healthy_eyes

REFERABLE = TaskSpec("binary", ("referable_dr",))
ODIR = TaskSpec("multilabel", ODIR_FINDINGS, "normal")
GRADES = TaskSpec("ordinal", ("r0", "r1", "r2"), "r0")


def source_of(**columns):
    table = pd.DataFrame(columns, dtype=str)
    labels = read_labels(table, Layout(), {name: name for name in columns})
    rows = labels.rows.assign(image=[f"{row:03d}.jpg" for row in table.index])
    return Source(Path(), to_manifest(rows), labels.specs, label_columns=tuple(columns))


LEVELS = source_of(level=["0", "1", "2", "3", "4", "-"])
TWO_SCALES = source_of(grade=["0", "1", "2", "3", "4"], risk=["0", "0", "0", "1", "2"])
CLINIC = source_of(dme=["0", "1", "0", "0", "1", "0"], dr=["0", "0", "NPDR", "PDR", "-", "-"])
CLASSES = source_of(diagnosis=["normal", "amd", "Cataract", "uveitis"])


def mapped(source, spec, *maps):
    return map_labels(source, spec, parse_maps(maps))


def truth(source, spec, *maps):
    return targets_of(mapped(source, spec, *maps).rows, spec)


@pytest.mark.parametrize(
    "terms", ["level_2 or worse", "2 or more", "2,3,4", "Level 2, LEVEL_3, 4.0", "not 0,not level_1"]
)
def test_milder_grades_are_negatives_and_an_ungraded_eye_is_left_out(terms):
    found = mapped(LEVELS, REFERABLE, f"Referable DR={terms}")
    assert targets_of(found.rows, REFERABLE)[:, 0].tolist() == [0, 0, 1, 1, 1, UNKNOWN]
    assert found.rows.reason.tolist() == [*[""] * 5, NO_LABEL]
    assert "3 images with it, 2 without (level_0, level_1)" in found.assumptions[0]


def test_a_bare_value_is_taken_only_from_the_one_column_that_fits():
    assert truth(TWO_SCALES, REFERABLE, "referable_dr=2,3,4")[:, 0].tolist() == [0, 0, 1, 1, 1]
    with pytest.raises(OcuflowError, match="'2' may be 'grade_2' or 'risk_2'"):
        mapped(TWO_SCALES, REFERABLE, "referable_dr=2 or worse")


def test_a_union_is_known_where_one_label_is_there_and_maybe_leaves_it_open():
    assert truth(CLINIC, REFERABLE, "referable_dr=pdr", "referable_dr=dme")[:, 0].tolist() == [0, 1, 0, 1, 1, UNKNOWN]
    assert truth(CLINIC, REFERABLE, "referable_dr=pdr,maybe npdr")[:4, 0].tolist() == [0, 0, UNKNOWN, 1]


def test_findings_without_labels_are_unknown_and_an_eye_with_any_disease_is_not_healthy():
    found = mapped(LEVELS, ODIR, "diabetes=2 or worse")
    y_true = targets_of(found.rows, ODIR)[:5]
    assert found.findings == ("diabetes",)
    assert y_true[:, 1].tolist() == [0, 0, 1, 1, 1]
    assert (y_true[:, 2:] == UNKNOWN).all()
    assert healthy_eyes(ODIR, y_true).tolist() == [True, False, False, False, False]
    assert healthy_eyes(ODIR, truth(LEVELS, ODIR, "diabetes=2 or worse", "normal=0,1")[:5]).sum() == 2


def test_a_label_with_a_findings_name_is_that_finding_also_beside_other_columns():
    beside = source_of(diagnosis=["normal", "amd", "Cataract", "uveitis"], dme=["0", "0", "0", "1"])
    for source in CLASSES, beside:
        assert mapped(source, ODIR).findings == ("normal", "cataract", "amd")
        assert healthy_eyes(ODIR, truth(source, ODIR)).tolist() == [True, False, False, False]
    assert mapped(CLASSES, ODIR, "amd=-").findings == ("normal", "cataract")
    assert mapped(source_of(diagnosis=["no_cataract", "amd", "x"]), ODIR).findings == ("amd",)


def test_a_model_against_healthy_eyes_leaves_other_diseases_out_and_says_how_to_count_them():
    amd = TaskSpec("binary", ("amd",), "normal")
    found = mapped(CLASSES, amd)
    assert found.rows.reason.tolist() == ["", "", NEITHER, NEITHER]
    assert "--map normal=-" in found.assumptions[-1]
    assert set(mapped(CLASSES, amd, "normal=-").rows.reason) == {""}
    assert truth(CLASSES, amd, "normal=-")[:, 0].tolist() == [0, 1, 0, 0]
    assert truth(CLASSES, TaskSpec("binary", (ANY_DISEASE,), "normal"))[:, 0].tolist() == [0, 1, 1, 1]


def test_exclusive_classes_take_only_eyes_with_one_of_them():
    found = mapped(CLINIC, GRADES, "r1=npdr", "r2=pdr")
    assert found.rows.labels[[0, 2, 3]].tolist() == ["r0", "r1", "r2"]
    assert found.rows.reason.tolist() == ["", NO_CLASS, "", "", NO_LABEL, NO_LABEL]

    levels = LEVELS.specs[""]
    joined = mapped(LEVELS, levels, "level_3=3 or worse")
    assert joined.rows.labels[:5].tolist() == ["level_0", "level_1", "level_2", "level_3", "level_3"]


@pytest.mark.parametrize(
    ("source", "spec"), [(TWO_SCALES, REFERABLE), (CLINIC, GRADES), (CLASSES, REFERABLE), (LEVELS, ODIR)]
)
def test_without_a_match_the_message_has_the_labels_and_an_option_that_works(source, spec):
    with pytest.raises(OcuflowError) as error:
        require_disease(source, spec, mapped(source, spec))
    assert all(repr(label) in str(error.value) for label in source.labels)
    first_example = str(error.value).partition("as in ")[2].partition(" or --map")[0]
    require_disease(source, spec, mapped(source, spec, *shlex.split(first_example)[1::2]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("referable_dr", "expected FINDING=LABEL"),
        ("referable_dr=,", "expected FINDING=LABEL"),
        ("referrable_dr=2", "did you mean 'referable_dr'"),
        ("referable_dr=7", "unknown label '7'; expected one of 'dme', 'dr_0'"),
        ("referable_dr=dme or worse", "not a grade"),
        ("referable_dr=maybe dme", "expected a label beside"),
    ],
)
def test_a_faulty_map_is_named(text, message):
    with pytest.raises(OcuflowError, match=message):
        mapped(CLINIC, REFERABLE, text)


@given(st.sampled_from([REFERABLE, ODIR, GRADES]), st.lists(st.text('dme0_ nptraybow,=-"', max_size=12), max_size=3))
def test_any_map_gives_consistent_targets_or_a_message(spec, terms):
    try:
        found = mapped(CLINIC, spec, f"{spec.findings[-1]}={','.join(['dme', *terms])}")
    except OcuflowError:
        return
    y_true = targets_of(found.rows[found.rows.reason == ""], spec)
    assert np.all((y_true == 1).sum(axis=1) == 1 if spec.exclusive else (y_true != UNKNOWN).any(axis=1))

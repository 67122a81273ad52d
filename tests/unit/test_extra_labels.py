from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocuflow.core.errors import OcuflowError
from ocuflow.core.task_spec import ODIR_FINDINGS, UNKNOWN, TaskSpec
from ocuflow.data.settings import Layout
from ocuflow.data.sources import read_source
from ocuflow.data.sources.odir_keywords import EXTRA_LABELS, extra_labels_of
from ocuflow.data.targets import ANY_DISEASE, targets_of, task_rows
from ocuflow.pipeline.stages.share import HEALTHY_WEIGHT, binary_readout

CUTS = ["referable_dr", "severe_dr", "proliferative_dr"]
TERMS = [
    ("normal fundus", [], []),
    ("mild nonproliferative retinopathy", [], []),
    ("moderate non proliferative retinopathy", CUTS[:1], []),
    ("Moderate non\u2011proliferative retinopathy", CUTS[:1], []),
    ("severe nonproliferative retinopathy", CUTS[:2], []),
    ("proliferative diabetic retinopathy", CUTS, []),
    ("severe proliferative diabetic retinopathy", CUTS, []),
    ("nonproliferative retinopathy", [], CUTS[:2]),
    ("diabetic retinopathy", [], CUTS),
    ("suspicious diabetic retinopathy", [], CUTS),
    ("suspected moderate non proliferative retinopathy", [], CUTS[:1]),
    ("hypertensive retinopathy", [], []),
    ("pigment epithelium proliferation", [], []),
    ("dry age-related macular degeneration", ["dry_amd"], []),
    ("age-related macular degeneration", [], ["dry_amd", "wet_amd"]),
    ("glaucoma", [], []),
    ("suspected glaucoma", ["suspected_glaucoma"], []),
    ("macular epiretinal membrane", ["epiretinal_membrane"], []),
    ("suspected macular epimacular membrane", [], ["epiretinal_membrane"]),
    ("post laser photocoagulation", ["laser_scars"], []),
    ("old branch retinal vein occlusion", ["vein_occlusion"], []),
    ("central retinal artery occlusion", [], []),
    ("maculopathy", ["maculopathy"], []),
    ("myopic maculopathy", [], []),
]
HEADER = "ID,Left-Fundus,Right-Fundus,Left-Diagnostic Keywords,Right-Diagnostic Keywords\n"


@pytest.mark.parametrize(("term", "present", "unknown"), TERMS)
def test_what_a_keyword_says(term, present, unknown):
    assert extra_labels_of([term]) == (present, unknown)


@given(st.lists(st.sampled_from(TERMS), min_size=1, max_size=4), st.sampled_from([",", "\uff0c", " , "]))
def test_a_label_that_one_keyword_states_is_known_whatever_the_others_leave_open(terms, separator):
    present, unknown = extra_labels_of([separator.join(term for term, _, _ in terms)])
    assert set(present) == {label for _, labels, _ in terms for label in labels}
    assert set(unknown) == {label for _, _, labels in terms for label in labels} - set(present)


def test_tables_that_differ_in_a_grade_leave_it_unknown():
    grades = ["moderate non proliferative retinopathy", "severe nonproliferative retinopathy"]
    assert extra_labels_of(grades) == (["referable_dr"], ["severe_dr"])


@pytest.fixture
def odir(tmp_path):
    rows = "0,0_left.jpg,0_right.jpg,severe nonproliferative retinopathy,normal fundus\n"
    rows += "1,1_left.jpg,1_right.jpg,diabetic retinopathy,drusen\n"
    (tmp_path / "labels.csv").write_text(HEADER + rows)
    for name in "0_left", "0_right", "1_left", "1_right":
        (tmp_path / f"{name}.jpg").touch()
    return read_source(tmp_path, "odir", Layout())


def test_extra_labels_leave_the_findings_as_they_are(odir):
    assert odir.specs[""].findings == ODIR_FINDINGS
    assert odir.manifest.labels.tolist() == ["diabetes", "normal", "diabetes", "other"]
    assert set(odir.manifest.unknown) == {""}
    rows = task_rows(odir.manifest, odir.specs[""], EXTRA_LABELS, odir.labels)
    assert np.array_equal(targets_of(rows, odir.specs[""]), targets_of(odir.manifest, odir.specs[""]))
    auxiliary = targets_of(rows, TaskSpec("multilabel", ("severe_dr", "drusen")))
    assert auxiliary.tolist() == [[1, 0], [0, 0], [UNKNOWN, 0], [0, 1]]

    any_disease = TaskSpec("binary", (ANY_DISEASE,), "normal")
    rows = task_rows(odir.manifest, any_disease, EXTRA_LABELS, odir.labels)
    assert targets_of(rows, any_disease)[:, 0].tolist() == [1, 0, 1, 1]


def test_referable_retinopathy_is_against_all_other_eyes_but_those_without_a_grade(odir):
    rows = task_rows(odir.manifest, odir.specs["dr"], known=odir.labels)
    assert rows.image.tolist() == ["0_left.jpg", "0_right.jpg", "1_right.jpg"]
    assert targets_of(rows, odir.specs["dr"])[:, 0].tolist() == [1, 0, 0]


def test_a_manifest_without_extra_columns_or_without_rows_still_serves():
    manifest = pd.DataFrame({"labels": ["amd", "normal", "other"], "unknown": "", "split": "test"})
    spec = TaskSpec("binary", ("amd",), "normal")
    assert task_rows(manifest, spec).labels.tolist() == ["amd", "normal"]
    assert task_rows(manifest[:0], spec).empty


def test_a_share_reads_a_finding_through_its_sources_readout_or_an_auxiliary_logit():
    source = SimpleNamespace(
        task="eyes",
        run="net",
        spec=TaskSpec("multilabel", ("normal", "amd"), "normal"),
        outputs=4,
        calibration=SimpleNamespace(readout=[[1, -0.25], [0, 1], [0, 0], [0, 0]]),
        lineage={"parameters": {"auxiliary": ["drusen", "referable_dr"]}},
    )
    logits = np.array([1, 10, 100, 1000])
    without, with_it = logits @ binary_readout(source, TaskSpec("binary", ("amd",), "normal"))
    assert with_it - without == 10 - HEALTHY_WEIGHT
    assert (logits @ binary_readout(source, TaskSpec("binary", ("referable_dr",)))).tolist() == [HEALTHY_WEIGHT, 1000]
    with pytest.raises(OcuflowError, match="has not learned 'laser_scars'"):
        binary_readout(source, TaskSpec("binary", ("laser_scars",)))

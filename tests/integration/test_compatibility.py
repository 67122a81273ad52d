"""A new export cannot change what a dataset's labels or patients mean without being asked to."""

import itertools

import pandas as pd
import pytest
from exports import encoded

from ocuflow.core.errors import OcuflowError
from ocuflow.data.changes import compare
from ocuflow.data.compatibility import require_compatible
from ocuflow.data.ingestion import build_manifest
from ocuflow.data.settings import Dataset, Layout, Limits
from ocuflow.data.sources import read_source
from ocuflow.pipeline.datasets.exports import Export

PATIENTS = ["a", "a", "b", "b", "c", "c"]
DIAGNOSES = ["normal", "normal", "cataract", "normal", "cataract", "cataract"]
FLAGS = [0, 1, 0, 1, 0, 1]
GRADES = [0, 1, 2, 0, 1, 2]


@pytest.fixture
def ingest(tmp_path):
    folders = (tmp_path / str(number) for number in itertools.count())

    def ingest(columns, layout=None, absent=()):
        folder = next(folders)
        folder.mkdir()
        table = pd.DataFrame(columns)
        table.insert(0, "image", [f"IMG{row}.jpg" for row in table.index])
        table.to_csv(folder / "labels.csv", index=False)
        for row, name in table.image.items():
            (folder / name).write_bytes(b"" if row in absent else encoded(row, "original"))
        return build_manifest(read_source(folder, "table", layout or Layout()), "fundus")

    return ingest


@pytest.fixture
def update(ingest):
    """Follow one table by another, with the first one's default tasks."""

    def update(first, second, allow_new_labels=False, **options):
        before = ingest(first)
        layout = Layout(**options)
        after = ingest(second, layout)
        require_compatible(before, after, compare(before, after), layout, before.source.labels, allow_new_labels)
        return after.manifest.labels.tolist()

    return update


def test_a_new_column_does_not_take_over_the_labels(update):
    first = {"diagnosis": DIAGNOSES}
    second = first | {"label": DIAGNOSES[::-1]}
    with pytest.raises(OcuflowError, match=r"changes those of 6 images.*--labels diagnosis; .* --labels label"):
        update(first, second)
    assert update(first, second, labels=["diagnosis"]) == DIAGNOSES
    assert update(first, second, labels=["label"]) == DIAGNOSES[::-1]


def test_a_column_may_be_renamed_and_labels_corrected(update):
    assert update({"diagnosis": DIAGNOSES}, {"Class": DIAGNOSES}) == DIAGNOSES
    assert update({"diagnosis": DIAGNOSES}, {"Diagnosis": DIAGNOSES[::-1]}) == DIAGNOSES[::-1]


@pytest.mark.parametrize("options", [{}, {"allow_new_labels": True}, {"labels": ["cataract"]}])
@pytest.mark.parametrize("rest", [{}, {"glaucoma": ""}], ids=["dropped", "emptied"])
def test_a_finding_whose_column_is_gone_does_not_turn_negative(update, rest, options):
    with pytest.raises(OcuflowError, match="no image would have the label 'glaucoma'"):
        update({"cataract": FLAGS, "glaucoma": FLAGS[::-1]}, {"cataract": FLAGS} | rest, **options)


def test_a_further_finding_needs_only_to_be_allowed(update):
    first = {"cataract": FLAGS}
    second = first | {"glaucoma": FLAGS[::-1]}
    with pytest.raises(OcuflowError, match="the new label 'glaucoma'"):
        update(first, second)
    assert update(first, second, allow_new_labels=True) == 3 * ["glaucoma", "cataract"]


def test_the_options_that_are_offered_for_a_new_grade_work(update):
    first = {"grade": GRADES}
    second = {"grade": [*GRADES, 9]}
    with pytest.raises(OcuflowError, match=r"--rename grade_9=grade_\d .* --unknown grade_9"):
        update(first, second)
    assert update(first, second, rename=["grade_9=grade_2"])[-1] == "grade_2"
    assert update(first, second, unknown=["grade_9"])[-1] == ""


def test_the_offered_option_keeps_earlier_spellings(update):
    with pytest.raises(OcuflowError, match="--rename ok=normal,cataracts=cataract "):
        update({"label": DIAGNOSES}, {"label": [*DIAGNOSES, "ok", "cataracts"]}, rename=["ok=normal"])


@pytest.mark.parametrize("has_earlier_version", [True, False])
def test_a_label_that_no_usable_image_had_is_new(ingest, has_earlier_version):
    table = {"label": [*DIAGNOSES, "cataracts"]}
    before = ingest(table, absent=[6]) if has_earlier_version else None
    after = ingest(table)
    with pytest.raises(OcuflowError, match="the new label 'cataracts'"):
        require_compatible(before, after, before and compare(before, after), Layout(), {"normal", "cataract"})


@pytest.mark.parametrize(
    ("column", "message"),
    [("pat_no", "--patient pat_no"), ("anon_patient_id", "--patient anon_patient_id"), ("ref", "no longer names")],
)
def test_patients_are_not_lost_with_the_name_of_their_column(update, column, message):
    first = {"patient": PATIENTS, "label": DIAGNOSES}
    second = {column: [*PATIENTS, "a"], "label": [*DIAGNOSES, "normal"]}
    with pytest.raises(OcuflowError, match=message):
        update(first, second)
    for choice in column, "-":
        assert update(first, second, patient=choice) == second["label"]


def test_a_doubt_that_the_dataset_has_always_had_stops_nothing(update):
    table = {"pat_no": PATIENTS, "label": DIAGNOSES}
    assert update(table, table) == DIAGNOSES


@pytest.mark.parametrize(("file", "expected"), [("graded.csv", "graded.csv"), ("renamed.csv", None)])
def test_the_table_that_was_chosen_stays_chosen_while_it_is_there(tmp_path, file, expected):
    (tmp_path / file).touch()
    dataset = Dataset(format="table", path="data/clinic", modality="fundus", layout=Layout(file="graded.csv"))
    export = Export(tmp_path, "table", Layout(), None, Limits())
    assert export.with_defaults_of(dataset).layout.file == expected

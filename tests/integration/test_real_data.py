"""What only real images can show. They are not part of the project; see docs/development.md."""

import numpy as np
import pandas as pd
import pytest
from support import ocuflow, run_stages

from ocuflow.core.parallel import parallel_map
from ocuflow.data.audit import audit, copy_pairs
from ocuflow.data.ingestion import build_manifest
from ocuflow.data.manifest import BAD, causes, indicators, usable
from ocuflow.data.settings import Layout
from ocuflow.data.sources import read_source
from ocuflow.inference.decoding.images import decode
from ocuflow.inference.listing import find_files
from ocuflow.inference.preprocessing import Preprocessing
from ocuflow.inference.refusal import assess
from ocuflow.pipeline.workspace import Workspace


def refusals(paths, modality, traits):
    return list(parallel_map(lambda p: assess(Preprocessing(modality, 224)(p), modality).refusal(traits), paths))


def test_odirs_keywords_reproduce_its_patients_columns(real_data):
    root = real_data / "odir5k"
    [workbook] = root.glob("*.xlsx")
    manifest = read_source(root, "odir", Layout()).manifest
    diseases = ["diabetes", "glaucoma", "cataract", "amd", "hypertension", "myopia", "other"]
    ours = indicators(manifest.labels, diseases).groupby(manifest.patient.astype(int)).any()
    assert np.array_equal(
        ours, pd.read_excel(workbook, engine="calamine").set_index("ID").sort_index()[list("DGCAHMO")]
    )
    for file in workbook.name, "full_df.csv":
        pd.testing.assert_frame_equal(usable(read_source(root, "odir", Layout(file=file)).manifest), usable(manifest))


def test_odirs_copies_are_found_and_no_eye_is_refused(real_data):
    ingested = build_manifest(read_source(real_data / "odir5k", "odir", Layout()), "fundus")
    pairs = copy_pairs(ingested)
    assert len(pairs.query("patient == '2487' and other_patient == '3185'")) == 2
    assert len(pairs) < 15
    assert set(ingested.traits) == {"colour", "round"}
    assert not causes(ingested.manifest).isin(BAD).any()
    assert not audit(ingested).confounds


def test_the_eight_pairs_of_oct_scans_are_found(real_data):
    source = read_source(real_data / "oct-dme", "table", Layout(image="Name", labels=("DME",)))
    ingested = build_manifest(source, "oct")
    assert len(copy_pairs(ingested).query("patient != other_patient")) == 8
    assert causes(ingested.manifest).isin(BAD).sum() == 1
    assert not audit(ingested).confounds


def test_the_camera_with_only_oedema_is_found_and_kept_apart_from_the_clinics(real_data):
    source = read_source(real_data / "mexico-fundus", "table", Layout(image="Name", labels=("DME",)))
    ingested = build_manifest(source, "fundus")
    assert audit(ingested).confounds["dme"] > 0.95
    images = ingested.manifest.query("status == 'ok' and source != 'unclear outline'")
    assert (images.source == "round, notch top right, 560 px").equals(images.patient.astype(int) < 1221)


@pytest.mark.parametrize(
    ("folder", "modality", "traits", "refused"),
    [
        ("idrid", "fundus", ["round"], False),
        ("idrid", "oct", ["grey", "layered"], True),
        ("oct-dme", "fundus", ["round"], True),
    ],
)
def test_other_cameras_are_graded_and_other_modalities_are_not(real_data, folder, modality, traits, refused):
    assert set(map(bool, refusals((real_data / folder).rglob("*.jpg"), modality, traits))) == {refused}


@pytest.mark.parametrize("folder", ["eyepacs", "idrid-grades", "mexico-fundus"])
def test_cut_and_wide_fields_are_fundus_photographs(real_data, folder):
    paths = find_files(real_data / folder).files
    reasons = pd.Series(refusals(paths, "fundus", ["round"]))
    assert len(reasons) > 400
    assert reasons.str.startswith("not a fundus").mean() <= 0.01
    assert (reasons != "").mean() <= 0.02


@pytest.mark.parametrize(
    ("folder", "tasks", "patients"),
    [
        ("eyepacs", {"eyes": "ordinal"}, "Patients: 271 from file names"),
        (
            "idrid-grades",
            {"eyes-retinopathy-grade": "ordinal", "eyes-risk-of-macular-edema": "ordinal"},
            "no patient identifiers",
        ),
        ("mexico-fundus", {"eyes-dme": "binary", "eyes-dr": "ordinal"}, "from file names"),
    ],
)
def test_other_clinics_exports_are_added_as_they_are(real_data, tmp_path, folder, tasks, patients):
    ocuflow("init", tmp_path)
    assert patients in ocuflow("data", "add", "eyes", real_data / folder, "--format", "table", cwd=tmp_path).out
    assert {name: task.kind for name, task in Workspace(tmp_path).config.tasks.items()} == tasks
    run_stages(tmp_path, "validate")
    statuses = pd.read_parquet(tmp_path / "work/datasets/eyes/manifest.parquet").status
    assert statuses.str.contains("not a fundus").sum() <= 0.01 * (statuses != "missing").sum()


@pytest.mark.parametrize("folder", ["eyepacs", "oct-dme"])
def test_real_images_in_a_deep_container_are_their_twins(real_data, folder):
    for path in find_files(real_data / folder).files[::40]:
        twin = decode(path, 600).pixels
        for bits in 10, 12, 14, 16:
            noise = np.random.default_rng(0).integers(2 ** (bits - 8), size=twin.shape, dtype=np.uint16)
            assert np.array_equal(decode((twin.astype(np.uint16) << (bits - 8)) + noise, 600).pixels, twin)

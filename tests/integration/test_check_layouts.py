"""`ocuflow data check` reads each layout, with its images, to the right manifest."""

import cv2
import numpy as np
import pandas as pd
import pytest
from layouts import END_TO_END, assert_has, make, mixed_names, pairs_table, patients_in_names, workbook_per_eye
from PIL import Image
from support import fundus, ocuflow

from ocuflow.data.settings import Layout
from ocuflow.data.sources import read_source


def draw(path, seed):
    pixels = fundus(seed)
    if path.suffix == ".tif":
        cv2.imwrite(str(path), pixels[..., ::-1].astype(np.uint16) * 16)
    else:
        Image.fromarray(pixels).save(path, quality=90)


@pytest.mark.parametrize(("layout", "option", "sentence"), END_TO_END)
def test_data_check_reads_a_layout(tmp_path, layout, option, sentence):
    root = tmp_path / "export"
    format, expected = make(root, layout, draw)
    command = ["data", "check", root, "--format", format, "--out", tmp_path / "manifest.csv"]
    if option:
        assert option in " ".join(ocuflow(*command, code=1).text.split())
    result = ocuflow(*command, *option.split())
    assert sentence in " ".join(result.out.split())
    manifest = pd.read_csv(tmp_path / "manifest.csv", dtype=str, keep_default_na=False)
    assert_has(manifest.replace({"split": {"val": "train"}}), expected)
    assert set(manifest.status) <= {"ok", "unlabelled"}
    if layout in (patients_in_names, pairs_table, workbook_per_eye):
        patients = manifest.groupby("patient")
        assert patients.eye.agg(lambda eyes: " ".join(sorted(eyes))).tolist() == ["left right"] * 24
        assert patients.split.nunique().max() == 1
    if layout is mixed_names:
        assert "several splits" in " ".join(result.text.split())


@pytest.mark.parametrize(
    ("name", "healthy"),
    [
        ("eyepacs", {"": "level_0"}),
        ("idrid-grades", {name: f"{name}_0" for name in ("retinopathy grade", "risk of macular edema")}),
        ("mexico-fundus", {"dme": None, "dr": "dr_0"}),
        ("oct-dme", {"dme": None, "dr": "dr_0"}),
    ],
)
def test_real_tables_need_no_option(real_data, name, healthy):
    if not (real_data / name).is_dir():
        pytest.skip(f"{name} is not in OCUFLOW_TEST_DATA")
    source = read_source(real_data / name, "table", Layout())
    assert {task: spec.against for task, spec in source.specs.items()} == healthy
    assert {spec.kind for spec in source.specs.values() if spec.against} == {"ordinal"}
    assert source.doubts == ()
    assert set(source.manifest.status) == {"ok"}

"""Each format, from `data check` to `predict`."""

import numpy as np
import pandas as pd
import pytest
from support import QUICK, fundus, oct_scan, ocuflow, read_csv, run_stages, save

from ocuflow.core.storage import read_json
from ocuflow.core.task_spec import ODIR_FINDINGS
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.params import editing

PATIENTS = range(70)


def eye(number, sick):
    return fundus(number, *["exudates"] * bool(sick))


def odir(root):
    terms = ["cataract\uff0cglaucoma", "pathological myopia,dry age-related macular degeneration,drusen"]
    terms += ["hypertensive retinopathy\uff0cmoderate non proliferative retinopathy"]
    rows = [(p, f"{p}_left.jpg", f"{p}_right.jpg", terms[p % 3], "normal fundus") for p in PATIENTS]
    for patient, left, right, *_ in rows:
        save(root / "ODIR-5K_Training_Dataset" / left, eye(patient, True))
        save(root / "ODIR-5K_Training_Dataset" / right, eye(100 + patient, False))
    header = ["ID", "Left-Fundus", "Right-Fundus", "Left-Diagnostic Keywords", "Right-Diagnostic Keywords"]
    pd.DataFrame(rows, columns=header).to_excel(root / "data.xlsx", index=False)
    return [root], "multilabel", "fundus", True


def table(root):
    grades = ["normal", "mild", "moderate", "severe"]
    for patient in PATIENTS:
        save(root / "scans" / f"{patient:03d}_OD.png", oct_scan(patient, patient % 4 > 1))
    pd.DataFrame({"Scan": [f"{p:03d}_OD" for p in PATIENTS], "NC": [grades[p % 4] for p in PATIENTS]}).to_csv(
        root / "nc.csv", sep=";"
    )
    options = ["--image", "scan", "--labels", "NC", "--order", ",".join(grades), "--patient-pattern", r"^(\d+)_"]
    return [root / "nc.csv", *options], "ordinal", "oct", True


def folder(root):
    for patient in PATIENTS:
        name, split = ["CNV", "NORMAL"][patient % 2], "train" if patient < 55 else "test"
        save(root / split / name / f"{name}-{patient}-1.jpeg", oct_scan(patient, name == "CNV"))
    save(root / "train/CNV/CNV-60-2.jpeg", oct_scan(100, True))
    return [root], "binary", "oct", True


def medmnist(root):
    arrays = {}
    for split, rows in ("train", range(40)), ("val", range(40, 56)), ("test", range(56, 72)):
        arrays[f"{split}_images"] = np.stack([oct_scan(row, row % 4 < 2, (28, 28)) for row in rows])
        arrays[f"{split}_labels"] = np.array(rows, np.uint8)[:, None] % 4
    root.mkdir()
    np.savez_compressed(root / "octmnist.npz", **arrays)
    return [root / "octmnist.npz"], "multiclass", "oct", False


def lag(root):
    for number in PATIENTS:
        group = ["non_glaucoma", "suspicious_glaucoma"][number % 2]
        save(root / group / "image" / f"{number:04d}.jpg", eye(number, number % 2))
        save(root / group / "attention_map" / f"{number:04d}.jpg", np.zeros((192, 192), np.uint8))
    return [root], "binary", "fundus", False


@pytest.mark.parametrize("write", [odir, table, folder, medmnist, lag])
def test_from_export_to_prediction(tmp_path, write):
    place, kind, modality, has_patients = write(tmp_path / "export")
    source, root = [*place, "--format", write.__name__], tmp_path / "workspace"
    checked = ocuflow("data", "check", *source, "--out", tmp_path / "manifest.csv", cwd=tmp_path)
    ocuflow("init", root)
    ocuflow("data", "add", "eyes", *source, cwd=root)
    config = Workspace(root).config
    assert (list(config.datasets), config.samples) == (["eyes"], {})
    assert (config.tasks["eyes"].kind, config.datasets["eyes"].modality) == (kind, modality)
    if write is odir:
        assert list(config.tasks) == ["eyes", "eyes-amd", "eyes-cataract", "eyes-dr", "eyes-glaucoma", "eyes-myopia"]
        assert config.tasks["eyes"].findings == ODIR_FINDINGS
        assert "referable_dr" in config.tasks["eyes"].auxiliary
        assert (config.runs_of("eyes-dr"), config.shares["eyes-dr-shared"].source) == (["eyes-dr-shared"], "eyes")
    if write is folder:
        assert "CNV-60-2.jpeg: would leak" in checked.err

    with editing(root / "params.yaml") as params:
        params["datasets"]["eyes"]["preprocess"]["size"] = 28
        params["tasks"] = {"eyes": params["tasks"]["eyes"]}
        params["blends"], params["shares"] = {}, {}
        params["runs"] = {"quick": {"task": "eyes", **QUICK, "epochs": 1}}
    printed = run_stages(root)
    manifest = pd.read_parquet(root / "work/datasets/eyes/manifest.parquet")
    pd.testing.assert_frame_equal(manifest, read_csv(tmp_path / "manifest.csv"))
    assert read_json(root / "results/verdicts/eyes.json")["outcome"] == "rejected"  # too few patients
    assert printed.index("no model can be promoted yet") < printed.index("Training on")
    assert "no champion" in ocuflow("predict", "eyes", tmp_path / "manifest.csv", cwd=root, code=1).err

    for name, pixels in ("fundus", fundus(500)), ("oct", oct_scan(500)):
        save(tmp_path / "new" / f"7_{'left' if name == modality else 'right'}.png", pixels)
    submission = ["--odir-submission", "submission.csv"] * (write is odir)
    ocuflow("predict", "eyes@quick", tmp_path / "new", "--out", "results.csv", *submission, cwd=root)
    results = read_csv(root / "results.csv")
    assert results.finding.tolist() == [*config.tasks["eyes"].findings, ""]
    assert results.status.iloc[-1] == "ungradable"
    if submission:
        assert read_csv(root / "submission.csv").to_csv(index=False).startswith("ID,N,D,G,C,A,H,M,O\n7,0.")

    files = ["results.csv", "results/verdicts/eyes.json", "results/runs/quick/metrics.json", "work/report.html"]
    texts = [
        checked.out,
        printed,
        *((root / name).read_text() for name in [*files, "work/models/eyes/quick/package/README.md"]),
    ]
    assert {"no patient identifiers" in text for text in texts} == {not has_patients}

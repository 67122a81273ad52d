"""A package goes to another site: it is calibrated there, imported, gated and rolled back."""

import json
import re
import shlex
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pandas as pd
import pytest
from stored_workspaces import workspace_of_0_2_1
from support import REPOSITORY, ocuflow, read_csv, run_stages, shell

from ocuflow import load
from ocuflow.core.storage import read_json
from ocuflow.data.sample import generate
from ocuflow.inference.calibration import Promises
from ocuflow.inference.card import Card
from ocuflow.pipeline.config import read_yaml
from ocuflow.pipeline.loading import open_registry
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.params import editing
from ocuflow.registry.history import history

pytestmark = pytest.mark.xdist_group("trained")

FIRST_PATIENTS = 45
ALL_PATIENTS = 110
MAP = ("--format", "table", "--map", "exudates=grade_2 or worse")


def write_export(folder, patients, repaint):
    """Write generated eyes with a grade of 2 or 3 for exudates. `repaint` is given each one's pixels and grade."""
    generate(folder, patients, seed=7)
    (folder / "boxes.csv").unlink()
    table = read_csv(folder / "labels.csv")
    table["patient"] = table.patient.str.replace("S", "C")
    table["grade"] = 2 * table.labels.str.contains("exudates") + table.labels.str.contains("haemorrhage")
    table.drop(columns="labels").to_csv(folder / "labels.csv", index=False)
    for image, grade in zip(table.image, table.grade, strict=True):
        cv2.imwrite(str(folder / image), repaint(cv2.imread(str(folder / image)), grade))
    return folder


def paler(pixels, _):
    return cv2.convertScaleAbs(pixels * np.array([1.3, 1.2, 1.0]))


@pytest.fixture(scope="module")
def site(trained, tmp_path_factory):
    """A folder with a partner's package, two exports from another camera, and the package calibrated on the first."""
    folder = tmp_path_factory.mktemp("site")
    ocuflow("export", "sample", "--out", folder / "partner", cwd=trained)
    write_export(folder / "first-patients", FIRST_PATIENTS, paler)
    write_export(folder / "all-patients", ALL_PATIENTS, paler)
    ocuflow("calibrate", "partner", "first-patients", *MAP, "--out", "ready", cwd=folder)
    return folder


@pytest.fixture
def package(site, tmp_path):
    return shutil.copytree(site / "ready", tmp_path / "package")


def repackage(package, **changes):
    """Change a package's card as its maker could have, with a checksum to match."""
    replace(Card.read(package), **changes).write(package)


def test_the_guide_leads_to_a_local_champion(site, tmp_path):
    for name in "partner", "first-patients", "all-patients":
        shutil.copytree(site / name, tmp_path / name)
    guide = (REPOSITORY / "docs/other-sites.md").read_text().split("\n## ")[1]
    guide = guide.replace("referable_dr", "exudates").replace("clinic", "sample-clinic")
    here = tmp_path
    said = ""
    for language, block in re.findall(r"```(\w+)\n(.*?)```", guide, re.DOTALL):
        if language == "yaml":
            with editing(here / "params.yaml") as params:
                for section, entries in read_yaml(block).items():
                    for name, keys in entries.items():
                        params[section].setdefault(name, {}).update(keys)
            continue
        for command, *arguments in map(shlex.split, block.splitlines()):
            if command == "cd":
                here /= arguments[0]
            else:
                said += ocuflow(*arguments, cwd=here).out

    assert "version 1 (imported-calibrated) passed every gate and is now champion" in said
    assert set(read_csv(here / "results.csv").model) == {"sample-clinic-dr/1"}
    assert "When it was imported" in (here / "work/report.html").read_text()

    manifest = pd.read_parquet(here / "work/datasets/sample-clinic/manifest.parquet")
    tested = manifest.patient[manifest.split == "test"]
    is_new = tested.str[1:].astype(int) >= FIRST_PATIENTS
    compared = json.loads(ocuflow("compare", "sample-clinic-dr", "--json", cwd=here).out)
    assert compared["patients"] == tested[is_new].nunique() < tested.nunique()

    assert "has no run" in shell("dvc repro promote@sample-clinic-dr", here).out
    assert "is now champion" in ocuflow("report", "--no-open", cwd=here).out


def test_a_calibrated_package_says_what_it_is_and_works_as_any_other(site, tmp_path):
    ready = site / "ready"
    image = site / "all-patients/images/S00100_left.jpg"
    ocuflow("export", ready, "--out", "copy", cwd=tmp_path)
    ocuflow("predict", "copy", image, "--heatmaps", "maps", cwd=tmp_path)
    [row] = read_csv(tmp_path / "results.csv").itertuples()
    assert row.model == "sample@cnn-calibrated"
    assert f"Calibrated from sample/1 on {FIRST_PATIENTS} patients" in row.caveat
    assert "Edited" not in row.caveat
    assert float(row.probability) != pytest.approx(load(site / "partner").predict(image).probability[0], rel=0.01)

    assert not (ready / "evaluation.json").exists()
    readme = (ready / "README.md").read_text()
    after = read_json(ready / "calibration.json")["after"]
    assert f"| {after['sensitivity/exudates']['value']:.3f} (" in readme
    assert sum(found["value"] for name, found in after.items() if name.startswith("share/")) == pytest.approx(1)
    assert not re.search(r"[SC]000\d\d", readme + (ready / "calibration.json").read_text())

    refused = ocuflow("evaluate", ready, site / "first-patients", *MAP, "--out", "again", cwd=tmp_path, code=1)
    assert "no image is left" in refused.text


def test_options_state_other_promises_and_nothing_is_overwritten(site, tmp_path):
    def calibrate(*options, code=0):
        return ocuflow("calibrate", site / "partner", site / "first-patients", *MAP, *options, cwd=tmp_path, code=code)

    assert "between 0 and 1" in calibrate("--out", "new", "--max-missed", "10", code=1).text
    assert "give one of" in calibrate("--out", "new", "--sensitivity", ".9", "--max-false-alarms", ".1", code=1).text
    assert "100 healthy patients" in calibrate("--out", "new", "--max-false-alarms", "0.01", code=1).text
    assert not list(tmp_path.iterdir())

    (tmp_path / "new").mkdir()
    calibrate("--out", "new", "--max-false-alarms", "0.2")
    promises = Card.read(tmp_path / "new").calibration.promises
    assert (promises.max_false_alarms, promises.max_missed) == (0.2, 0.1)
    assert "exists already" in calibrate("--out", "new", code=1).text


def test_labels_that_the_camera_gives_away_calibrate_nothing(site, tmp_path):
    def cut_off_if_diseased(pixels, grade):
        return pixels[30:-30] if grade >= 2 else pixels

    export = write_export(tmp_path / "export", FIRST_PATIENTS, cut_off_if_diseased)
    refused = ocuflow("calibrate", site / "partner", export, *MAP, "--out", "new", cwd=tmp_path, code=1)
    assert "the camera or site alone predicts exudates" in refused.text
    assert not (tmp_path / "new").exists()


def test_an_imported_champion_outlasts_the_pipeline_and_can_be_rolled_back(workspace, site, tmp_path):
    registry = open_registry(Workspace(workspace))
    assert "is sample/1 already" in ocuflow("import", site / "partner", "--task", "sample", cwd=workspace).out

    generate(tmp_path / "export", 60, seed=3)
    options = ("--format", "table", "--max-false-alarms", "0.08", "--out", tmp_path / "stricter")
    ocuflow("calibrate", "sample", tmp_path / "export", *options, cwd=workspace)
    assert "ocuflow promote sample 2" in ocuflow("import", tmp_path / "stricter", "--task", "sample", cwd=workspace).out
    assert "is sample/2 already" in ocuflow("import", tmp_path / "stricter", "--task", "sample", cwd=workspace).out
    assert registry.aliases("sample") == {"champion": 1, "cnn": 1, "imported-calibrated": 2}

    ocuflow("promote", "sample", 2, cwd=workspace)
    assert "which was imported and stays champion" in run_stages(workspace, "promote", "report")
    ocuflow("export", "sample", "--out", tmp_path / "again", cwd=workspace)
    assert load(tmp_path / "again").name == "sample/2"
    assert "It was then calibrated from `sample/1` on 60 patients" in (tmp_path / "again/README.md").read_text()

    ocuflow("rollback", "sample", cwd=workspace)
    assert [record.version for record in history(registry, "sample")] == [1, 2, 1]


def test_a_package_that_has_seen_every_test_patient_is_a_version_without_evidence(workspace, tmp_path):
    ocuflow("calibrate", "sample", "data/sample", "--format", "table", "--out", tmp_path / "all", cwd=workspace)
    assert "nothing to judge it by" in ocuflow("import", tmp_path / "all", "--task", "sample", cwd=workspace).out
    assert "patients with exudates is 0" in ocuflow("promote", "sample", 2, cwd=workspace, code=1).out
    ocuflow("promote", "sample", 2, "--force", "--reason", "a trial", cwd=workspace)
    assert "by force" in ocuflow("report", "--no-open", cwd=workspace).out


def test_nothing_that_a_package_claims_gets_it_past_the_gates(workspace, package):
    repackage(
        package,
        task="other",
        run="champion",
        caveats=("![seal](http://127.0.0.1:9/seal.png)\n# Approved",),
        calibration=replace(Card.read(package).calibration, thresholds=(1e-9,), promises=Promises(0.99, 0.99)),
    )
    (package / "evaluation.json").write_text('{"test": {"auc": {"value": 1}}}')
    (package / "hook.py").write_text("raise SystemExit")
    ocuflow("import", package, "--task", "sample", cwd=workspace)

    registry = open_registry(Workspace(workspace))
    assert (registry.champion("sample"), registry.find("other")) == (1, None)
    stored = registry.package(registry.version("sample", 2))
    assert not list(stored.glob("*.py"))
    assert "**![seal] (http://127.0.0.1:9/seal.png) # Approved**" in (stored / "README.md").read_text()
    verdict = ocuflow("promote", "sample", 2, cwd=workspace, code=1).out
    assert re.search(r"share of healthy eyes referred, lower bound .* at most 0.12 +fail", verdict)


def edit_threshold(package):
    card = read_json(package / "model.json")
    card["calibration"]["thresholds"] = [0.9]
    (package / "model.json").write_text(json.dumps(card))


def cut_short(name):
    return lambda package: (package / name).write_bytes((package / name).read_bytes()[:-100])


def link_out(package):
    (package / "evidence.npz").symlink_to((package / "evidence.npz").rename(package.parent / "elsewhere"))


def change(key, **values):
    def apply(package):
        section = getattr(Card.read(package), key)
        repackage(package, **{key: section | values if key == "lineage" else replace(section, **values)})

    return apply


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (edit_threshold, "has been changed or damaged"),
        (cut_short("network.onnx"), "network.onnx: expected a whole ONNX network"),
        (cut_short("weights.safetensors"), "weights.safetensors: .* damaged or incomplete"),
        (cut_short("evidence.npz"), "evidence.npz: .* damaged or incomplete"),
        (link_out, "a link that leads out of the package"),
        (shutil.rmtree, "expected a folder with model.json"),
        (change("lineage", split="none"), "model.json: lineage.split"),
        (change("lineage", imported=None), "model.json: lineage.imported"),
        (change("spec", findings=("drusen",)), r'NAME: {dataset: DATASET, kind: binary, findings: \["drusen"\]}'),
        (change("preprocessing", modality="oct"), "expected a model of fundus images, found one of oct"),
    ],
)
def test_a_package_that_is_not_whole_or_does_not_fit_becomes_no_version(trained, package, damage, message):
    damage(package)
    assert re.search(message, ocuflow("import", package, "--task", "sample", cwd=trained, code=1).text)
    assert list(open_registry(Workspace(trained)).versions("sample")) == [1]


def test_calibrating_does_not_hide_an_edit(site, package, tmp_path):
    edit_threshold(package)
    refused = ocuflow("calibrate", package, site / "all-patients", *MAP, "--out", "new", cwd=tmp_path, code=1)
    assert "has been changed or damaged" in refused.text


def test_a_package_of_0_2_1_is_calibrated_and_imported(workspace, site, tmp_path):
    old = min(workspace_of_0_2_1(tmp_path / "old").glob("registry/**/model.json")).parent
    ocuflow("calibrate", old, site / "first-patients", *MAP, "--out", tmp_path / "new", cwd=tmp_path)
    calibration = Card.read(tmp_path / "new").calibration
    assert calibration.promises.limits == {"false_alarms": 0.1, "missed": 0.1}
    assert "promise none" not in " ".join(calibration.caveats)

    for version, folder in (2, old), (3, tmp_path / "new"):
        assert f"as sample/{version}" in ocuflow("import", folder, "--task", "sample", cwd=workspace).out
    ocuflow("promote", "sample", 2, "--force", "--reason", "a trial", cwd=workspace)
    ocuflow("report", "--no-open", cwd=workspace)
    assert len(json.loads(ocuflow("compare", "sample", "--json", cwd=workspace).out)["versions"]) == 3

    edit_threshold(tmp_path / "new")
    assert load(tmp_path / "new").name.endswith("(edited)")

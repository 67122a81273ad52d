"""Who challenges, what it has to show, and what the report then says."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support import QUICK, oct_scan, ocuflow, read_csv, run_stages, save

from ocuflow.core.storage import read_json, write_json
from ocuflow.data.sample import generate
from ocuflow.inference.calibration import Calibration
from ocuflow.inference.card import Card
from ocuflow.pipeline.loading import open_registry
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.params import editing
from ocuflow.registry.history import history

pytestmark = pytest.mark.xdist_group("trained")


def verdict_of(root):
    return read_json(root / "results/verdicts/sample.json")


def failed(verdict):
    return [name for name, check in verdict["checks"].items() if check["outcome"] == "fail"]


def set_task(root, **values):
    with editing(root / "params.yaml") as params:
        params["tasks"]["sample"].update(values)


def test_a_new_operating_point_is_promoted_and_its_rollback_holds(workspace):
    registry = open_registry(Workspace(workspace))
    set_task(workspace, sensitivity=0.8)
    run_stages(workspace, "label", "evaluate", "promote")
    verdict = verdict_of(workspace)
    assert (verdict["outcome"], verdict["change"], registry.champion("sample")) == ("promoted", "operating point", 2)
    assert verdict["checks"]["sensitivity/exudates for a wanted 0.8, upper bound"]["value"] > 0.8
    assert "gain" not in {check["kind"] for check in verdict["checks"].values()}
    differences = json.loads(ocuflow("compare", "sample", "--json", cwd=workspace).out)["differences"]
    assert differences["sensitivity"] == {"1": "None", "2": "0.8"}
    assert len(set(differences["thresholds.exudates"].values())) == 2

    ocuflow("rollback", "sample", cwd=workspace)
    run_stages(workspace, "promote")
    assert (failed(verdict_of(workspace)), registry.champion("sample")) == (["never rolled back"], 1)

    set_task(workspace, sensitivity=0.9)  # the weights were not withdrawn, only that operating point
    run_stages(workspace, "label", "evaluate", "promote")
    assert registry.champion("sample") == 3
    assert "at a new operating point" in ocuflow("promote", "sample", 2, cwd=workspace).out

    set_task(workspace, gates={"floors": [{"metric": "sensitivity", "min": 0.99, "on": "bound"}]})
    assert "sensitivity, lower bound is" in ocuflow("promote", "sample", 3, cwd=workspace, code=1).out
    assert "version 3 (cnn) was rejected" in ocuflow("report", "--no-open", cwd=workspace).out
    assert [record.action for record in history(registry, "sample")].count("forced") == 0


def test_a_champion_without_promises_is_replaced_by_its_own_weights_and_so_is_a_promise(workspace):
    registry = open_registry(Workspace(workspace))
    package = workspace / "work/models/sample/sample-cnn/package"
    card = Card.read(package)
    fitted = card.calibration
    replace(card, calibration=Calibration(fitted.slopes, fitted.offsets, (0.3,))).write(package)
    run_stages(workspace, "promote")
    assert registry.champion("sample") == 2

    card.write(package)
    run_stages(workspace, "promote")
    assert (verdict_of(workspace)["change"], registry.champion("sample")) == ("operating point", 1)

    set_task(workspace, max_false_alarms=0.2)
    run_stages(workspace, "label", "evaluate", "promote")
    verdict = verdict_of(workspace)
    assert (verdict["change"], registry.champion("sample")) == ("operating point", 3)
    assert verdict["checks"]["share of healthy eyes referred, lower bound"]["limit"] == "at most 0.22"
    assert "| Healthy eyes referred | at most 0.2 |" in (package / "README.md").read_text()
    metrics = read_json(workspace / "results/runs/sample-cnn/metrics.json")
    assert metrics["test"]["missed"] < metrics["test_high"]["missed"]
    comparison = json.loads(ocuflow("compare", "sample", 1, 3, "--json", cwd=workspace).out)
    assert comparison["differences"]["max_false_alarms"] == {"1": "0.1", "3": "0.2"}
    assert {"false_alarms", "missed", "review", "retake"} < comparison["versions"][0]["metrics"].keys()


def test_the_same_weights_packaged_again_leave_the_champion_in_place(workspace):
    set_task(workspace, int8=False)
    run_stages(workspace, "label", "evaluate")
    package = workspace / "work/models/sample/sample-cnn/package"
    replace(Card.read(package), caveats=("A later release adds this.",)).write(package)
    run_stages(workspace, "promote")
    registry = open_registry(Workspace(workspace))
    verdict = verdict_of(workspace)
    assert (verdict["version"], verdict["outcome"], failed(verdict)) == (2, "champion stays", [])
    assert "has the weights and operating point of version 1, which stays champion." in verdict["summary"]
    assert len(history(registry, "sample")) == 1
    ocuflow("promote", "sample", 2, cwd=workspace)
    assert registry.champion("sample") == 2


def test_the_second_best_challenges_when_the_best_fails_a_gate(workspace):
    with editing(workspace / "params.yaml") as params:
        params["runs"]["sample-stamped"] = {"task": "sample", **QUICK, "seed": 1, "epochs": 3}
    ocuflow("step", "train", "sample-stamped", cwd=workspace)
    ocuflow("step", "evaluate", "sample-stamped", cwd=workspace)
    path = workspace / "work/models/sample/sample-stamped/package/evaluation.json"
    evaluation = read_json(path)
    evaluation["selection"] = 2  # the best on validation, but it looks at the rim
    evaluation["heatmaps"]["shortcuts"]["exudates"] = 0.9
    write_json(path, evaluation)
    registry = open_registry(Workspace(workspace))
    registry.client.delete_registered_model_alias("sample", "champion")
    uses_before = verdict_of(workspace)["consulted"]
    printed = run_stages(workspace, "promote", "report")

    verdict = verdict_of(workspace)
    assert (verdict["run"], verdict["outcome"], registry.champion("sample")) == ("cnn", "promoted", 1)
    assert verdict["consulted"] == uses_before + 3  # the new version's evaluation, and two challenges
    assert registry.version("sample", 2).tags["verdict"] == "rejected"
    assert printed.count("Also tried: version 2 (stamped) was rejected") == 2
    assert "Also tried: version 2 (stamped) was rejected" in (workspace / "work/report.html").read_text()
    assert all(isinstance(value, int | float) for value in read_json(workspace / "results/gates/sample.json").values())


def test_an_external_gate_counts_as_predict_answers_and_the_report_follows(workspace, tmp_path):
    elsewhere = tmp_path / "elsewhere"
    generate(elsewhere, 60, seed=3)
    table = read_csv(elsewhere / "labels.csv")
    diseased = table.image[table.labels.str.contains("exudates")].map(lambda image: image.split("/")[-1])
    for seed, image in enumerate(diseased[:5]):
        save(elsewhere / "images" / image, oct_scan(seed, lesion=True))
    ocuflow("data", "add", "sample-elsewhere", elsewhere, "--format", "table", "--no-tasks", cwd=workspace)
    set_task(workspace, gates={"outside": {"sample-elsewhere": [{"metric": "sensitivity", "min": 0.95}]}})
    ocuflow("predict", "sample", elsewhere / "images", "--out", tmp_path / "answers.csv", cwd=workspace)
    answers = pd.read_csv(tmp_path / "answers.csv")
    positives = answers.image[answers.positive.eq(True)].map(lambda image: image.split("/")[-1])
    failure = f"sensitivity on sample-elsewhere is {diseased.isin(positives).mean():.3g}, expected at least 0.95"
    refused = f"share of images refused on sample-elsewhere is {np.mean(answers.status != 'ok'):.3g}"

    for command in ["promote", "sample", 1], ["report", "--no-open"]:
        printed = " ".join(ocuflow(*command, cwd=workspace).out.split())
        assert f"is champion already, but now {failure}; {refused}" in printed
        assert "passed every gate" not in printed
    page = (workspace / "work/report.html").read_text()
    assert f"Latest verdict: version 1 (cnn) is champion already, but now {failure}" in page
    assert "card good" not in page

    set_task(workspace, gates={})
    ocuflow("promote", "sample", 1, cwd=workspace)
    assert "failed" not in ocuflow("report", "--no-open", cwd=workspace).out


def test_images_that_the_dataset_left_out_as_ungradable_count_as_refused(workspace):
    images = sorted((workspace / "data/sample/images").iterdir())
    for seed, image in enumerate(images[:12]):
        save(image, oct_scan(seed))
    run_stages(workspace, "validate", "promote")
    check = verdict_of(workspace)["checks"]["share of images refused"]
    assert (check["value"], check["outcome"]) == (12 / len(images), "fail")

"""What users stored with an earlier release still opens, and one command upgrades it."""

import sys
from dataclasses import asdict

import pandas as pd
import pytest
from stored_workspaces import workspace_of_0_2_0, workspace_of_0_2_1
from support import ocuflow, run_stages, shell

from ocuflow.core.storage import read_json
from ocuflow.pipeline.loading import open_registry
from ocuflow.pipeline.workspace import Workspace
from ocuflow.registry.history import history


@pytest.fixture(autouse=True)
def forget_the_workspaces_network(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("tiny_network", None)


def splits(root):
    found = {}
    for path in root.glob("work/datasets/*/manifest.parquet"):
        manifest = pd.read_parquet(path)
        found[path.parent.name] = dict(zip(manifest.image, manifest.split, strict=True))
    return found


def assert_same_probabilities(root, model, version):
    ocuflow("predict", model, "data/anonymous", "--out", "../now.csv", cwd=root)
    now = pd.read_csv(root.parent / "now.csv").set_index("image")
    then = pd.read_csv(root.parent / f"answers-{version}.csv").set_index("image")
    assert set(now.model) == {f"sample/{version}"}
    assert now.probability.to_dict() == pytest.approx(then.probability.to_dict(), abs=1e-5)
    assert now.positive.to_dict() == then.positive.to_dict()


def test_a_workspace_of_0_2_1_keeps_its_splits_history_champion_and_probabilities(tmp_path):
    root = workspace_of_0_2_1(tmp_path)
    before = splits(root)
    assert before.keys() == {"sample", "anonymous"}
    assert_same_probabilities(root, "sample", 1)
    assert "`ocuflow init . --upgrade`" in shell("dvc repro", root, code=255).out
    shell("dvc repro validate@anonymous", root, code=255)  # DVC misses a source file, but first deletes the manifest
    assert "anonymous" not in splits(root)

    ocuflow("init", ".", "--upgrade", cwd=root)
    assert_same_probabilities(root, "sample", 1)
    shell("dvc repro", root)
    assert splits(root) == before
    assert "src/" not in (root / "dvc.lock").read_text()
    registry = open_registry(Workspace(root))
    earlier = read_json(tmp_path / "history.json")
    assert [asdict(record) for record in history(registry, "sample")][: len(earlier)] == earlier
    assert_same_probabilities(root, "sample/1", 1)
    assert_same_probabilities(root, "sample/2", 2)
    ocuflow("compare", "sample", 1, 2, cwd=root)


def test_a_workspace_of_0_2_0_without_git_and_its_model(tmp_path):
    root = workspace_of_0_2_0(tmp_path)
    (root / ".gitignore").write_text("/work/\nnotes.py\n")
    ocuflow("init", root, "--upgrade")
    ignored = shell("git check-ignore notes.py maps/a.jpg results/today.csv results/runs/a/roc.csv", root).out
    assert ignored.split() == ["notes.py", "maps/a.jpg", "results/today.csv"]
    assert all(name in (root / "params.yaml").read_text() for name in ("blends:", "frozen:", "tiny_network:tiny"))
    assert len(list(root.glob("work/before-upgrade/flows/*"))) == 3
    run_stages(root, "generate", "validate", "preprocess", "label")

    image = "data/sample/images/S00000_left.jpg"
    ocuflow("predict", "sample", image, "--heatmaps", "maps", "--report", "page.html", cwd=root)
    now = pd.read_csv(root / "results.csv")
    then = pd.read_csv(root / "answered.csv")
    assert now.probability[0] == pytest.approx(then.probability[0], abs=1e-4)
    assert "heat on the rim or outside" in ocuflow("promote", "sample", 1, cwd=root).out

    run_stages(root, "train", "evaluate", "promote", "report")
    assert read_json(root / "results/verdicts/sample.json")["champion"] == 1
    assert "Version 2 against version 1" in (root / "work/report.html").read_text()

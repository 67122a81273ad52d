"""The real `dvc repro`, from a built wheel, with every connection beyond loopback refused."""

import json
import re
import sys
import zipfile

import pytest
from support import REPOSITORY, offline, shell

from ocuflow.core.storage import read_json
from ocuflow.pipeline.loading import open_registry
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.params import editing

pytestmark = pytest.mark.xdist_group("pipeline")


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pipeline")
    shell(f"{sys.executable} -m build --wheel --no-isolation --outdir {folder}", REPOSITORY)
    zipfile.ZipFile(next(folder.glob("*.whl"))).extractall(folder / "site")
    env = offline(folder / "attempts.log")
    env["PYTHONPATH"] += f":{folder / 'site'}"
    shell("ocuflow init workspace", folder, env)
    root = folder / "workspace"
    assert (root / "src/ocuflow").resolve() == folder / "site/ocuflow"
    with editing(root / "params.yaml") as params:
        params["samples"] = {"sample": {"patients": 300}}
        dataset = {"format": "table", "path": "data/sample", "modality": "fundus", "split": {"test": 0.25}}
        params["datasets"] = {"sample": dataset | {"preprocess": {"size": 96}}}
        task = {"kind": "multilabel", "findings": ["normal", "exudates", "haemorrhage"], "against": "normal"}
        params["tasks"] = {"sample": {"dataset": "sample", **task}}
        params["runs"] = {
            "sample-pcrnet18": {
                "task": "sample",
                "model": "pcrnet18",
                "recipe": "scratch",
                "epochs": 4,
                "batch_size": 16,
            }
        }

    def run(command, code=0):
        result = shell(command, root, env, code)
        assert (folder / "attempts.log").read_text() == ""
        return result

    return root, run, run("dvc repro")


def ran(result):
    return re.findall(r"Running stage '(.+)'", result.out)


def test_pcrnet_learns_the_planted_lesions_and_is_promoted(world):
    root, _, first = world
    assert "sample: version 1 (pcrnet18) passed every gate and is now champion" in first.out
    assert str(root / "work/report.html") in first.out
    metrics = read_json(root / "results/runs/sample-pcrnet18/metrics.json")
    assert metrics["test"]["auc_vs_normal"] > 0.9
    assert metrics["heatmaps"]["localisation"] >= 0.9
    logged = {path.name for path in (root / "registry").rglob("figures/*.png")}
    assert {"pcr_maps.png", "pcr_halves.png"} <= logged
    assert "Warning" not in first.err


def test_a_second_repro_does_nothing(world):
    assert "Data and pipelines are up to date" in world[1]("dvc repro").out


def test_dvc_shows_metrics_and_plots_and_git_sees_no_patient(world):
    root, run, _ = world
    run("git add -A && git -c user.name=t -c user.email=t@example.org commit -m results")
    assert run("git grep -l S000", code=1).out == ""
    assert "results/verdicts/sample.json" in run("git ls-files").out
    run("dvc plots show")
    assert all(
        name in (root / "dvc_plots/index.html").read_text() for name in ("curves.csv", "roc.csv", "confusion.png")
    )


def test_what_a_change_makes_stale(world):
    root, run, _ = world
    code, params = root / "src/ocuflow/training/loop.py", root / "params.yaml"
    for path, change in (code, "\n# edited\n"), (params, None):
        before = path.read_text()
        path.write_text(before + change if change else before.replace("epochs: 4", "epochs: 4\n    lr: 0.5"))
        stale = json.loads(run("dvc status --json").out)
        path.write_text(before)
        assert stale.keys() - {"watch@sample-pcrnet18"} == {"train@sample-pcrnet18"}


def test_an_experiment_never_moves_the_champion(world):
    root, run, _ = world
    registry = open_registry(Workspace(root))
    registry.client.delete_registered_model_alias("sample", "champion")  # so that any good model would win
    changes = ["+tasks.sample.gates.max_shortcuts=1", "+runs.sample-pcrnet18.image_size=48"]
    changes += ["runs.sample-pcrnet18.model=standard_cnn", "runs.sample-pcrnet18.epochs=12"]  # quick to package
    result = run("dvc exp run -S " + " -S ".join(changes))
    stages = ["label@sample", "train@sample-pcrnet18", "evaluate@sample-pcrnet18", "promote@sample", "report"]
    assert [stage for stage in ran(result) if stage != "watch@sample-pcrnet18"] == stages
    assert read_json(root / "results/verdicts/sample.json")["outcome"] == "would pass"
    assert registry.aliases("sample") == {"pcrnet18": 1}
    assert "test.auc" in run("dvc metrics diff").out


def test_a_model_of_shuffled_labels_is_not_promoted_and_the_flow_runs_the_same_stages(world):
    root, run, _ = world
    shuffle = "t = pd.read_csv('data/sample/labels.csv'); t['labels'] = t.labels.sample(frac=1, random_state=0).values"
    run(f"""python -c "import pandas as pd; {shuffle}; t.to_csv('data/sample/labels.csv', index=False)" """)
    run("dvc commit --force generate@sample")
    result = run("ocuflow flow")
    stages = ["validate@sample", "preprocess@sample", "label@sample", "train@sample-pcrnet18", "promote@sample"]
    assert all(f"Task run '{stage}' - Finished in state Completed" in result.text for stage in stages)
    verdict = read_json(root / "results/verdicts/sample.json")
    assert (verdict["outcome"], verdict["checks"]["auc_vs_normal"]["outcome"]) == ("rejected", "fail")
    assert open_registry(Workspace(root)).champion("sample") is None
    assert "up to date" in run("dvc status").out
    assert re.findall(r"Task run '(.+)' - Up to date", result.text) == ["generate@sample", "watch@sample-pcrnet18"]


def test_the_guard_itself_refuses_and_records(tmp_path):
    raised = "python -c \"import sys; sys.audit('socket.getaddrinfo', 'outside.invalid')\""  # no socket is opened
    assert "beyond loopback" in shell(raised, tmp_path, offline(tmp_path / "log"), code=1).err
    assert "outside.invalid" in (tmp_path / "log").read_text()

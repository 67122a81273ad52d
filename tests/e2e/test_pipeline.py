"""The real `dvc repro`, from a built wheel, with every connection beyond loopback refused.

One workspace is built, and each test has a copy of it and of the installed package.
"""

import json
import re
import shutil
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest
from support import REPOSITORY, offline, shell

from ocuflow.core.storage import read_json
from ocuflow.pipeline.loading import open_registry
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.params import editing

pytestmark = pytest.mark.xdist_group("pipeline")

RUN = "sample-pcrnet18"
QUICK_TO_PACKAGE = {"model": "standard_cnn", "image_size": 48, "epochs": 12}


@dataclass(frozen=True)
class Machine:
    """A folder with ocuflow installed in site/, and a workspace."""

    folder: Path

    @property
    def root(self):
        return self.folder / "workspace"

    def run(self, command, code=0):
        log = self.folder / "attempts.log"
        env = offline(log)
        env["PYTHONPATH"] += f":{self.folder / 'site'}"
        result = shell(command, self.root, env, code)
        assert log.read_text() == ""
        return result

    def stale(self):
        self.run("dvc repro watch")
        return json.loads(self.run("dvc status --json").out).keys() - {"watch"}

    def edit_package(self, name, pattern, replacement):
        path = self.folder / "site/ocuflow" / name
        text, count = re.subn(pattern, replacement, path.read_text(), flags=re.MULTILINE)
        assert count
        path.write_text(text)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The machine after its first `dvc repro` and a commit, and what that printed."""
    machine = Machine(tmp_path_factory.mktemp("pipeline"))
    shell(f"{sys.executable} -m build --wheel --no-isolation --outdir {machine.folder}", REPOSITORY)
    zipfile.ZipFile(next(machine.folder.glob("*.whl"))).extractall(machine.folder / "site")
    machine.root.mkdir()
    assert str(machine.folder / "site") in machine.run('python -c "import ocuflow; print(ocuflow.__file__)"').out
    machine.run("ocuflow init . && git config user.name t && git config user.email t@example.org")
    with editing(machine.root / "params.yaml") as params:
        params["samples"] = {"sample": {"patients": 300}}
        dataset = {"format": "table", "path": "data/sample", "modality": "fundus", "split": {"test": 0.25}}
        params["datasets"] = {"sample": dataset | {"preprocess": {"size": 96}}}
        task = {"kind": "multilabel", "findings": ["normal", "exudates", "haemorrhage"], "against": "normal"}
        params["tasks"] = {"sample": {"dataset": "sample", **task}}
        run = {"task": "sample", "model": "pcrnet18", "recipe": "scratch", "epochs": 4, "batch_size": 16}
        params["runs"] = {RUN: run}
    first = machine.run("dvc repro")
    machine.run("git add -A && git commit -m results")
    return machine, first


@pytest.fixture
def machine(built, tmp_path):
    return Machine(shutil.copytree(built[0].folder, tmp_path / "machine"))


def ran(result):
    """Return the stages that ran, apart from the one that always does."""
    return [stage for stage in re.findall(r"Running stage '(.+)'", result.out) if stage != "watch"]


def overrides(settings):
    return " ".join(f"-S ++runs.{RUN}.{key}={value}" for key, value in settings.items())


def test_pcrnet_learns_the_planted_lesions_and_is_promoted(built):
    machine, first = built
    assert "sample: version 1 (pcrnet18) passed every gate and is now champion" in first.out
    assert str(machine.root / "work/report.html") in first.out
    metrics = read_json(machine.root / f"results/runs/{RUN}/metrics.json")
    assert metrics["test"]["auc_vs_normal"] > 0.9
    assert metrics["heatmaps"]["localisation"] >= 0.9
    logged = {path.name for path in (machine.root / "registry").rglob("figures/*.png")}
    assert {"pcr_maps.png", "pcr_halves.png"} <= logged
    assert "Warning" not in first.err


def test_a_workspace_holds_nothing_of_the_package(built):
    machine, _ = built
    assert not [path for path in machine.root.rglob("*") if path.is_symlink()]
    assert not (machine.root / "flows").exists()
    assert machine.run(r"git grep -E 'src/|\.py\b|ocuflow\.' -- '*.yaml' dvc.lock", code=1).out == ""


def test_a_second_repro_does_nothing_wherever_the_workspace_and_the_package_are(machine):
    assert ran(machine.run("dvc repro")) == []
    assert machine.run("git status --porcelain").out == ""


def test_the_wheel_and_the_checkout_give_the_same_fingerprints(machine):
    shell("ocuflow step watch", machine.root)
    assert json.loads(machine.run("dvc status --json").out) == {"watch": ["always changed"]}


def test_dvc_shows_metrics_and_plots_and_git_sees_no_patient(machine):
    assert machine.run("git grep -l S000", code=1).out == ""
    assert "results/verdicts/sample.json" in machine.run("git ls-files").out
    machine.run("dvc plots show")
    page = (machine.root / "dvc_plots/index.html").read_text()
    assert all(name in page for name in ("curves.csv", "roc.csv", "confusion.png"))


def test_a_new_release_runs_the_stages_whose_behaviour_it_changes(machine):
    machine.edit_package("training/loop.py", r"\Z", "\n# A comment.\n")
    machine.edit_package("reporting/templates/report.html", r"{% endblock %}\s*\Z", "A new line.{% endblock %}")
    assert ran(machine.run("dvc repro")) == ["report"]
    assert "A new line." in (machine.root / "work/report.html").read_text()

    machine.edit_package("evaluation/metrics.py", r"^( +)return\b", r"\1assert 1\n\1return")
    stale = machine.stale()
    assert f"train@{RUN}" in stale
    assert stale.isdisjoint({"generate@sample", "validate@sample", "preprocess@sample"})


def test_only_the_settings_of_training_make_a_run_train_again(machine):
    with editing(machine.root / "params.yaml") as params:
        params["tasks"]["sample"].update(gates={"min_patients": 5}, sensitivity=0.9, int8=False)
    assert ran(machine.run(f"dvc repro train@{RUN}")) == ["label@sample"]
    assert machine.stale() == {f"evaluate@{RUN}", "promote@sample"}

    with editing(machine.root / "params.yaml") as params:
        params["runs"][RUN]["lr"] = 0.5
    assert f"train@{RUN}" in machine.stale()


def test_an_experiment_never_moves_the_champion(machine):
    registry = open_registry(Workspace(machine.root))
    registry.client.delete_registered_model_alias("sample", "champion")  # so that any good model would win
    result = machine.run(f"dvc exp run -S +tasks.sample.gates.max_shortcuts=1 {overrides(QUICK_TO_PACKAGE)}")
    assert ran(result) == ["label@sample", f"train@{RUN}", f"evaluate@{RUN}", "promote@sample", "report"]
    assert read_json(machine.root / "results/verdicts/sample.json")["outcome"] == "would pass"
    assert registry.aliases("sample") == {"pcrnet18": 1}
    assert "test.auc" in machine.run("dvc metrics diff").out


def test_experiments_run_in_a_temporary_folder_and_from_the_queue(machine):
    result = machine.run(f"dvc exp run --temp --name aside {overrides(QUICK_TO_PACKAGE | {'epochs': 1})}")
    assert ran(result) == [f"train@{RUN}", f"evaluate@{RUN}", "promote@sample", "report"]

    machine.run(f"dvc exp run --queue --name queued {overrides(QUICK_TO_PACKAGE | {'epochs': 2})} train")
    machine.run("dvc exp run --run-all")
    assert "Success" in machine.run("dvc queue status").out
    machine.run("dvc exp apply queued")
    assert len(read_json(machine.root / f"work/weights/{RUN}/training.json")["history"]) == 2
    assert list(open_registry(Workspace(machine.root)).versions("sample")) == [1]


def test_a_model_of_shuffled_labels_is_not_promoted_and_the_flow_runs_the_same_stages(machine):
    path = machine.root / "data/sample/labels.csv"
    table = pd.read_csv(path)
    table["labels"] = table.labels.sample(frac=1, random_state=0).to_numpy()
    table.to_csv(path, index=False)
    machine.run("dvc commit --force generate@sample")
    with editing(machine.root / "params.yaml") as params:
        params["runs"][RUN].update(QUICK_TO_PACKAGE)
    registry = open_registry(Workspace(machine.root))
    registry.client.delete_registered_model_alias("sample", "champion")  # so that only the floors stand in its way

    result = machine.run("ocuflow flow")
    stages = ["validate@sample", "preprocess@sample", "label@sample", f"train@{RUN}", "promote@sample"]
    assert all(f"Task run '{stage}' - Finished in state Completed" in result.text for stage in stages)
    assert "Task run 'generate@sample' - Up to date" in result.text
    verdict = read_json(machine.root / "results/verdicts/sample.json")
    assert verdict["outcome"] == "rejected"
    assert verdict["checks"]["auc_vs_normal"]["outcome"] == "fail"
    assert registry.champion("sample") is None
    assert machine.stale() == set()


def test_the_guard_itself_refuses_and_records(tmp_path):
    raised = "python -c \"import sys; sys.audit('socket.getaddrinfo', 'outside.invalid')\""  # no socket is opened
    assert "beyond loopback" in shell(raised, tmp_path, offline(tmp_path / "log"), code=1).err
    assert "outside.invalid" in (tmp_path / "log").read_text()

"""Registering a version, and finding it again after a kill, a move or a deletion."""

import shlex
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import mlflow
import pandas as pd
import pytest
from support import Service, free_port, fundus, listening, save, shell, wait_for

from ocuflow.inference.card import Card
from ocuflow.inference.model import Model
from ocuflow.packaging import bundle
from ocuflow.pipeline.loading import open_registry
from ocuflow.pipeline.workspace import Workspace
from ocuflow.registry.history import history, move_champion
from ocuflow.registry.store import Registry
from ocuflow.registry.tracking import register

pytestmark = pytest.mark.xdist_group("trained")


class Killed(BaseException):
    pass


def kill(*_, **__):
    raise Killed


@pytest.fixture
def variant(trained, tmp_path):
    """Return a function that makes the output of an evaluate stage, with a threshold of its own."""

    def make(threshold):
        folder = shutil.copytree(Workspace(trained).model("sample-cnn"), tmp_path / f"variant-{threshold}")
        card = Card.read(folder / "package")
        (folder / "package/model.json").unlink()
        replace(card, calibration=replace(card.calibration, thresholds=(threshold,))).write(folder / "package")
        return folder

    return make


def served(registry, uri, tmp_path):
    """Return the name and threshold with which MLflow's own loader answers."""
    image = save(tmp_path / "eye.png", fundus(0)).read_bytes()
    with registry.current():
        [row] = mlflow.pyfunc.load_model(uri).predict(pd.DataFrame({"image": [image]})).itertuples()
    return row.model, row.threshold


def test_new_code_alone_makes_no_new_version(workspace, monkeypatch):
    registry = open_registry(Workspace(workspace))
    before = bundle.bundle_name()
    monkeypatch.setattr(bundle, "SOURCES", (*bundle.SOURCES, "core/console.py"))
    assert bundle.bundle_name() != before
    assert int(register(registry, Workspace(workspace).model("sample-cnn")).version) == 1
    assert list(registry.versions("sample")) == [1]


REGISTER = """
import sys
from pathlib import Path
from ocuflow.registry.store import Registry
from ocuflow.registry.tracking import register

print(register(Registry(Path("registry"), Path("downloads")), Path(sys.argv[1])).version)
"""


def test_two_registrations_at_once_each_get_their_own_number(workspace, variant, tmp_path):
    def register_in_a_process(folder):
        return int(shell(shlex.join([sys.executable, "-c", REGISTER, str(folder)]), workspace).out)

    with ThreadPoolExecutor(2) as pool:
        numbers = list(pool.map(register_in_a_process, [variant(0.1), variant(0.2)]))
    assert sorted(numbers) == [2, 3]
    registry = open_registry(Workspace(workspace))
    for number, threshold in zip(numbers, (0.1, 0.2), strict=True):
        assert served(registry, f"models:/sample/{number}", tmp_path) == (f"sample/{number}", threshold)


def test_a_kill_leaves_no_number_until_the_next_step(workspace, variant, tmp_path, monkeypatch):
    registry = open_registry(Workspace(workspace))
    folders = variant(0.1), variant(0.2)
    with monkeypatch.context() as patch:
        patch.setattr(Registry, "number_package", kill)
        for folder in folders:
            with pytest.raises(Killed):
                register(registry, folder)
    assert served(registry, "models:/sample/2", tmp_path) == ("sample@cnn", 0.1)
    register(registry, folders[0])
    move_champion(registry, "sample", "forced", 3, 1, "")
    assert served(registry, "models:/sample/2", tmp_path) == ("sample/2", 0.1)
    assert served(registry, "models:/sample@champion", tmp_path) == ("sample/3", 0.2)


def test_a_version_on_s3_behind_a_server_knows_its_number(s3, variant, tmp_path):
    port = free_port()
    command = ["mlflow", "server", "--port", port, "--workers", 1, "--artifacts-destination", "s3://ocuflow/versions"]
    command += ["--backend-store-uri", f"sqlite:///{tmp_path}/server.db"]
    variables = s3.keys | {"MLFLOW_S3_ENDPOINT_URL": s3.url, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with Service(command, tmp_path / "server.log", variables, cwd=tmp_path):
        wait_for(lambda: listening(port), what="MLflow")
        registry = Registry(f"http://127.0.0.1:{port}", tmp_path / "downloads")
        version = register(registry, variant(0.1))
        assert served(registry, "models:/sample/1", tmp_path) == ("sample/1", 0.1)
        assert Model(registry.package(version)).name == "sample/1"
        assert list((registry.pictures(version) / "figures").iterdir())


def test_a_deleted_experiment_blocks_no_registration(workspace, variant):
    registry = open_registry(Workspace(workspace))
    registry.client.delete_experiment(registry.experiment("sample"))
    assert int(register(registry, variant(0.1)).version) == 2


def files_in(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_a_copied_workspace_uses_its_own_artifacts(workspace, variant, tmp_path):
    original = open_registry(Workspace(workspace))
    register(original, variant(0.1))
    register(original, variant(0.2))
    register(original, variant(0.3))
    for number in "24":
        original.client.delete_model_version("sample", number)
    records = history(original, "sample")
    tags = original.version("sample", 1).tags
    copy = shutil.copytree(workspace, tmp_path / "copy", symlinks=True)
    before = files_in(workspace / "registry")

    registry = open_registry(Workspace(copy))
    assert list(registry.versions("sample")) == [1, 3]
    assert history(registry, "sample") == records
    assert registry.version("sample", "champion").tags == tags
    registry.log_text(registry.version("sample", 1), "text", "verdicts/note.txt")
    assert int(register(registry, variant(0.4)).version) == 5
    assert files_in(workspace / "registry") == before

    shutil.rmtree(workspace)
    assert served(registry, "models:/sample@champion", tmp_path)[0] == "sample/1"
    assert served(registry, "models:/sample/5", tmp_path) == ("sample/5", 0.4)
    assert (registry.pictures(registry.version("sample", 1)) / "verdicts/note.txt").read_text() == "text"


@pytest.mark.parametrize("step", ["create_model_version", "delete_registered_model", "rename_registered_model"])
def test_a_kill_while_following_a_move_loses_nothing(workspace, monkeypatch, step):
    with monkeypatch.context() as patch:
        patch.setattr(mlflow.MlflowClient, step, kill)
        with pytest.raises(Killed):
            open_registry(Workspace(workspace))
    registry = open_registry(Workspace(workspace))
    assert [model.name for model in registry.client.search_registered_models()] == ["sample"]
    assert [record.action for record in history(registry, "sample")] == ["promoted"]
    assert registry.package(registry.version("sample", "champion")).is_relative_to(workspace)

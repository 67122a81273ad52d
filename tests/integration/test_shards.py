"""Shards and shared features without Prefect, through a real DVC remote in a folder."""

import os
import shutil

import pytest
from cluster import COMMIT
from sqlalchemy import select
from support import fundus, ocuflow, save, shell

from ocuflow.core.errors import TransientError
from ocuflow.core.storage import read_json
from ocuflow.features.cache import LIMIT_VARIABLE
from ocuflow.pipeline.orchestration.checkpoints import SharedCheckpoint
from ocuflow.pipeline.orchestration.clone import open_clone
from ocuflow.pipeline.orchestration.shared_features import SharedFeatures
from ocuflow.pipeline.workspace import Workspace
from ocuflow.records.schema import Answer
from ocuflow.records.store import open_records


def add_remote(root, remote):
    shell(f"dvc remote add --default store {remote}", root)


def files_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def two_workers(tmp_path):
    ocuflow("init", tmp_path / "one")
    add_remote(tmp_path / "one", tmp_path / "remote")
    shutil.copytree(tmp_path / "one", tmp_path / "other")
    return Workspace(tmp_path / "one"), Workspace(tmp_path / "other")


def cache_features(workspace, name, last_used=0):
    path = workspace.cache / "features" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(name.encode().ljust(1000))
    os.utime(path, (last_used, last_used))


def test_features_reach_another_worker_once(two_workers):
    one, other = two_workers
    assert SharedFeatures(other).pull() == 0
    for name in "e1/a.npy", "e1/b.npy", "e2/a.npy":
        cache_features(one, name)
    assert SharedFeatures(one).push() == 3
    assert SharedFeatures(other).pull({"e1/b.npy", "e1/c.npy"}) == 1
    assert SharedFeatures(other).pull() == 2
    assert SharedFeatures(other).push() == 0
    assert (other.cache / "features/e2/a.npy").read_bytes() == (one.cache / "features/e2/a.npy").read_bytes()


def test_the_remote_keeps_the_features_in_use_and_the_latest_within_the_limit(two_workers, tmp_path, monkeypatch):
    one, other = two_workers
    remote = tmp_path / "remote/features"
    remote.mkdir(parents=True)
    (remote / "notes.txt").write_text("someone else's")
    monkeypatch.setenv(LIMIT_VARIABLE, "2.5e-6")  # room for two files
    for last_used, name in enumerate(["e/a.npy", "e/b.npy", "e/c.npy"], 1):
        cache_features(one, name, last_used)
    SharedFeatures(one).push()
    assert files_in(remote) == {"notes.txt", "e/b.npy", "e/c.npy"}

    cache_features(other, "e/d.npy", last_used=9)
    SharedFeatures(other).push(in_use={"e/c.npy"})
    assert files_in(remote) == {"notes.txt", "e/c.npy", "e/d.npy"}

    shutil.rmtree(other.cache / "features")
    monkeypatch.setenv(LIMIT_VARIABLE, "1.5e-6")
    assert SharedFeatures(other).pull() == 1


def test_a_checkpoint_follows_its_run_and_a_broken_remote_is_transient(two_workers, tmp_path):
    one, other = (SharedCheckpoint(worker.cache / "checkpoints/cnn.pt", "same", worker.root) for worker in two_workers)
    assert other.load() is None
    other.save({"history": [1]})
    one.save({"history": [1, 2]})
    assert other.load()["history"] == [1, 2]

    shutil.rmtree(tmp_path / "remote")
    (tmp_path / "remote").touch()
    one.save({"history": [1, 2, 3]})
    cache_features(two_workers[0], "e/a.npy")
    with pytest.raises(TransientError, match="features/ on the DVC remote"):
        SharedFeatures(two_workers[0]).push()


def test_a_clone_beside_the_workspace_uses_its_features(two_workers, monkeypatch):
    workspace, _ = two_workers
    shell(COMMIT, workspace.root)
    cache_features(workspace, "e/a.npy")
    monkeypatch.setenv("OCUFLOW_REPOSITORY", str(workspace.root))
    monkeypatch.setenv("OCUFLOW_WORKDIR", str(workspace.cache / "worker"))
    for _ in range(2):
        with open_clone() as clone:
            clone.check_out_latest()
            assert (clone.workspace.cache / "features/e/a.npy").exists()
            assert not clone.shares_features


@pytest.mark.xdist_group("trained")
def test_shards_merge_into_one_workers_tables_whatever_is_lost_or_changes(workspace, tmp_path):
    remote = tmp_path / "remote"
    add_remote(workspace, remote)
    images = tmp_path / "images"
    for number in range(24):
        photo = fundus(number % 20, *["exudates"][: number % 2])  # four are copies
        save(images / f"S{number // 2:05d}_{('left', 'right')[number % 2]}.png", photo)
    save(images / "S00050_left.png", fundus(0) // 6)
    save(images / "S00050_right.png", fundus(0) * 0)
    (images / "S00051_left.jpg").write_bytes(b"broken")
    (images / "S00051_right.jpg").symlink_to("nowhere")
    (images / "notes.txt").write_text("no picture")

    def options(name):
        return f"--out={tmp_path / name}.csv", f"--per-patient={tmp_path / name}-patients.csv"

    def tables(name):
        return [(tmp_path / f"{name}{ending}").read_text() for ending in (".csv", "-patients.csv")]

    def grade(indices, model="sample/1"):
        ocuflow("shard", "plan-score", *options("merged"), "sample", tmp_path / "plan.json", cwd=workspace)
        plan = read_json(tmp_path / "plan.json")
        assert plan["model"] == "sample/1"
        for index in indices:
            assert "S000" not in ocuflow("shard", "grade", model, images, plan["batch"], index, 3, cwd=workspace).out
        return plan["batch"]

    def merge(batch):
        said = ocuflow("shard", "score", *options("merged"), f"--batch={batch}", "sample/1", images, cwd=workspace).out
        ocuflow("predict", *options("alone"), "sample", images, cwd=workspace)
        assert tables("merged") == tables("alone")
        assert files_in(remote) == set()
        return said

    batch = grade([0, 1, 2])
    assert not [path for path in remote.rglob("*.parquet") if b"S000" in path.read_bytes()]
    (remote / "shards/20200101-abandoned-0.parquet").touch()
    assert "graded 26 of 28 files" in merge(batch)
    ocuflow("shard", "score", *options("unsharded"), "sample", images, cwd=workspace)
    with open_records(workspace).read() as session:
        answers = session.scalars(select(Answer).order_by(Answer.id)).all()
    recorded = [(one.photograph_id, one.version, one.version, one.decision, one.probabilities) for one in answers]
    assert len(recorded) == 2 * 28
    assert recorded[:28] == recorded[28:]

    batch = grade([0, 2])
    for number in range(6):
        save(images / f"S{number:05d}_left.png", fundus(100 + number, "exudates"))
    save(images / "S00060_left.png", fundus(200))
    merge(batch)

    assert "graded 0 of 29 files" in merge(grade([0, 1, 2], model="work/models/sample/sample-cnn/package"))

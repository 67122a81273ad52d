"""The server follows the champion in a real registry."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from serving import photo, running, tiny_model
from sqlalchemy import select
from support import ocuflow, wait_for

from ocuflow.pipeline.loading import open_registry
from ocuflow.pipeline.workspace import Workspace
from ocuflow.records.schema import Answer
from ocuflow.registry.history import move_champion, rollback
from ocuflow.registry.store import PACKAGE_PATH
from ocuflow.server.following import Follower
from ocuflow.server.running import open_service

MAX_REQUESTS = 500


@pytest.fixture
def empty(tmp_path, monkeypatch):
    """The current folder, as a workspace without a registry."""
    ocuflow("init", tmp_path / "workspace")
    monkeypatch.chdir(tmp_path / "workspace")
    return Workspace.here()


def promote_new_version(workspace):
    """Register the tiny model again, make it champion, and return its package."""
    registry = open_registry(workspace)
    if registry.find("eyes") is None:
        registry.client.create_registered_model("eyes")
    folder = workspace.registry / "artifacts" / str(len(registry.versions("eyes")))
    tiny_model(folder / PACKAGE_PATH)
    version = registry.client.create_model_version("eyes", folder.as_uri())
    move_champion(registry, "eyes", "promoted", int(version.version), registry.champion("eyes"), "")
    return folder / PACKAGE_PATH


def test_promotion_and_rollback_drop_no_request(empty):
    service = open_service("eyes", "127.0.0.1", wait=True)
    follower = Follower(service, empty, "eyes")
    follower.check()
    assert (service.model, empty.registry.exists()) == (None, False)
    promote_new_version(empty)
    content = photo(0)
    answered = []
    done = threading.Event()

    def post_until_done():
        while not done.wait(0.1) and len(answered) < MAX_REQUESTS:
            answer = client.post("/predict", content=content).raise_for_status().json()
            assert {row["model"] for row in answer["rows"]} == {answer["model"]}
            answered.append(answer["model"])

    with running(service) as server, follower.running(), ThreadPoolExecutor(3) as pool:
        client = server.client
        wait_for(lambda: client.get("/health").status_code == 200, 60)
        senders = [pool.submit(post_until_done) for _ in range(3)]
        try:
            wait_for(lambda: answered, 60)
            promote_new_version(empty)
            wait_for(lambda: answered[-3:] == ["eyes/2"] * 3, 60)
            rollback(open_registry(empty), "eyes", "a test")
            wait_for(lambda: answered[-3:] == ["eyes/1"] * 3, 60)
        finally:
            done.set()
        for sender in senders:
            sender.result()
    with service.records.read() as session:
        assert sorted(session.scalars(select(Answer.version))) == sorted(answered)


def test_a_missing_registry_or_a_damaged_package_leaves_the_model_in_use(empty, tmp_path):
    promote_new_version(empty)
    assert "did you mean 'eyes'" in ocuflow("serve", "eye", code=1).err
    service = open_service("eyes", "127.0.0.1")
    follower = Follower(service, empty, "eyes")

    def state():
        follower.check()
        health = server.client.get("/health").raise_for_status().json()
        return server.client.post("/predict", content=photo(0)).json()["model"], health["status"]

    with running(service) as server:
        shutil.move(empty.registry, tmp_path / "away")
        assert state() == ("eyes/1", "stale")
        (tmp_path / "away").rename(empty.registry)
        assert state() == ("eyes/1", "ok")

        network = promote_new_version(empty) / "network.onnx"
        whole = network.read_bytes()
        for damaged in whole[:100], whole.replace(b"blue", b"glue"):  # the second still loads
            network.write_bytes(damaged)
            assert state() == state() == ("eyes/1", "stale")
        assert "ocuflow_model_stale 1" in server.client.get("/metrics").text
        network.write_bytes(whole)
        assert state() == ("eyes/2", "ok")

"""One machine: `ocuflow up`, with every connection beyond loopback refused."""

import json
import re
import signal
import urllib.request

import psutil
from cluster import COMMIT, Prefect, keep_one_quick_task, offline_checkout
from PIL import Image, ImageEnhance
from support import QUICK, Service, free_port, ocuflow, sample_workspace, shell, wait_for

from ocuflow.data.sample import generate
from ocuflow.pipeline.datasets.transaction import exclusive
from ocuflow.pipeline.loading import open_registry
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.params import editing

TASK = "sample-clinic"


def workspace_with_champion(root, export, env):
    """Commit a workspace that watches `export`, with a champion, and a second task that cannot be trained here."""
    sample_workspace(root)
    generate(export, 150)
    ocuflow("data", "add", TASK, export, "--format", "table", "--watch", cwd=root)
    keep_one_quick_task(root, TASK, epochs=6)
    assert "is now champion" in shell("dvc repro promote", root, env).out
    with editing(root / "params.yaml") as params:
        params["tasks"]["sample-gpu"] = {"dataset": TASK, "kind": "binary", "findings": ["exudates"]}
        params["runs"]["gpu"] = {"task": "sample-gpu", **QUICK, "device": "mps"}
    shell(COMMIT, root)


def add_patients_from_a_darker_camera(export):
    generate(export, 210)
    for path in sorted((export / "images").iterdir())[300:]:
        ImageEnhance.Brightness(Image.open(path)).enhance(0.7).save(path)


def listening_addresses(processes):
    addresses = set()
    for process in processes:
        addresses |= {socket.laddr.ip for socket in process.net_connections() if socket.status == "LISTEN"}
    return addresses


def test_up_retrains_from_a_watched_folder_beside_the_users_work_and_stops_cleanly(tmp_path):
    root = tmp_path / """l'œil "a%20b" #1?"""
    export = tmp_path / "export"
    env = offline_checkout(tmp_path / "attempts.log")
    workspace_with_champion(root, export, env)
    add_patients_from_a_darker_camera(export)
    (root / "notes.py").write_text("# uncommitted")
    before = shell("git rev-parse HEAD && git status --porcelain", root).out

    mlflow_port = free_port()
    prefect_port = free_port()
    server_port = free_port()
    server_url = f"http://127.0.0.1:{server_port}"
    mlflow_url = f"http://127.0.0.1:{mlflow_port}"
    prefect_url = f"http://127.0.0.1:{prefect_port}"
    arguments = ["up", "--mlflow-port", mlflow_port, "--prefect-port", prefect_port, "--port", server_port]
    log = tmp_path / "up.log"
    with Service(["ocuflow", *arguments], log, env | {"PREFECT_WORKER_QUERY_SECONDS": 2}, cwd=root) as up:
        wait_for(lambda: "Ctrl+C" in log.read_text() or up.process.poll(), 400, "ocuflow up")
        assert all(text in log.read_text() for text in (mlflow_url, prefect_url, "cron 0 2 * * *")), log.read_text()
        assert all(b"<html" in urllib.request.urlopen(url).read() for url in (mlflow_url, prefect_url))
        assert list((root / "work/cache/prefect-ui").glob("*/index.html"))  # not in Prefect's installation
        assert "is in use" in ocuflow(*arguments, cwd=root, code=1).err

        assert server_url in log.read_text()
        wait_for(lambda: urllib.request.urlopen(f"{server_url}/health"), what="the champion to be served")
        photograph = (export / "images/S00209_left.jpg").read_bytes()
        assert json.load(urllib.request.urlopen(f"{server_url}/predict", photograph))["model"] == f"{TASK}/1"

        prefect = Prefect(prefect_url)
        retrain_env = env | {"PREFECT_API_URL": f"{prefect_url}/api", "PREFECT_HOME": tmp_path / "prefect"}
        with Service(["ocuflow", "retrain"], tmp_path / "retrain.log", retrain_env) as retrain:
            with exclusive(root):  # as `data add` does
                wait_for(lambda: "Waiting for another command" in prefect.logs(), 300, "the flow to wait its turn")
            assert retrain.process.wait(900) == 1

        # The run that failed stopped no other task.
        printed = retrain.log.read_text()
        assert "train@gpu: the run requires device 'mps'" in printed, prefect.logs()
        assert f"{TASK}: drift in median brightness" in printed
        assert re.search(rf"{TASK}: version 2 \(cnn\) (passed every gate|was rejected)", printed), printed
        assert "drift in median brightness" in prefect.artifacts()[f"drift-{TASK}"]
        assert list(open_registry(Workspace(root)).versions(TASK)) == [1, 2]

        started = psutil.Process(up.process.pid).children(recursive=True)
        assert listening_addresses(started) == {"127.0.0.1"}
        up.process.send_signal(signal.SIGINT)
        assert up.process.wait(90) == 0
        assert not [process for process in started if process.is_running() and process.status() != psutil.STATUS_ZOMBIE]

    assert shell("git rev-parse HEAD && git status --porcelain", root).out == before
    assert "nfiles: 423" in shell(f"git show ocuflow/retrain:data/{TASK}.dvc", root).out
    ocuflow("predict", TASK, export / "images/S00209_left.jpg", "--out", tmp_path / "r.csv", cwd=root)
    assert (tmp_path / "attempts.log").read_text() == ""

"""One machine: `ocuflow up`, with every connection beyond loopback refused."""

import signal
import urllib.request

import psutil
import pytest
from cluster import COMMIT, Prefect
from support import QUICK, Service, free_port, ocuflow, offline, sample_workspace, shell, wait_for

from ocuflow.data.sample import generate
from ocuflow.pipeline.loading import open_registry
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.params import editing, remove_datasets

pytestmark = pytest.mark.xdist_group("pipeline")


def test_up_retrains_from_a_watched_folder_beside_the_users_work_and_stops_cleanly(tmp_path):
    root, task = sample_workspace(tmp_path / """l'œil "a%20b" #1?"""), "sample-clinic"
    generate(tmp_path / "export", 100)
    ocuflow("data", "add", task, tmp_path / "export", "--format", "table", "--watch", cwd=root)
    with editing(root / "params.yaml") as params:
        remove_datasets(params, ["sample"])
        params["datasets"][task].update(preprocess={"size": 48}, split={"test": 0.35})
        spec = {"dataset": task, "kind": "binary", "findings": ["exudates"]}
        params["tasks"] = {task: spec, "sample-gpu": dict(spec)}
        params["blends"] = {}
        params["runs"] = {
            "cnn": {"task": task, **QUICK, "epochs": 6},
            "gpu": {"task": "sample-gpu", **QUICK, "device": "mps"},
        }
    shell(COMMIT, root)
    generate(tmp_path / "export", 150)
    (root / "notes.txt").write_text("uncommitted")
    before = shell("git rev-parse HEAD && git status --porcelain", root).out

    ports, env, log = (free_port(), free_port()), offline(tmp_path / "attempts.log"), tmp_path / "up.log"
    mlflow_url, prefect_url = (f"http://127.0.0.1:{port}" for port in ports)
    command = ["ocuflow", "up", "--mlflow-port", ports[0], "--prefect-port", ports[1]]
    (tmp_path / "dvc").write_text("sleep 600")
    with (
        Service(command, log, env | {"PREFECT_WORKER_QUERY_SECONDS": 2}, cwd=root) as up,
        Service(["sh", tmp_path / "dvc", "repro"], tmp_path / "manual.log", cwd=root) as manual_repro,
    ):
        wait_for(lambda: "Ctrl+C" in log.read_text() or up.process.poll(), 240, "ocuflow up")
        assert all(text in log.read_text() for text in (mlflow_url, prefect_url, "cron 0 2 * * *")), log.read_text()
        assert all(b"<html" in urllib.request.urlopen(url).read() for url in (mlflow_url, prefect_url))
        assert "is in use" in ocuflow(*command[1:], cwd=root, code=1).err

        prefect = Prefect(prefect_url)
        with Service(
            ["ocuflow", "retrain"], tmp_path / "retrain.log", env | {"PREFECT_API_URL": f"{prefect_url}/api"}
        ) as retrain:
            wait_for(lambda: "Waiting for a DVC command" in prefect.logs(), what="the flow to wait its turn")
            manual_repro.kill()
            assert retrain.process.wait(400) == 1
        assert "train@gpu: the run requires device 'mps'" in (tmp_path / "retrain.log").read_text(), prefect.logs()
        assert open_registry(Workspace(root)).champion(task) == 1, (
            prefect.logs()
        )  # the failed run stopped no other task

        started = psutil.Process(up.process.pid).children(recursive=True)
        sockets = [socket for process in started for socket in process.net_connections() if socket.status == "LISTEN"]
        assert {socket.laddr.ip for socket in sockets} == {"127.0.0.1"}
        up.process.send_signal(signal.SIGINT)
        assert up.process.wait(90) == 0
        assert not [process for process in started if process.is_running() and process.status() != psutil.STATUS_ZOMBIE]

    assert shell("git rev-parse HEAD && git status --porcelain", root).out == before
    assert "nfiles: 303" in shell(f"git show ocuflow/retrain:data/{task}.dvc", root).out
    ocuflow("predict", task, tmp_path / "export/images/S00149_left.jpg", "--out", tmp_path / "r.csv", cwd=root)
    assert (tmp_path / "attempts.log").read_text() == ""

"""One story, in order, on real servers and two workers that share no folder."""

import json
import urllib.error
import urllib.request
from unittest.mock import patch

import pytest
from cluster import COMMIT, Cluster
from PIL import Image, ImageEnhance
from ruamel.yaml import YAML
from support import QUICK, REPOSITORY, ocuflow, shell, wait_for

from ocuflow.data.sample import generate
from ocuflow.pipeline.loading import open_registry
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.params import editing, remove_datasets
from ocuflow.registry.history import history

pytestmark = pytest.mark.xdist_group("cluster")
TASK = "sample-clinic"


@pytest.fixture(scope="module")
def cluster(program, tmp_path_factory):
    program("weed"), program("initdb")
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.start_servers()
        cluster.enter_context(patch.dict("os.environ", cluster.user))
        root = cluster.root = cluster.folder / "user"
        generate(cluster.folder / "export", 150)
        cluster.s3.upload(cluster.folder / "export", "incoming")

        ocuflow("init", root)
        ocuflow("data", "add", TASK, "s3://ocuflow/incoming", "--format", "table", "--watch", cwd=root)
        with editing(root / "params.yaml") as params:
            remove_datasets(params, ["sample"])
            params["datasets"][TASK].update(preprocess={"size": 48}, split={"test": 0.35})
            params["tasks"][TASK] = {"dataset": TASK, "kind": "binary", "findings": ["exudates"]}
            params["blends"] = {}
            params["runs"] = {"cnn": {"task": TASK, **QUICK, "epochs": 6}}
        settings = YAML().load(root / "prefect.yaml")
        settings["deployments"][0].update(schedules=[{"interval": 10}], parameters={"patience": 30})
        YAML().dump(settings, root / "prefect.yaml")
        shell(
            f"git init -q --bare --initial-branch=main {cluster.origin} && git remote add origin {cluster.origin}", root
        )
        shell(
            f"dvc remote add --default store s3://ocuflow/dvc && dvc push && {COMMIT} && git push -q origin main", root
        )

        cluster.registry = open_registry(Workspace(root))
        cluster.gpu = cluster.worker("gpu-1", "gpu")
        cluster.worker("cpu", "cpu", runs=2)
        yield cluster


def champions(cluster):
    return [record.version for record in history(cluster.registry, TASK)]


def completed(cluster, run_id):
    run = cluster.prefect.finished(run_id)
    assert run["state_type"] == "COMPLETED", cluster.prefect.logs()
    return run


def test_the_servers_want_passwords(cluster):
    for url in (
        f"{cluster.mlflow_url}/api/2.0/mlflow/registered-models/search",
        f"{cluster.prefect_url}/api/admin/version",
        f"{cluster.s3.url}/ocuflow/probe",
    ):
        with pytest.raises(urllib.error.HTTPError) as refusal:
            urllib.request.urlopen(url)
        assert refusal.value.code in (401, 403)


def test_a_scheduled_run_trains_on_the_gpu_pool_and_promotes_while_another_waits_its_turn(cluster):
    prefect = cluster.prefect
    first = wait_for(
        lambda: next((run for run in prefect.runs("retrain") if run["state_type"] == "RUNNING"), None), 180
    )
    deployment = prefect.deployment("retrain")
    prefect.call("DELETE", f"/deployments/{deployment['id']}/schedules/{deployment['schedules'][0]['id']}")
    second = prefect.start("retrain")
    first, second = completed(cluster, first["id"]), completed(cluster, second)
    assert first["auto_scheduled"]
    assert second["start_time"] >= first["end_time"]
    wait_for(lambda: "Nothing has changed" in prefect.logs(second["id"]), 15)

    [training] = prefect.runs("train")
    assert (training["work_pool_name"], training["state_type"]) == ("gpu", "COMPLETED")
    assert (cluster.folder / "gpu-1/clone-0/work/cache/checkpoints/cnn.pt").exists()
    assert not list((cluster.folder / "cpu").glob("*/work/cache/checkpoints"))
    assert not (cluster.folder / "gpu-1/clone-0/data" / TASK).exists()
    assert {f"{stage}@{TASK}" for stage in ("validate", "preprocess", "label", "promote")} <= prefect.tasks(
        first["id"]
    ).keys()
    assert champions(cluster) == [1]
    assert [(event["event"], event["version"]) for event in cluster.webhook.events] == [("promoted", 1)]
    assert "passed every gate" in prefect.artifacts()[f"verdict-{TASK}"]
    assert prefect.artifacts()[f"heatmaps-{TASK}-0-exudates"].startswith("data:image/jpeg")
    assert shell("git rev-parse main", cluster.origin).out == shell("git rev-parse HEAD", cluster.root).out


def test_the_champion_can_be_reproduced_from_its_commit(cluster):
    commit = cluster.registry.version(TASK, "champion").tags["dvc_lock_commit"]
    shell(f"git clone -q {cluster.origin} later && git -C later checkout -q {commit}", cluster.folder)
    ocuflow("init", later := cluster.folder / "later")
    assert json.loads(shell("dvc pull -q && dvc status --json --with-deps evaluate@cnn", later).out) == {}
    registered = cluster.registry.package(cluster.registry.version(TASK, 1)) / "weights.safetensors"
    assert (later / "work/weights/cnn/weights.safetensors").read_bytes() == registered.read_bytes()


def test_a_run_survives_s3_and_mlflow_going_away_a_killed_worker_and_a_full_disk(cluster):
    prefect, export = cluster.prefect, cluster.folder / "export"
    generate(export, 210)
    for path in sorted((export / "images").iterdir())[300:]:  # the new patients, through a darker camera
        ImageEnhance.Brightness(Image.open(path)).enhance(0.7).save(path)
    cluster.s3.upload(export, "incoming")
    with editing(cluster.root / "params.yaml") as params:
        params["runs"]["cnn"].update(epochs=12, patience=12)
    shell(f"{COMMIT} && git push -q origin main", cluster.root)

    def checkpoint():
        return cluster.s3.client.head_object(Bucket="ocuflow", Key="dvc/checkpoints/cnn.pt")["ETag"]

    old_checkpoint = checkpoint()
    cluster.s3.kill()
    run = prefect.start("retrain")
    wait_for(lambda: "Retry 1/" in prefect.logs(run), 180, "a retry without S3")
    cluster.s3.start()
    cluster.s3.wait()

    wait_for(lambda: checkpoint() != old_checkpoint, 300, "the first epoch")
    cluster.gpu.kill()
    cluster.mlflow.kill()
    (checkpoints := cluster.folder / "gpu-2/clone-0/work/cache/checkpoints").mkdir(parents=True)
    (checkpoints / ".cnn.pt.full").touch()
    cluster.gpu = cluster.worker("gpu-2", "gpu")

    wait_for(lambda: "Trained models are kept" in prefect.logs(run), 300, "a promotion without MLflow")
    cluster.mlflow.start()
    cluster.wait_for_mlflow()
    completed(cluster, run)

    _, killed, resumed = prefect.runs("train")
    assert (killed["state_type"], resumed["state_type"]) == ("CRASHED", "COMPLETED")
    log = prefect.logs(resumed["id"])
    assert all(text in log for text in ("Resuming after epoch", "No space left on device", "Epoch 12/12"))
    assert "Epoch 1/12" not in log
    verdict = cluster.registry.version(TASK, "cnn").tags["verdict"]
    assert list(cluster.registry.versions(TASK)) == [1, 2]
    assert champions(cluster) == {"promoted": [1, 2], "rejected": [1]}[verdict]
    assert cluster.webhook.events[-1]["event"] == verdict
    assert "drift in median brightness" in prefect.artifacts()[f"drift-{TASK}"]


def test_a_bad_batch_of_data_fails_once_and_changes_nothing(cluster):
    prefect, before = cluster.prefect, champions(cluster)
    version = shell(f"git show ocuflow/retrain:data/{TASK}.dvc", cluster.origin).out
    for number in range(40):
        cluster.s3.client.put_object(Bucket="ocuflow", Key=f"incoming/images/S{number:05d}_left.jpg", Body=b"broken")
    run = prefect.finished(prefect.start("retrain"))
    assert run["state_type"] == "FAILED"
    assert "limits.max_bad_share in params.yaml), found 40 of 420" in run["state"]["message"]
    assert wait_for(lambda: prefect.tasks(run["id"]).get(f"validate@{TASK}"))["run_count"] == 1
    assert (champions(cluster), len(prefect.runs("train"))) == (before, 3)
    assert shell(f"git show ocuflow/retrain:data/{TASK}.dvc", cluster.origin).out == version
    wait_for(lambda: cluster.webhook.events[-1]["event"] == "failed", 15)


def test_the_champion_scores_a_prefix(cluster):
    cluster.gpu.kill()  # for the next test
    completed(
        cluster, cluster.prefect.start("score", model=TASK, images="s3://ocuflow/incoming", out="s3://ocuflow/r.csv")
    )
    results = cluster.s3.client.get_object(Bucket="ocuflow", Key="r.csv")["Body"].read().decode()
    assert (results.count(",ok,exudates,"), results.count(",unreadable,")) == (380, 40)


def test_a_pool_with_no_worker_is_reported(cluster):
    code = (
        "from ocuflow.pipeline.orchestration.pools import *; run_on_pool('train/train', dict(run='cnn', commit='x'), 4)"
    )
    assert "the work pool 'gpu' has had no worker for 4 s" in shell(f'python -c "{code}"', cluster.root, code=1).err
    assert cluster.prefect.runs("train")[-1]["state_type"] == "CANCELLED"


def test_nothing_named_a_patient_or_left_this_machine(cluster):
    assert "S00000_left.jpg" in "".join(
        path.read_text() for path in (cluster.folder / "cpu").glob("*/work/cache/logs/*")
    )
    artifacts = [text for text in cluster.prefect.artifacts().values() if not text.startswith("data:")]
    published = (
        cluster.prefect.logs(),
        *artifacts,
        str(cluster.webhook.events),
        shell("git log --all -p", cluster.origin).out,
    )
    assert not [text for text in published if "S000" in text]
    assert (cluster.folder / "attempts.log").read_text() == ""


def test_the_compose_file(program, tmp_path):
    compose = f"{program('docker-compose')} --file {REPOSITORY}/docker/compose.yaml --env-file env config --format json"
    (tmp_path / "env").touch()
    clean = "env -i OCUFLOW_REPOSITORY=/srv/workspace.git "
    assert "run docker/secrets.sh" in shell(clean + compose, tmp_path, code=1).err
    shell(f"rm env && sh {REPOSITORY}/docker/secrets.sh env", tmp_path)
    assert (tmp_path / "env").stat().st_mode & 0o077 == 0
    shell(f"sh {REPOSITORY}/docker/secrets.sh env", tmp_path, code=1)
    services = json.loads(shell(clean + compose, tmp_path).out)["services"]
    assert set(services) == {"postgres", "s3", "mlflow", "prefect", "cpu-worker", "gpu-worker"}
    assert all("healthcheck" in service for service in services.values())
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}
    scripts = [service["command"][0] for service in services.values() if "build" in service]
    assert [(REPOSITORY / script.removeprefix("/opt/ocuflow/")).is_file() for script in scripts] == [True] * 4

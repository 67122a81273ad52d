"""Real servers, and workers that share no folder. The tests share the servers, and each has a clinic of its own."""

import itertools
import json
import re
import tomllib
import urllib.error
import urllib.request
from unittest.mock import patch

import httpx
import pytest
from cluster import COMMIT, PUBLIC_URL, TINY_FOUNDATION, Clinic, Cluster
from ruamel.yaml import YAML
from support import REPOSITORY, Service, ocuflow, shell, wait_for

from ocuflow.data.sample import generate
from ocuflow.monitoring.changes import ALL_SOURCES
from ocuflow.pipeline.workspace.params import editing
from ocuflow.registry.history import history

pytestmark = pytest.mark.xdist_group("cluster")
CLINIC_NUMBERS = itertools.count()


@pytest.fixture(scope="module")
def cluster(program, tmp_path_factory):
    program("weed")
    program("initdb")
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.start_servers()
        yield cluster


@pytest.fixture
def clinic(cluster, tmp_path):
    cluster.restart_stopped_servers()
    task = f"sample-clinic{next(CLINIC_NUMBERS)}"
    with patch.dict("os.environ", cluster.user_env), Clinic(cluster, tmp_path, task) as clinic:
        yield clinic


def break_images(cluster, clinic, count):
    for number in range(count):
        key = f"{clinic.incoming}/images/S{number:05d}_left.jpg"
        cluster.s3.client.put_object(Bucket="ocuflow", Key=key, Body=b"broken")


def test_the_servers_want_passwords(cluster):
    cluster.restart_stopped_servers()
    for url in (
        f"{cluster.mlflow_url}/api/2.0/mlflow/registered-models/search",
        f"{cluster.prefect_url}/api/admin/version",
        f"{cluster.s3.url}/ocuflow/probe",
    ):
        with pytest.raises(urllib.error.HTTPError) as refusal:
            urllib.request.urlopen(url)
        assert refusal.value.code in (401, 403)


def test_prefect_serves_its_ui_from_a_folder_that_any_user_can_write(cluster):
    page = httpx.get(cluster.prefect_url, headers={"Accept": "text/html"}, follow_redirects=True, trust_env=False)
    [index] = (cluster.folder / "prefect/.prefect/ui").glob("*/index.html")
    assert page.content == index.read_bytes()


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "mlflow.example.org:8443", "Origin": PUBLIC_URL}, 200),
        ({"Host": "mlflow.example.org", "Origin": PUBLIC_URL}, 200),
        ({"Origin": PUBLIC_URL}, 200),
        ({"Host": "localhost:15000", "Origin": "http://localhost:15000"}, 200),
        ({"Host": "mlflow:5000"}, 200),
        ({"Host": "other.example.org"}, 403),
        ({"Host": "mlflow.example.org:8443", "Origin": "https://other.example.org"}, 403),
    ],
)
def test_mlflow_answers_its_proxy_and_a_tunnel_but_no_other_site(cluster, headers, status):
    cluster.restart_stopped_servers()
    url = f"{cluster.mlflow_url}/ajax-api/2.0/mlflow/experiments/search"
    auth = "ocuflow", cluster.secrets["MLFLOW_PASSWORD"]
    response = httpx.post(url, json={"max_results": 1}, headers=headers, auth=auth, timeout=60, trust_env=False)
    assert response.status_code == status


@pytest.mark.parametrize("url", ["mlflow.example.org", "https://example.org/mlflow"])
def test_mlflow_refuses_a_public_address_that_cannot_work(url, tmp_path):
    required = "POSTGRES_ADDRESS", "POSTGRES_PASSWORD", "MLFLOW_PASSWORD", "MLFLOW_SECRET_KEY", "AWS_ENDPOINT_URL"
    env = dict.fromkeys(required, "unused") | {"MLFLOW_PUBLIC_URL": url, "TMPDIR": str(tmp_path)}
    result = shell(f"sh {REPOSITORY}/mlflow/server.sh", tmp_path, env, code=None)
    assert result.code
    assert "expected MLFLOW_PUBLIC_URL=https://HOST[:PORT]" in result.err


def test_scheduled_runs_make_a_champion_that_can_be_reproduced_and_is_served_and_monitored(cluster, clinic):
    prefect = cluster.prefect
    task = clinic.task
    clinic.push_workspace(patients=150, epochs=6, schedules=[{"interval": 10}])
    gpu_worker = clinic.start_worker("gpu", "gpu")
    clinic.start_worker("cpu", "cpu", runs=2, OCUFLOW_TRAIN_ON_CPU=1, OCUFLOW_RECORDS=clinic.records)
    server = clinic.start_server()

    # A second run waits for the scheduled one, and then has nothing to do.
    [first] = wait_for(lambda: [run for run in prefect.runs("retrain") if run["state_type"] == "RUNNING"], 300)
    prefect.unschedule("retrain")
    second_id = prefect.start("retrain")
    first = prefect.completed(first["id"])
    second = prefect.completed(second_id)
    assert first["auto_scheduled"]
    assert second["start_time"] >= first["end_time"]
    wait_for(lambda: "Nothing has changed" in prefect.logs(second_id), 15)

    # The gpu pool trained, without the original images.
    [training] = prefect.runs("train")
    assert (training["work_pool_name"], training["state_type"]) == ("gpu", "COMPLETED")
    assert (clinic.folder / "gpu/clone-0/work/cache/checkpoints/cnn.pt").exists()
    assert not list((clinic.folder / "cpu").glob("*/work/cache/checkpoints"))
    assert not (clinic.folder / "gpu/clone-0/data" / task).exists()

    stages = {f"{stage}@{task}" for stage in ("validate", "preprocess", "label", "promote")}
    assert stages <= prefect.tasks(first["id"]).keys()
    assert [record.version for record in history(clinic.registry, task)] == [1]
    assert [(event["event"], event["version"]) for event in clinic.webhook.events] == [("promoted", 1)]
    assert "passed every gate" in prefect.artifacts()[f"verdict-{task}"]
    assert prefect.artifacts()[f"heatmaps-{task}-0-exudates"].startswith("data:image/jpeg")
    assert shell("git rev-parse main", clinic.origin).out == shell("git rev-parse HEAD", clinic.root).out

    gpu_worker.kill()
    break_images(cluster, clinic, 10)
    scoring = prefect.start("score", model=task, images=f"s3://ocuflow/{clinic.incoming}", out="s3://ocuflow/r.csv")

    # The champion's commit brings back its weights, with nothing left to run.
    champion = clinic.registry.version(task, "champion")
    later = clinic.folder / "later"
    shell(f"git clone -q {clinic.origin} {later}", clinic.folder)
    shell(f"git checkout -q {champion.tags['dvc_lock_commit']}", later)
    ocuflow("init", later)
    stale = json.loads(shell("dvc pull -q && dvc status --json --with-deps evaluate@cnn", later).out)
    assert stale.keys() == {"watch"}
    registered = clinic.registry.package(champion) / "weights.safetensors"
    assert (later / "work/weights/cnn/weights.safetensors").read_bytes() == registered.read_bytes()

    prefect.completed(scoring)
    results = cluster.s3.client.get_object(Bucket="ocuflow", Key="r.csv")["Body"].read().decode()
    assert (results.count(",ok,exudates,"), results.count(",unreadable,")) == (290, 10)

    photograph = (clinic.folder / "export/images/S00020_left.jpg").read_bytes()
    server.wait_until_serving(f"{task}/1")
    assert server.answering_version(photograph) == f"{task}/1"
    wait_for((server.home / f"workspace/work/identities/{task}.parquet").exists, 300, "the test patients")

    # With no GPU worker, the cpu worker trains. One epoch does not beat the champion.
    cluster.s3.upload(clinic.folder / "export", clinic.incoming)
    with editing(clinic.root / "params.yaml") as params:
        params["runs"]["cnn"]["epochs"] = 1
    shell(f"{COMMIT} && git push -q origin main", clinic.root)
    prefect.completed(prefect.start("retrain", patience=1))
    prefect.wait_for_log("The gpu pool has no worker, so this one trains", 60)
    assert len(prefect.runs("train")) == 1
    assert list((clinic.folder / "cpu").glob("*/work/cache/checkpoints/cnn.pt"))
    assert (list(clinic.registry.versions(task)), clinic.registry.champion(task)) == ([1, 2], 1)

    ocuflow("promote", task, 2, "--force", "--reason", "a trial", cwd=later)
    server.wait_until_serving(f"{task}/2")
    assert server.answering_version(photograph) == f"{task}/2"
    server.run(f"rollback {task}")
    server.wait_until_serving(f"{task}/1")
    assert server.answering_version(photograph) == f"{task}/1"

    # PostgreSQL has the answers of both `score` and the server.
    report = json.loads(server.run(f"monitor {task} --json"))
    weeks = [week for week in report["weeks"] if week["source"] == ALL_SOURCES]
    assert sum(week["answers"] for week in weeks) == 303
    assert {version for week in weeks for version in week["versions"]} == {f"{task}/1", f"{task}/2"}
    assert not (clinic.records / "records.db").exists()
    clinic.assert_nothing_named_a_patient_or_left_this_machine()


def test_two_workers_share_encoding_and_scoring_and_a_killed_shard_is_done_again(cluster, clinic):
    prefect = cluster.prefect
    clinic.push_workspace(patients=100, epochs=30, run=TINY_FOUNDATION)
    clinic.start_worker("gpu", "gpu")
    workers = {"cpu-1": clinic.start_worker("cpu-1", "cpu")}
    clinic.wait_until_deployed()
    workers["cpu-2"] = clinic.start_worker("cpu-2", "cpu")
    wait_for(lambda: len(prefect.call("POST", "/work_pools/cpu/workers/filter")) == 2, 240, "both cpu workers")

    # Between them the shards encode each picture once, and no stage encodes any.
    prefect.completed(prefect.start("retrain", min_shard_size=10))
    log = prefect.logs()
    assert sum(map(int, re.findall(r"Shard \d of \d: encoded (\d+)", log))) == 200, log
    assert "Encoding 0 of" in log
    assert "COMPLETED" in {run["state_type"] for run in prefect.runs("encode")}
    on_remote = cluster.s3.client.list_objects_v2(Bucket="ocuflow", Prefix=f"{clinic.task}/dvc/features/")
    assert on_remote["KeyCount"] == 200

    break_images(cluster, clinic, 3)
    request = {"model": f"{clinic.task}@cnn", "images": f"s3://ocuflow/{clinic.incoming}", "patience": 60}

    def start_scoring(name, **options):
        out = clinic.folder / name
        return prefect.start("score", **request, out=f"{out}.csv", per_patient=f"{out}-patients.csv", **options)

    def tables(name):
        return [(clinic.folder / f"{name}{ending}").read_text() for ending in (".csv", "-patients.csv")]

    prefect.completed(start_scoring("alone"))
    assert prefect.runs("score-shard") == []

    run_id = start_scoring("shared", min_shard_size=50)
    prefect.completed(run_id)
    [shard] = prefect.runs("score-shard")
    assert (shard["state_type"], shard["parameters"]["model"]) == ("COMPLETED", f"{clinic.task}/1")
    assert "The shards graded 197 of 200 files" in prefect.logs(run_id)
    assert tables("shared") == tables("alone")

    run_id = start_scoring("killed", min_shard_size=50)
    wait_for(lambda: "RUNNING" in {run["state_type"] for run in prefect.runs("score-shard")}, 300, "a shard")
    plans = clinic.folder.glob("cpu-*/clone-0/work/cache/score-plan.json")
    newest_plan = max(plans, key=lambda plan: plan.stat().st_mtime)
    sender = newest_plan.relative_to(clinic.folder).parts[0]
    [other] = workers.keys() - {sender}
    workers[other].kill()
    prefect.completed(run_id)
    assert "Shard 2 of 2 is done again here" in prefect.logs(run_id)
    assert tables("killed") == tables("alone")
    assert not cluster.s3.client.list_objects_v2(Bucket="ocuflow", Prefix=f"{clinic.task}/dvc/shards/2")["KeyCount"]
    clinic.assert_nothing_named_a_patient_or_left_this_machine()


def test_a_run_survives_s3_and_mlflow_going_away_a_killed_worker_and_a_full_disk(cluster, clinic):
    prefect = cluster.prefect
    clinic.push_workspace(patients=150, epochs=16)
    first_gpu_worker = clinic.start_worker("gpu-1", "gpu")
    clinic.start_worker("cpu", "cpu")
    cluster.s3.kill()
    clinic.wait_until_deployed()

    def has_shared_checkpoint():
        return cluster.s3.client.list_objects_v2(Bucket="ocuflow", Prefix=f"{clinic.task}/dvc/checkpoints/")["KeyCount"]

    # The run outlasts the command's patience, which only its heartbeats allow.
    with Service(["ocuflow", "retrain", "--patience", 60], clinic.folder / "retrain.log") as command:
        prefect.wait_for_log("Retry 1/", 300)  # without S3
        cluster.restart_stopped_servers()

        wait_for(has_shared_checkpoint, 600, "the first epoch")
        first_gpu_worker.kill()
        cluster.mlflow.kill()
        checkpoints = clinic.folder / "gpu-2/clone-0/work/cache/checkpoints"
        checkpoints.mkdir(parents=True)
        (checkpoints / ".cnn.pt.full").touch()
        clinic.start_worker("gpu-2", "gpu")

        prefect.wait_for_log("Trained models are kept", 600)  # a promotion without MLflow
        cluster.restart_stopped_servers()
        assert command.process.wait(600) == 0, command.log.read_text() + prefect.logs()

    killed, resumed = prefect.runs("train")
    assert (killed["state_type"], resumed["state_type"]) == ("CRASHED", "COMPLETED")
    assert "no heartbeat for 60 s" in killed["state"]["message"]
    log = prefect.logs(resumed["id"])
    assert all(text in log for text in ("Resuming after epoch", "No space left on device", "Epoch 16/16")), log
    assert "Epoch 1/16" not in log
    assert list(clinic.registry.versions(clinic.task)) == [1]
    assert clinic.registry.champion(clinic.task) == 1
    assert [event["event"] for event in clinic.webhook.events] == ["promoted"]
    assert f"{clinic.task}: version 1 (cnn) passed every gate" in command.log.read_text()
    clinic.assert_nothing_named_a_patient_or_left_this_machine()


def test_a_bad_batch_of_data_fails_once_and_changes_nothing(cluster, clinic):
    prefect = cluster.prefect
    clinic.push_workspace(patients=60, epochs=1)
    generate(clinic.folder / "export", 70)
    for path in sorted((clinic.folder / "export/images").iterdir())[120:]:
        path.write_bytes(b"broken")
    cluster.s3.upload(clinic.folder / "export", clinic.incoming)
    clinic.start_worker("cpu", "cpu")
    clinic.wait_until_deployed()

    run = prefect.finished(prefect.start("retrain"))
    assert run["state_type"] == "FAILED"
    assert all(text in run["state"]["message"] for text in ("at most 5% bad images", "found 20 of 140"))
    assert wait_for(lambda: prefect.tasks(run["id"]).get(f"validate@{clinic.task}"))["run_count"] == 1
    assert prefect.runs("train") == []
    assert clinic.registry.find(clinic.task) is None
    assert shell("git diff main ocuflow/retrain -- data", clinic.origin).out == ""
    assert wait_for(lambda: [event["event"] for event in clinic.webhook.events], 15) == ["failed"]
    worker_logs = "".join(path.read_text() for path in (clinic.folder / "cpu").glob("*/work/cache/logs/*"))
    assert "S00060_left.jpg" in worker_logs
    clinic.assert_nothing_named_a_patient_or_left_this_machine()


def test_an_earlier_releases_deployment_is_replaced_and_a_pool_with_no_worker_is_reported(cluster, clinic):
    prefect = cluster.prefect
    earlier = prefect.call(
        "POST",
        "/deployments/",
        name="retrain",
        flow_id=prefect.call("POST", "/flows/", name="retrain")["id"],
        entrypoint="flows/retrain.py:retrain",
        pull_steps=[{"ocuflow.orchestration.clone.fetch_flows": {}}],
    )
    ocuflow("init", clinic.root)
    assert "Schedule: retrain: cron 0 2 * * *, timezone UTC" in shell("ocuflow deploy", clinic.root).out
    deployment = prefect.deployments()["retrain"]
    assert (deployment["id"], deployment["entrypoint"]) == (earlier["id"], "ocuflow.flows.retrain.retrain")
    assert "ocuflow" not in str(deployment["pull_steps"])

    result = shell("ocuflow retrain --patience 4", clinic.root, code=1)
    assert "the work pool 'cpu' has had no worker for 4 s" in result.out
    assert [run["state_type"] for run in prefect.runs("retrain") if not run["auto_scheduled"]] == ["CANCELLED"]

    settings = YAML().load(clinic.root / "prefect.yaml")
    settings["deployments"][0]["schedules"][0]["cron"] = "nightly"
    YAML().dump(settings, clinic.root / "prefect.yaml")
    assert "nightly" in shell("ocuflow deploy", clinic.root, code=1).err


def test_the_compose_file(program, tmp_path):
    compose = f"{program('docker-compose')} --file {REPOSITORY}/docker/compose.yaml --env-file env config --format json"
    (tmp_path / "env").touch()
    clean = "env -i OCUFLOW_REPOSITORY=/srv/workspace.git "
    assert "run docker/secrets.sh" in shell(clean + compose, tmp_path, code=1).err
    shell(f"rm env && sh {REPOSITORY}/docker/secrets.sh env", tmp_path)
    assert (tmp_path / "env").stat().st_mode & 0o077 == 0
    shell(f"sh {REPOSITORY}/docker/secrets.sh env", tmp_path, code=1)

    by_default = shell(clean + compose, tmp_path).out
    assert "nvidia" not in by_default
    assert "cuda" not in by_default
    without_gpu = json.loads(by_default)["services"]
    assert without_gpu["cpu-worker"]["environment"]["OCUFLOW_TRAIN_ON_CPU"] == "1"

    services = json.loads(shell(f"{clean} COMPOSE_PROFILES=gpu {compose}", tmp_path).out)["services"]
    assert services.keys() - without_gpu.keys() == {"gpu-worker"}
    assert services["gpu-worker"]["deploy"]["resources"]["reservations"]["devices"][0]["driver"] == "nvidia"
    assert "MLFLOW_PUBLIC_URL" in services["mlflow"]["environment"]
    assert set(services) == {"postgres", "s3", "mlflow", "prefect", "server", "cpu-worker", "gpu-worker"}
    assert all("healthcheck" in service for service in services.values())
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}
    scripts = [service["command"][0] for service in services.values() if "build" in service]
    assert [(REPOSITORY / script.removeprefix("/opt/ocuflow/")).is_file() for script in scripts] == [True] * 5


def test_the_image_gets_every_file_that_the_wheel_is_built_from():
    lines = (REPOSITORY / "docker/Dockerfile.dockerignore").read_text().splitlines()
    admitted = {line.strip("!/") for line in lines if line.startswith("!")}
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())
    included = project["tool"]["hatch"]["build"]["targets"]["wheel"]["force-include"]
    assert admitted >= {"src", "pyproject.toml", project["project"]["readme"], *included}

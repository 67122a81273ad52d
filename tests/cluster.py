"""The services of docker/compose.yaml, started by their own entry scripts, on loopback."""

import http.server
import json
import os
import shutil
import subprocess
import tempfile
import threading
import time
import urllib.request
from contextlib import ExitStack
from pathlib import Path

import httpx
from ruamel.yaml import YAML
from support import QUICK, REPOSITORY, S3, Service, free_port, ocuflow, offline, shell, wait_for

from ocuflow.data.sample import generate
from ocuflow.pipeline.loading import open_registry
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.params import editing, remove_datasets

COMMIT = "git add -A && git -c user.name=t -c user.email=t@example.org commit -q -m change"
TINY_FOUNDATION = {
    "model": "foundation",
    "recipe": "frozen",
    "options": {"backbone": "vit_tiny_patch16_224", "blocks": 1, "field": "round", "width": 32},
}
PUBLIC_URL = "https://mlflow.example.org:8443"  # only ever sent in headers
MLFLOW_RETRIES = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2"}  # MLflow may close an idle connection just as it is reused
FINAL_STATES = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")


def offline_checkout(log):
    """Return the environment of `offline`, in which processes run this checkout's code whatever is installed."""
    env = offline(log)
    env["PYTHONPATH"] += os.pathsep + str(REPOSITORY / "src")
    return env


def keep_one_quick_task(root, task, epochs, run=QUICK):
    """Leave in params.yaml only the dataset `task`, a binary task of the same name, and its run `cnn`."""
    with editing(root / "params.yaml") as params:
        remove_datasets(params, ["sample"])
        params["datasets"][task].update(preprocess={"size": 48}, split={"test": 0.35})
        params["tasks"] = {task: {"dataset": task, "kind": "binary", "findings": ["exudates"]}}
        params["blends"] = {}
        params["runs"] = {"cnn": {"task": task, **run, "epochs": epochs, "patience": epochs}}


class Webhook(http.server.ThreadingHTTPServer):
    """A server that keeps what is posted to it in `events`."""

    def __init__(self):
        events = []

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                events.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
                self.send_response(204)
                self.end_headers()

        super().__init__(("127.0.0.1", 0), Handler)
        self.events = events
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Prefect:
    """The server's REST API."""

    def __init__(self, url, password=None):
        auth = ("ocuflow", password) if password else None
        self.http = httpx.Client(base_url=f"{url}/api", auth=auth, timeout=30)

    def call(self, method, path, **body):
        response = self.http.request(method, path, json=body if method != "GET" else None).raise_for_status()
        return response.json() if response.content else None

    def deployments(self):
        return {deployment["name"]: deployment for deployment in self.call("POST", "/deployments/filter")}

    def start(self, name, **parameters):
        """Ask for a run of a deployment, and return its id."""
        deployment = self.deployments()[name]
        return self.call("POST", f"/deployments/{deployment['id']}/create_flow_run", parameters=parameters)["id"]

    def unschedule(self, name):
        """Delete a deployment's schedule, and cancel the runs that it has queued."""
        deployment = self.deployments()[name]
        self.call("DELETE", f"/deployments/{deployment['id']}/schedules/{deployment['schedules'][0]['id']}")
        for run in self.runs(name):
            if run["state_type"] == "SCHEDULED":
                self.call("POST", f"/flow_runs/{run['id']}/set_state", state={"type": "CANCELLED"}, force=True)

    def runs(self, name):
        """Return a deployment's runs, oldest first."""
        deployments = {"name": {"any_": [name]}}
        return self.call("POST", "/flow_runs/filter", deployments=deployments, sort="EXPECTED_START_TIME_ASC")

    def finished(self, run_id, seconds=900):
        """Return a flow run once it has ended."""
        path = f"/flow_runs/{run_id}"
        wait_for(lambda: self.call("GET", path)["state_type"] in FINAL_STATES, seconds, "a flow run")
        return self.call("GET", path)

    def completed(self, run_id):
        run = self.finished(run_id)
        assert run["state_type"] == "COMPLETED", self.logs()
        return run

    def tasks(self, run_id):
        tasks = self.call("POST", "/task_runs/filter", flow_runs={"id": {"any_": [run_id]}})
        return {task["name"]: task for task in tasks}

    def logs(self, run_id=None):
        """Return the log of one flow run, or of all."""
        runs = [run_id] if run_id else [run["id"] for run in self.call("POST", "/flow_runs/filter")]
        lines = []
        while page := self.call("POST", "/logs/filter", logs={"flow_run_id": {"any_": runs}}, offset=len(lines)):
            lines += [line["message"] for line in page]
        return "\n".join(lines)

    def wait_for_log(self, text, seconds):
        """Return once any flow run has logged the text. Reading the logs is costly, so it is done seldom."""
        wait_for(lambda: text in self.logs() or time.sleep(2), seconds, repr(text))

    def artifacts(self):
        return {artifact["key"]: artifact["data"] for artifact in self.call("POST", "/artifacts/latest/filter")}

    def clear(self):
        """Delete every deployment, flow run, artifact and work pool."""
        for kind in "deployments", "flow_runs", "artifacts":
            for item in self.call("POST", f"/{kind}/filter"):
                self.http.delete(f"/{kind}/{item['id']}")
        for pool in self.call("POST", "/work_pools/filter"):
            self.call("DELETE", f"/work_pools/{pool['name']}")


def start_script(script, *arguments, home, env):
    """Start an entry script in a folder of its own, with its log beside that folder."""
    home.mkdir(exist_ok=True)
    own = {"PREFECT_HOME": home / ".prefect", "OCUFLOW_WORKDIR": home}
    return Service(["sh", REPOSITORY / script, *arguments], home.with_suffix(".log"), env | own, cwd=home)


class Cluster(ExitStack):
    """PostgreSQL, S3, MLflow and Prefect, which tests share."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        shell(f"sh {REPOSITORY}/docker/secrets.sh secrets", folder)
        self.secrets = dict(line.split("=") for line in (folder / "secrets").read_text().split())
        self.ports = {"MLFLOW_PORT": free_port(), "PREFECT_PORT": free_port()}
        self.mlflow_url = f"http://127.0.0.1:{self.ports['MLFLOW_PORT']}"
        self.prefect_url = f"http://127.0.0.1:{self.ports['PREFECT_PORT']}"
        self.prefect = Prefect(self.prefect_url, self.secrets["PREFECT_PASSWORD"])
        self.connection_log = folder / "attempts.log"

    def start_servers(self):
        self.s3 = self.enter_context(S3(self.folder / "s3"))
        shared = offline_checkout(self.connection_log) | self.secrets | self.s3.keys | {"AWS_ENDPOINT_URL": self.s3.url}
        shared["POSTGRES_ADDRESS"] = start_postgres(self, self.folder, self.secrets["POSTGRES_PASSWORD"])
        env = shared | self.ports | {"MLFLOW_WORKERS": 1, "MLFLOW_PUBLIC_URL": f"{PUBLIC_URL}/"}
        self.mlflow = self.enter_context(start_script("mlflow/server.sh", home=self.folder / "mlflow", env=env))
        self.enter_context(start_script("docker/prefect.sh", home=self.folder / "prefect", env=env))
        self.restart_stopped_servers()
        wait_for(lambda: urllib.request.urlopen(f"{self.prefect_url}/api/health"), 240, "Prefect")
        self.worker_env = shared | {
            "PREFECT_API_URL": f"{self.prefect_url}/api",
            "MLFLOW_TRACKING_URI": self.mlflow_url,
            "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
            "AWS_MAX_ATTEMPTS": "1",
            "OCUFLOW_RETRY_DELAYS": "3,5,10,10,20,30,60",
            "PREFECT_WORKER_QUERY_SECONDS": "2",
            "PREFECT_WORKER_HEARTBEAT_SECONDS": "3",
        }
        self.user_env = self.worker_env | {
            **MLFLOW_RETRIES,
            "MLFLOW_TRACKING_USERNAME": "ocuflow",
            "MLFLOW_TRACKING_PASSWORD": self.secrets["MLFLOW_PASSWORD"],
            "PREFECT_API_AUTH_STRING": f"ocuflow:{self.secrets['PREFECT_PASSWORD']}",
            "PREFECT_HOME": str(self.folder / "user-prefect"),
        }

    def restart_stopped_servers(self):
        """Start S3 and MLflow again if they were killed, and return once both answer."""
        for server in self.s3, self.mlflow:
            if server.process.poll() is not None:
                server.start()
        self.s3.wait()
        wait_for(lambda: urllib.request.urlopen(f"{self.mlflow_url}/health"), 240, "MLflow")


def start_postgres(stack, folder, password):
    """Return the address of a server that has the databases, and stops with the `ExitStack`."""
    home = Path(tempfile.mkdtemp())
    stack.callback(shutil.rmtree, home)
    port = free_port()
    (home / "password").write_text(password)
    options = {"cwd": home}
    if os.geteuid() == 0:  # PostgreSQL refuses to run as root
        shutil.chown(home, "nobody")
        options["user"] = "nobody"
    programs = Path(shutil.which("initdb")).resolve().parent
    initialise = [programs / "initdb", "data", "--username=ocuflow", "--pwfile=password", "--auth=scram-sha-256"]
    subprocess.run([*initialise, "--encoding=UTF8", "--no-sync"], check=True, capture_output=True, **options)
    start = [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", home, "-F"]
    stack.enter_context(Service(start, folder / "postgres.log", **options))
    create = f"{programs}/psql -h 127.0.0.1 -p {port} -U ocuflow postgres -f docker/databases.sql"
    wait_for(lambda: shell(create, REPOSITORY, {"PGPASSWORD": password}, code=None).code == 0, 30, "PostgreSQL")
    return f"127.0.0.1:{port}"


class Server(ExitStack):
    """The stack's `ocuflow serve`."""

    def __init__(self, home, env):
        super().__init__()
        self.home = home
        self.env = env | {"OCUFLOW_WORKDIR": str(home), "SERVER_PORT": str(free_port())}
        self.log = self.enter_context(start_script("docker/server.sh", home=home, env=self.env)).log
        url = f"http://127.0.0.1:{self.env['SERVER_PORT']}"
        self.http = self.enter_context(httpx.Client(base_url=url, timeout=60, trust_env=False))

    def answering_version(self, photograph):
        """Post a photograph as the account that the script has made, and return the model that answered."""
        headers = {"Authorization": f"Bearer {(self.home / 'camera.token').read_text().strip()}"}
        return self.http.post("/predict", content=photograph, headers=headers).raise_for_status().json()["model"]

    def wait_until_serving(self, model):
        wait_for(lambda: "Ctrl+C" in self.log.read_text(), 240, "the server")
        wait_for(lambda: self.http.get("/health").json()["model"] == model, what=model)

    def run(self, command):
        """Run an ocuflow command on the server's records, and return what it prints."""
        return shell(f"sh {REPOSITORY}/docker/server.sh {command}", self.home, self.env).out


class Clinic(ExitStack):
    """One test's own workspace, git repository, S3 prefix, task, webhook and workers, on the shared servers."""

    def __init__(self, cluster, folder, task):
        super().__init__()
        self.cluster = cluster
        self.folder = folder
        self.task = task
        self.root = folder / "user"
        self.origin = folder / "origin.git"
        self.records = folder / "records"
        self.incoming = f"{task}/incoming"
        self.callback(cluster.prefect.clear)
        self.webhook = self.enter_context(Webhook())

    def push_workspace(self, patients, epochs, schedules=(), run=QUICK):
        """Push a workspace that watches the clinic's S3 prefix, and its data."""
        generate(self.folder / "export", patients)
        self.cluster.s3.upload(self.folder / "export", self.incoming)
        ocuflow("init", self.root)
        source = f"s3://ocuflow/{self.incoming}"
        ocuflow("data", "add", self.task, source, "--format", "table", "--watch", cwd=self.root)
        keep_one_quick_task(self.root, self.task, epochs, run)

        settings = YAML().load(self.root / "prefect.yaml")
        settings["deployments"][0].update(schedules=list(schedules), parameters={"patience": 60})
        YAML().dump(settings, self.root / "prefect.yaml")

        shell(f"git init -q --bare --initial-branch=main {self.origin}", self.folder)
        shell(f"dvc remote add --default store s3://ocuflow/{self.task}/dvc && dvc push", self.root)
        shell(f"{COMMIT} && git remote add origin {self.origin} && git push -q origin main", self.root)
        self.registry = open_registry(Workspace(self.root))

    def start_worker(self, name, pool, runs=1, **settings):
        own = {"OCUFLOW_REPOSITORY": self.origin, "OCUFLOW_WEBHOOK_URL": self.webhook.url, "WORKER_RUNS": runs}
        env = self.cluster.worker_env | own | settings
        return self.enter_context(start_script("docker/worker.sh", pool, home=self.folder / name, env=env))

    def start_server(self):
        """Start the server with no model and no account, as a first `docker compose up` does."""
        own = {"OCUFLOW_REPOSITORY": str(self.origin), "OCUFLOW_RECORDS": str(self.records)}
        return self.enter_context(Server(self.folder / "server", self.cluster.worker_env | MLFLOW_RETRIES | own))

    def wait_until_deployed(self):
        wait_for(lambda: len(self.cluster.prefect.deployments()) == 6, 240, "the cpu worker to deploy")

    def assert_nothing_named_a_patient_or_left_this_machine(self):
        prefect = self.cluster.prefect
        published = [prefect.logs(), str(self.webhook.events), shell("git log --all -p", self.origin).out]
        published += [text for text in prefect.artifacts().values() if not text.startswith("data:")]
        assert not [text for text in published if "S000" in text]
        assert self.cluster.connection_log.read_text() == ""

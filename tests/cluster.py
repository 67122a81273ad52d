"""The services of docker/compose.yaml, started by their own entry scripts, on loopback."""

import http.server
import json
import os
import shutil
import subprocess
import tempfile
import threading
import urllib.request
from contextlib import ExitStack
from pathlib import Path

from support import REPOSITORY, S3, Service, free_port, offline, shell, wait_for

COMMIT = "git add -A && git -c user.name=t -c user.email=t@example.org commit -q -m change"


class Webhook(http.server.ThreadingHTTPServer):
    def __init__(self):
        events = self.events = []

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                events.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
                self.send_response(204)
                self.end_headers()

        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Prefect:
    """The server's REST API."""

    def __init__(self, url, password=None):
        import httpx

        self.http = httpx.Client(base_url=f"{url}/api", auth=password and ("ocuflow", password), timeout=30)

    def call(self, method, path, **body):
        response = self.http.request(method, path, json=body if method != "GET" else None).raise_for_status()
        return response.json() if response.content else None

    def deployment(self, name):
        return self.call("GET", f"/deployments/name/{name}/{name}")

    def start(self, name, **parameters):
        return self.call("POST", f"/deployments/{self.deployment(name)['id']}/create_flow_run", parameters=parameters)[
            "id"
        ]

    def runs(self, name):
        return self.call(
            "POST", "/flow_runs/filter", deployments={"name": {"any_": [name]}}, sort="EXPECTED_START_TIME_ASC"
        )

    def finished(self, run_id, seconds=420):
        def ended():
            run = self.call("GET", f"/flow_runs/{run_id}")
            return run["state_type"] in ("COMPLETED", "FAILED", "CRASHED", "CANCELLED") and run

        return wait_for(ended, seconds, "a flow run")

    def tasks(self, run_id):
        return {
            task["name"]: task for task in self.call("POST", "/task_runs/filter", flow_runs={"id": {"any_": [run_id]}})
        }

    def logs(self, run_id=None):
        lines, where = [], {"flow_run_id": {"any_": [run_id]}} if run_id else None
        while page := self.call("POST", "/logs/filter", logs=where, offset=len(lines)):
            lines += [line["message"] for line in page]
        return "\n".join(lines)

    def artifacts(self):
        return {artifact["key"]: artifact["data"] for artifact in self.call("POST", "/artifacts/latest/filter")}


class Cluster(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        shell(f"sh {REPOSITORY}/docker/secrets.sh secrets", folder)
        self.secrets = dict(line.split("=") for line in (folder / "secrets").read_text().split())
        self.webhook = self.enter_context(Webhook())
        self.ports = {"MLFLOW_PORT": free_port(), "PREFECT_PORT": free_port()}
        self.mlflow_url, self.prefect_url = (f"http://127.0.0.1:{port}" for port in self.ports.values())
        self.prefect = Prefect(self.prefect_url, self.secrets["PREFECT_PASSWORD"])
        self.origin = folder / "origin.git"

    def start_servers(self):
        self.s3 = self.enter_context(S3(self.folder / "s3"))
        self.env = (
            offline(self.folder / "attempts.log") | self.secrets | self.s3.keys | {"AWS_ENDPOINT_URL": self.s3.url}
        )
        settings = self.env | self.ports | {"POSTGRES_ADDRESS": self.start_postgres(), "MLFLOW_WORKERS": 1}
        self.mlflow = self.service("mlflow", "mlflow/server.sh", settings)
        self.service("prefect", "docker/prefect.sh", settings)
        self.wait_for_mlflow()
        wait_for(lambda: urllib.request.urlopen(f"{self.prefect_url}/api/health"), what="Prefect")
        self.env |= {
            "PREFECT_API_URL": f"{self.prefect_url}/api",
            "MLFLOW_TRACKING_URI": self.mlflow_url,
            "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
            "AWS_MAX_ATTEMPTS": "1",
            "OCUFLOW_REPOSITORY": str(self.origin),
            "OCUFLOW_WEBHOOK_URL": self.webhook.url,
            "OCUFLOW_RETRY_DELAYS": "3,5,10,10,20",
            "PREFECT_WORKER_QUERY_SECONDS": "2",
            "PREFECT_WORKER_HEARTBEAT_SECONDS": "3",
        }
        self.user = self.env | {
            "MLFLOW_TRACKING_USERNAME": "ocuflow",
            "MLFLOW_TRACKING_PASSWORD": self.secrets["MLFLOW_PASSWORD"],
            "PREFECT_API_AUTH_STRING": f"ocuflow:{self.secrets['PREFECT_PASSWORD']}",
            "PREFECT_HOME": str(self.folder / "user-prefect"),
        }

    def wait_for_mlflow(self):
        wait_for(lambda: urllib.request.urlopen(f"{self.mlflow_url}/health"), what="MLflow")

    def start_postgres(self):
        home, port, password = Path(tempfile.mkdtemp()), free_port(), self.secrets["POSTGRES_PASSWORD"]
        self.callback(shutil.rmtree, home)
        (home / "password").write_text(password)
        user = {"cwd": home}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            shutil.chown(home, "nobody")
            user["user"] = "nobody"
        programs = Path(shutil.which("initdb")).resolve().parent
        initialise = [programs / "initdb", "data", "--username=ocuflow", "--pwfile=password", "--auth=scram-sha-256"]
        subprocess.run([*initialise, "--encoding=UTF8", "--no-sync"], check=True, capture_output=True, **user)
        start = [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", home, "-F"]
        self.enter_context(Service(start, self.folder / "postgres.log", **user))
        create = f"{programs}/psql -h 127.0.0.1 -p {port} -U ocuflow postgres -f docker/databases.sql"
        wait_for(
            lambda: shell(create, REPOSITORY, {"PGPASSWORD": password}, code=None).code == 0,
            seconds=30,
            what="PostgreSQL",
        )
        return f"127.0.0.1:{port}"

    def service(self, name, script, env, *arguments):
        (home := self.folder / name).mkdir(exist_ok=True)
        command, own = (
            ["sh", REPOSITORY / script, *arguments],
            {"PREFECT_HOME": home / ".prefect", "OCUFLOW_WORKDIR": home},
        )
        return self.enter_context(Service(command, self.folder / f"{name}.log", env | own, cwd=home))

    def worker(self, name, pool, runs=1):
        return self.service(name, "docker/worker.sh", self.env | {"WORKER_RUNS": runs}, pool)

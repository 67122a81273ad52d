"""`ocuflow up`: MLflow, Prefect, a worker and `ocuflow serve` for one workspace, on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path

from ocuflow.core.console import out
from ocuflow.core.errors import OcuflowError
from ocuflow.pipeline.loading import open_registry
from ocuflow.pipeline.orchestration.processes import stop_tree
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.dvc import environment
from ocuflow.pipeline.workspace.git import try_git
from ocuflow.records.location import FOLDER_VARIABLE, records_folder
from ocuflow.registry.database import SQLITE, sqlite_uri

HOST = "127.0.0.1"
STARTUP_SECONDS = 180


def prefect_settings(workspace: Workspace) -> dict[str, str]:
    """Return the environment in which Prefect keeps its database and settings in the workspace."""
    home = workspace.registry / "prefect"
    home.mkdir(parents=True, exist_ok=True)  # Prefect makes no parent folder, and its server would never start
    return {
        "PREFECT_HOME": str(home),
        # Prefect would put its home into a URI unquoted.
        "PREFECT_SERVER_DATABASE_DRIVER": "sqlite+aiosqlite",
        "PREFECT_SERVER_DATABASE_NAME": sqlite_uri(home / "prefect.db").removeprefix(SQLITE),
        "PREFECT_SERVER_ALLOW_EPHEMERAL_MODE": "true",
        "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": str(STARTUP_SECONDS),
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    }


class Services(ExitStack):
    """Background processes, each with a log file, which are stopped together."""

    def __init__(self, logs: Path) -> None:
        super().__init__()
        logs.mkdir(parents=True, exist_ok=True)
        self.logs = logs
        self.processes: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, name: str, module: str, *arguments: str, env: dict[str, str] | None = None) -> None:
        log = self.enter_context((self.logs / f"{name}.log").open("w"))
        command = [sys.executable, "-P", "-m", module, *arguments]
        self.processes[name] = subprocess.Popen(command, env=env, stdout=log, stderr=log, start_new_session=True)
        self.callback(stop_tree, self.processes[name].pid)

    def require_running(self) -> None:
        for name, process in self.processes.items():
            if process.poll() is not None:
                raise OcuflowError(f"{name} has stopped; see {self.logs / name}.log")

    def wait_for(self, url: str) -> None:
        """Return once the address answers."""
        without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        deadline = time.monotonic() + STARTUP_SECONDS
        while time.monotonic() < deadline:
            self.require_running()
            with suppress(OSError), without_proxy.open(url, timeout=5):
                return
            time.sleep(0.3)
        raise OcuflowError(f"{url} did not answer within {STARTUP_SECONDS} s; see {self.logs}")


def serve(workspace: Workspace, mlflow_port: int, prefect_port: int, port: int, model: str | None = None) -> None:
    """Run the servers and a worker until interrupted. MLflow is started only for the workspace's own registry."""
    registry = open_registry(workspace)
    model = model or first_task(workspace)
    _require_free(prefect_port)
    _require_free(port)
    server_url = f"http://{HOST}:{port}"
    own_environment = environment()  # in which the server reads a local registry itself, and needs no MLflow server
    prefect_url = f"http://{HOST}:{prefect_port}"
    mlflow_url = registry.uri
    if registry.artifacts:
        _require_free(mlflow_port)
        mlflow_url = f"http://{HOST}:{mlflow_port}"
    os.environ.update(_service_environment(workspace, mlflow_url, prefect_url))
    for stop in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:  # a script's background job would ignore the first
        signal.signal(stop, signal.default_int_handler)

    services = Services(workspace.cache / "logs")
    with suppress(KeyboardInterrupt), services:
        out.print("Starting the servers")
        services.start("prefect", "prefect", "server", "start", f"--host={HOST}", f"--port={prefect_port}")
        if model:
            services.start("server", "ocuflow", "serve", f"--port={port}", "--wait", "--", model, env=own_environment)
        if registry.artifacts:
            store = ["--backend-store-uri", registry.uri, "--default-artifact-root", registry.artifacts]
            options = ["--no-serve-artifacts", "--workers=1", f"--host={HOST}", f"--port={mlflow_port}"]
            services.start("mlflow", "mlflow", "server", *store, *options)
            services.wait_for(f"{mlflow_url}/health")
        services.wait_for(f"{prefect_url}/api/health")
        if model:
            services.wait_for(f"{server_url}/sign-in")  # /health fails until there is a champion

        from ocuflow.pipeline.orchestration.deployment import deploy  # Prefect reads its settings on import

        schedules = deploy(workspace.root)
        services.start("worker", "prefect", "worker", "start", "--pool=cpu", "--type=process", "--install-policy=never")
        if try_git(workspace.root, "status", "--porcelain", "--", "params.yaml", "data"):
            out.print("Scheduled runs use what is committed, and params.yaml or data/ has changes that are not.")
        out.print(f"MLflow:   {mlflow_url}")
        out.print(f"Prefect:  {prefect_url}")
        if model:
            out.print(f"Review:   {server_url}, which also answers POST /predict with {model}")
        for schedule in schedules:
            out.print(f"Schedule: {schedule}")
        out.print("Press Ctrl+C to stop.")
        while True:
            time.sleep(1)
            services.require_running()
    out.print("Stopped.")


def first_task(workspace: Workspace) -> str | None:
    """Return the first task on real images, or else the first of all."""
    config = workspace.config
    real = [name for name, task in config.tasks.items() if task.dataset not in config.samples]
    return next(iter([*real, *config.tasks]), None)


def first_free(port: int) -> int:
    """Return this port, or the next on which nothing listens."""
    return next((candidate for candidate in range(port, port + 100) if not _is_in_use(candidate)), port)


def _require_free(port: int) -> None:
    if _is_in_use(port):
        raise OcuflowError(f"port {port} is in use; choose others with --port, --mlflow-port and --prefect-port")


def _is_in_use(port: int) -> bool:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        return True
    return False


def _service_environment(workspace: Workspace, mlflow_url: str, prefect_url: str) -> dict[str, str]:
    return {
        **environment(),
        **prefect_settings(workspace),
        "PREFECT_API_URL": f"{prefect_url}/api",
        "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": prefect_url,  # or any page in the user's browser could start runs
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(workspace.cache / "prefect-ui"),  # the installation may be read-only
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_TRACKING_URI": mlflow_url,
        "OCUFLOW_REPOSITORY": str(workspace.root),
        FOLDER_VARIABLE: str(records_folder(workspace.root)),
        "OCUFLOW_BRANCH": try_git(workspace.root, "branch", "--show-current"),
        "OCUFLOW_WORKDIR": str(workspace.cache / "worker"),
    }

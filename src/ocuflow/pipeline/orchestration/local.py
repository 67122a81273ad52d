"""`ocuflow up`: MLflow, Prefect and a worker for one workspace, on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import ExitStack, suppress

from ocuflow.core.console import out
from ocuflow.core.errors import OcuflowError
from ocuflow.pipeline.loading import open_registry
from ocuflow.pipeline.orchestration.processes import stop_tree
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.dvc import environment
from ocuflow.pipeline.workspace.git import ask
from ocuflow.registry.database import SQLITE, sqlite_uri

HOST = "127.0.0.1"
START_LIMIT = 180  # seconds


def prefect_settings(workspace: Workspace) -> dict[str, str]:
    home = workspace.registry / "prefect"
    return {
        "PREFECT_HOME": str(home),
        # Prefect would put its home into a URI unquoted.
        "PREFECT_SERVER_DATABASE_DRIVER": "sqlite+aiosqlite",
        "PREFECT_SERVER_DATABASE_NAME": sqlite_uri(home / "prefect.db").removeprefix(SQLITE),
        "PREFECT_SERVER_ALLOW_EPHEMERAL_MODE": "true",
        "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": str(START_LIMIT),
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    }


def serve(workspace: Workspace, mlflow_port: int, prefect_port: int) -> None:
    """Run until interrupted."""
    registry, prefect_url = open_registry(workspace), f"http://{HOST}:{prefect_port}"
    mlflow_url = f"http://{HOST}:{mlflow_port}" if registry.artifacts else registry.uri
    for port in [prefect_port] + [mlflow_port] * bool(registry.artifacts):
        with socket.socket() as probe:
            if probe.connect_ex((HOST, port)) == 0:
                raise OcuflowError(f"port {port} is in use; choose others with --mlflow-port and --prefect-port")
    os.environ.update(
        environment() | prefect_settings(workspace),
        PREFECT_API_URL=f"{prefect_url}/api",
        PREFECT_SERVER_CORS_ALLOWED_ORIGINS=prefect_url,  # or any page in the user's browser could start runs
        MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
        MLFLOW_TRACKING_URI=mlflow_url,
        OCUFLOW_REPOSITORY=str(workspace.root),
        OCUFLOW_BRANCH=ask(workspace.root, "branch", "--show-current"),
        OCUFLOW_WORKDIR=str(workspace.cache / "worker"),
    )
    logs = workspace.cache / "logs"
    logs.mkdir(parents=True, exist_ok=True)
    running: dict[str, subprocess.Popen[bytes]] = {}

    def check() -> None:
        for name, process in running.items():
            if process.poll() is not None:
                raise OcuflowError(f"{name} has stopped; see {logs / name}.log")

    def wait_for(url: str) -> None:
        direct, deadline = urllib.request.build_opener(urllib.request.ProxyHandler({})), time.monotonic() + START_LIMIT
        while time.monotonic() < deadline:
            check()
            with suppress(OSError):
                return direct.open(url, timeout=5).close()
            time.sleep(0.3)
        raise OcuflowError(f"{url} did not answer within {START_LIMIT} s; see {logs}")

    for stop in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:  # a script's background job would ignore the first
        signal.signal(stop, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:

        def start(name: str, *arguments: object) -> None:
            log = stack.enter_context((logs / f"{name}.log").open("w"))
            command = [sys.executable, "-m", *map(str, arguments)]
            running[name] = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
            stack.callback(stop_tree, running[name].pid)

        out.print("Starting the servers")
        start("prefect", "prefect", "server", "start", "--host", HOST, "--port", prefect_port)
        if registry.artifacts:
            store = "--backend-store-uri", registry.uri, "--default-artifact-root", registry.artifacts
            address = f"--host={HOST}", f"--port={mlflow_port}"
            start("mlflow", "mlflow", "server", *store, "--no-serve-artifacts", "--workers=1", *address)
            wait_for(f"{mlflow_url}/health")
        wait_for(f"{prefect_url}/api/health")

        from ocuflow.pipeline.orchestration.deployment import deploy  # Prefect reads its settings on import

        schedules = deploy(workspace.root)
        start("worker", "prefect", "worker", "start", "--pool=cpu", "--type=process", "--install-policy=never")
        if ask(workspace.root, "status", "--porcelain", "--", "params.yaml", "data"):
            out.print("Scheduled runs use what is committed, and params.yaml or data/ has changes that are not.")
        out.print(
            f"MLflow:   {mlflow_url}", f"Prefect:  {prefect_url}", *(f"Schedule: {s}" for s in schedules), sep="\n"
        )
        out.print("Press Ctrl+C to stop.")
        while True:
            time.sleep(1)
            check()
    out.print("Stopped.")

"""Creating the work pools and deployments of prefect.yaml on a Prefect server."""

import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from prefect import get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.exceptions import ObjectAlreadyExists
from prefect.workers.process import ProcessWorker
from ruamel.yaml import YAML

from ocuflow.core.errors import OcuflowError, suggest
from ocuflow.pipeline.config import read_yaml

ENTRYPOINTS = {
    "retrain": "ocuflow.flows.retrain.retrain",
    "train": "ocuflow.flows.retrain.train",
    "score": "ocuflow.flows.score.score",
    "monitor": "ocuflow.flows.monitor.monitor",
    "encode": "ocuflow.flows.encode.encode",
    "score-shard": "ocuflow.flows.score.score_shard",
}
# The flows that take shards, each with the flow on whose pool it runs unless prefect.yaml lists it.
SHARD_FLOWS = {"encode": "retrain", "score-shard": "score"}
# Workers have the code already. Given no pull step at all, Prefect would copy the worker's whole current folder.
PULL_NOTHING = {"prefect.deployments.steps.set_working_directory": {"directory": "/"}}


def deploy(root: Path) -> list[str]:
    """Create or replace the deployments of a workspace's prefect.yaml, and return their schedules in words."""
    settings = read_yaml(root / "prefect.yaml")
    if not settings.get("deployments"):
        raise OcuflowError(f"prefect.yaml: expected `deployments` named {', '.join(ENTRYPOINTS)}, found none")
    deployments = [with_entrypoint(deployment) for deployment in with_shard_deployments(settings["deployments"])]
    _create_work_pools({_work_pool(deployment) for deployment in deployments})
    _apply(root, settings | {"deployments": deployments})

    schedules = []
    for deployment in deployments:
        for schedule in deployment.get("schedules") or ():
            words = ", ".join(f"{key} {value}" for key, value in schedule.items())
            schedules.append(f"{deployment['name']}: {words}")
    return schedules


def with_shard_deployments(deployments: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the deployments, and those for their shards that are not among them."""
    by_name = {deployment.get("name"): deployment for deployment in deployments}
    added = []
    for name, sender in SHARD_FLOWS.items():
        if sender in by_name and name not in by_name:
            added.append({"name": name, "work_pool": {"name": _work_pool(by_name[sender])}})
    return [*deployments, *added]


def with_entrypoint(deployment: dict[str, Any]) -> dict[str, Any]:
    """Return the deployment with the module path of its flow. One of the user's own flows keeps its entrypoint."""
    if "entrypoint" in deployment:
        return deployment
    flow = str(deployment.get("flow_name") or deployment.get("name"))
    if flow not in ENTRYPOINTS:
        hint = suggest(flow, ENTRYPOINTS)
        raise OcuflowError(f"prefect.yaml: no flow is named {flow!r} (`name` or `flow_name`); {hint}")
    return deployment | {"entrypoint": ENTRYPOINTS[flow], "pull": [PULL_NOTHING]}


def _work_pool(deployment: dict[str, Any]) -> str:
    try:
        return deployment["work_pool"]["name"]
    except (KeyError, TypeError):
        raise OcuflowError(f"prefect.yaml: {deployment.get('name')} needs `work_pool: {{name: POOL}}`") from None


def _create_work_pools(names: set[str]) -> None:
    # Through the client, because `prefect work-pool create` asks a server on the internet for worker types.
    template = ProcessWorker.get_default_base_job_template()
    with get_client(sync_client=True) as client:
        for name in sorted(names):
            with suppress(ObjectAlreadyExists):
                client.create_work_pool(WorkPoolCreate(name=name, type="process", base_job_template=template))


def _apply(root: Path, settings: dict[str, Any]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "prefect.yaml"
        YAML().dump(settings, path)
        command = [sys.executable, "-m", "prefect", "--no-prompt", "deploy", "--all", f"--prefect-file={path}"]
        done = subprocess.run(command, cwd=root, capture_output=True, text=True)
    if done.returncode:
        raise OcuflowError(f"Prefect did not accept prefect.yaml:\n{(done.stdout + done.stderr).strip()}")

"""Creating the work pools and deployments of prefect.yaml on a Prefect server."""

import subprocess
import sys
from pathlib import Path

from prefect import get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.exceptions import ObjectAlreadyExists
from prefect.workers.process import ProcessWorker

from ocuflow.core.errors import OcuflowError
from ocuflow.pipeline.config import read_yaml


def deploy(root: Path) -> list[str]:
    """Return the schedules, in words."""
    deployments = read_yaml(root / "prefect.yaml")["deployments"]
    template = ProcessWorker.get_default_base_job_template()
    # Through the client, because `prefect work-pool create` asks a server on the internet for worker types.
    with get_client(sync_client=True) as client:
        for pool in sorted({deployment["work_pool"]["name"] for deployment in deployments}):
            try:
                client.create_work_pool(WorkPoolCreate(name=pool, type="process", base_job_template=template))
            except ObjectAlreadyExists:
                continue
    command = [sys.executable, "-m", "prefect", "--no-prompt", "deploy", "--all"]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True)
    if done.returncode:
        raise OcuflowError(f"prefect.yaml: {(done.stdout + done.stderr).strip().splitlines()[-1]}")
    return [
        f"{deployment['name']}: {', '.join(f'{key} {value}' for key, value in schedule.items())}"
        for deployment in deployments
        for schedule in deployment.get("schedules", ())
    ]

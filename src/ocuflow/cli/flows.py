"""Commands that involve Prefect."""

import os
from typing import Annotated

import typer
from typer import Option

from ocuflow.cli import shards
from ocuflow.cli.serve import SERVER_PORT
from ocuflow.core.console import out
from ocuflow.core.errors import OcuflowError

app = typer.Typer()
app.add_typer(shards.app, name="shard", hidden=True)

LOCAL_PREFECT_PORT = 4200


@app.command()
def flow() -> None:
    """Run the stages here, as a Prefect flow. It does what `dvc repro` does, and needs no server."""
    from ocuflow.pipeline.orchestration.local import prefect_settings
    from ocuflow.pipeline.workspace import Workspace

    workspace = Workspace.here()
    for name, value in prefect_settings(workspace).items():
        os.environ.setdefault(name, value)
    from ocuflow.flows.pipeline import pipeline  # Prefect reads its settings on import

    pipeline(workspace.root)


@app.command()
def up(
    mlflow_port: Annotated[int, Option(help="MLflow's port.")] = 5000,
    prefect_port: Annotated[int, Option(help="Prefect's port.")] = LOCAL_PREFECT_PORT,
    port: Annotated[int | None, Option(help=f"The server's; by default, the first free from {SERVER_PORT}.")] = None,
    model: Annotated[str | None, Option(help="What to serve; by default, the first task's champion.")] = None,
) -> None:
    """Start MLflow, Prefect, a worker and the server. They listen on loopback only, and the schedules run."""
    from ocuflow.pipeline.orchestration.local import first_free, serve
    from ocuflow.pipeline.workspace import Workspace

    serve(Workspace.here(), mlflow_port, prefect_port, port or first_free(SERVER_PORT), model)


@app.command(hidden=True)
def first_task() -> None:
    """Print the task that is served unless another is named."""
    from ocuflow.pipeline.orchestration import local
    from ocuflow.pipeline.workspace import Workspace

    task = local.first_task(Workspace.here(any_release=True))
    if task is None:
        raise OcuflowError("params.yaml has no task to serve")
    out.print(task)


@app.command()
def deploy() -> None:
    """Apply prefect.yaml to the server at PREFECT_API_URL."""
    from ocuflow.pipeline.workspace import Workspace

    _connect()
    from ocuflow.pipeline.orchestration import deployment

    schedules = deployment.deploy(Workspace.here().root)
    out.print("Deployed.")
    for schedule in schedules:
        out.print(f"Schedule: {schedule}")


@app.command()
def retrain(patience: Annotated[float, Option(help="Seconds to wait if the pool has no worker.")] = 90) -> None:
    """Retrain now, and print the drift and the verdicts. The server is at PREFECT_API_URL, or that of `ocuflow up`."""
    _connect()
    from ocuflow.pipeline.orchestration.notices import read_summaries
    from ocuflow.pipeline.orchestration.pools import submit, wait_for_run

    run_id = submit("retrain/retrain", {})
    out.print("Started; the Prefect UI shows its progress.")
    try:
        wait_for_run(run_id, patience)
    finally:  # one task's failure stops no other's verdict
        for summary in read_summaries(run_id):
            out.print(summary)
    out.print("Finished. To compare on its data here, first merge the branch ocuflow/retrain and run `dvc checkout`.")


def _connect() -> None:
    """Choose the Prefect server and check that it answers. Prefect must not have been imported before."""
    url = os.environ.setdefault("PREFECT_API_URL", f"http://127.0.0.1:{LOCAL_PREFECT_PORT}/api")
    from prefect import get_client

    error = get_client(sync_client=True).api_healthcheck()
    if error:
        raise OcuflowError(f"no Prefect server answers at {url}; run `ocuflow up`, or set PREFECT_API_URL")

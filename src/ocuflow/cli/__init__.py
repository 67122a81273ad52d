"""The `ocuflow` command. Commands import what they need when they run, so that `--help` is quick."""

import atexit
import gc
import importlib
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from ocuflow.cli import data, flows, grades, monitor, predict, registry, serve, sites, studies
from ocuflow.core.console import out, private
from ocuflow.core.errors import OcuflowError, TransientError
from ocuflow.core.failures import record_failure

app = typer.Typer(
    help="Versioned, gated and explained classifiers for fundus and OCT images. Not a medical device.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.callback(invoke_without_command=True)
def options(version: Annotated[bool, typer.Option("--version", help="Show the version and exit.")] = False) -> None:
    if version:
        from ocuflow.core.installation import distribution_name, installed_version

        out.print(distribution_name(), installed_version())
        raise typer.Exit


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    upgrade: Annotated[bool, typer.Option(help="Bring a workspace of an earlier release up to this one.")] = False,
) -> None:
    """Make a workspace, or complete a clone of one."""
    from ocuflow.core.installation import SERVE, distribution_name
    from ocuflow.pipeline.workspace.create import create_workspace

    root = create_workspace(folder, upgrade).root
    advice = "run `dvc repro`, or first `ocuflow data add` for your own images"
    if distribution_name() == SERVE:
        advice = "set MLFLOW_TRACKING_URI and run `ocuflow serve TASK`"
    out.print(f"Workspace ready in {root}. There, {advice}.")


app.add_typer(data.app, name="data")
app.add_typer(grades.app, name="grades")
app.add_typer(predict.app)
app.add_typer(serve.app)
app.add_typer(registry.app)
app.add_typer(sites.app)
app.add_typer(monitor.app)
app.add_typer(flows.app)
app.add_typer(studies.app)


@app.command(hidden=True)
def step(stage: str, name: Annotated[str, typer.Argument()] = "") -> None:
    """Run one stage of dvc.yaml."""
    from ocuflow.pipeline.workspace import Workspace
    from ocuflow.pipeline.workspace.fingerprints import write_fingerprints_of

    try:
        workspace = Workspace.here()
        write_fingerprints_of(workspace, stage, name)
        importlib.import_module(f"ocuflow.pipeline.stages.{stage}").run(workspace, name)
    except OcuflowError as error:
        if stage in ("watch", "source", "label", "train"):  # these never open a patient's file
            error.private = False
        raise


def main() -> None:
    """Run the command line. It exits with 1 for what the user must mend, and with 75 for a transient error."""
    # PyTorch's imports and exporter make millions of lasting objects, which the collector would walk over and over.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        app()
    except Exception as error:
        failure = _as_user_error(error)
        record_failure(failure or error)
        if failure is None:
            raise
        console = private if failure.private else out
        console.print(f"Error: {failure}")
        sys.exit(os.EX_TEMPFAIL if isinstance(failure, TransientError) else 1)


def _as_user_error(error: Exception) -> OcuflowError | None:
    """Return the error to show in one message, or None for a bug of ours, which needs its traceback."""
    from ocuflow.core.installation import SERVE, distribution_name, left_out

    if isinstance(error, ModuleNotFoundError) and error.name and distribution_name() == SERVE:
        return left_out(error.name.partition(".")[0])
    message = " ".join(str(error).split())
    mlflow = sys.modules.get("mlflow.exceptions")  # too slow to import for this alone
    if mlflow and isinstance(error, mlflow.MlflowException):
        kind = TransientError if error.get_http_status_code() >= 500 else OcuflowError
        return kind(f"MLflow: {message[:300]}\nTrained models are kept; the next run goes on from them.", private=False)
    if isinstance(error, OSError):
        return TransientError(message, private=error.filename is not None)
    return error if isinstance(error, OcuflowError) else None

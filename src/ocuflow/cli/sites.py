"""`ocuflow calibrate` and `ocuflow import`, which bring a model to another site."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from ocuflow.cli.options import FormatOption, Location, ModelName, with_export
from ocuflow.core.console import private

if TYPE_CHECKING:
    from ocuflow.data.mapping import LabelMap
    from ocuflow.pipeline.datasets.exports import Export

app = typer.Typer()


@app.command()
@with_export
def calibrate(
    name: ModelName,
    location: Location,
    format: FormatOption,
    target: Annotated[Path, Option("--out", help="A new folder, for the calibrated package.")],
    max_false_alarms: Annotated[float | None, Option(help="The share of healthy eyes that may be referred.")] = None,
    max_missed: Annotated[float | None, Option(help="The share of diseased eyes that may be cleared.")] = None,
    sensitivity: Annotated[float | None, Option(help="Of each finding, in place of --max-false-alarms.")] = None,
    *,
    export: "Export",
    label_map: "LabelMap",
) -> None:
    """Fit a model's probabilities and decisions to a site.

    It takes a few dozen labelled patients, and no workspace if MODEL is a folder. The model keeps its promises, unless
    options state others.
    """
    from ocuflow.pipeline import calibrating

    options = {"max_false_alarms": max_false_alarms, "max_missed": max_missed, "sensitivity": sensitivity}
    asked = {key: share for key, share in options.items() if share is not None}
    card = calibrating.calibrate(name, export, label_map, target, asked)
    private.print(f"Wrote {card.task}@{card.run} to {target}")


@app.command("import")
def import_(
    folder: Annotated[Path, Argument(help="A package, from `ocuflow export` or `ocuflow calibrate`.")],
    task: Annotated[str, Option(help="A task in params.yaml that has the package's findings. It needs no run.")],
) -> None:
    """Make someone else's package a version of a task.

    It is tested on the task's own patients. `ocuflow promote` then runs the gates.
    """
    from ocuflow.pipeline.importing import import_package
    from ocuflow.pipeline.workspace import Workspace

    import_package(Workspace.here(), folder, task)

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
    sensitivity: Annotated[float | None, Option(help="Each finding's target; replaces --max-false-alarms.")] = None,
    *,
    export: "Export",
    label_map: "LabelMap",
) -> None:
    """Recalibrate a model for another site's camera.

    It refits the probabilities and thresholds on a few dozen labelled patients, and needs no workspace if MODEL is a
    folder. The model keeps its target error rates, unless options set others.
    """
    from ocuflow.pipeline import calibrating

    options = {"max_false_alarms": max_false_alarms, "max_missed": max_missed, "sensitivity": sensitivity}
    asked = {key: share for key, share in options.items() if share is not None}
    card = calibrating.calibrate(name, export, label_map, target, asked)
    private.print(f"Wrote {card.task}@{card.run} to {target}")


@app.command("import")
def import_(
    folder: Annotated[
        Path, Argument(metavar="FOLDER", help="A package, from `ocuflow export` or `ocuflow calibrate`.")
    ],
    task: Annotated[str, Option(help="A task in params.yaml that has the package's findings. It needs no run.")],
) -> None:
    """Register someone else's package as a version of a task.

    It is tested on the task's own patients. `ocuflow promote` then runs the gates.
    """
    from ocuflow.pipeline.importing import import_package
    from ocuflow.pipeline.workspace import Workspace

    import_package(Workspace.here(), folder, task)

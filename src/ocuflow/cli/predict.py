"""`ocuflow predict`, `ocuflow evaluate` and `ocuflow export`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from ocuflow.cli.options import Endpoint, FormatOption, Location, ModelName, scratch_folder, with_export
from ocuflow.core.console import private
from ocuflow.core.errors import OcuflowError
from ocuflow.explain.methods import Method

if TYPE_CHECKING:
    from ocuflow.data.mapping import LabelMap
    from ocuflow.pipeline.datasets.exports import Export

app = typer.Typer()


@app.command()
def predict(
    name: ModelName,
    paths: Annotated[list[str], Argument(metavar="PATH...", help="Images, folders or s3://bucket/prefix.")],
    out: Annotated[str, Option(help="The CSV of results: a file or s3://bucket/key.")] = "results.csv",
    heatmaps: Annotated[
        Path | None, Option(file_okay=False, help="Also write heatmap overlays to this folder.")
    ] = None,
    report: Annotated[str | None, Option(help="Also write the clinicians' worklist here, as HTML.")] = None,
    method: Annotated[Method | None, Option(help="The heatmap method; by default, chosen for the model.")] = None,
    per_patient: Annotated[str | None, Option(help="Also write a CSV with a row for each patient here.")] = None,
    odir_submission: Annotated[str | None, Option(help="Also write the ODIR challenge's file here.")] = None,
    patient_pattern: Annotated[str | None, Option(help="Regular expression whose group is the patient.")] = None,
    endpoint_url: Endpoint = None,
) -> None:
    """Grade images with a model. Each gets probabilities and a decision: refer, review, clear or retake."""
    from ocuflow.core.schema import parse
    from ocuflow.data.settings import Layout
    from ocuflow.pipeline import prediction

    parse(Layout, {"patient_pattern": patient_pattern})
    outputs = prediction.Outputs(out, per_patient, odir_submission, report, heatmaps)
    with scratch_folder() as scratch:
        summary = prediction.predict(name, paths, outputs, scratch, method, patient_pattern, endpoint_url)
    private.print(*summary, sep="\n")


@app.command()
@with_export
def evaluate(
    name: ModelName,
    location: Location,
    format: FormatOption,
    out: Annotated[Path, Option(metavar="DIR", help="A folder for metrics.json, predictions.csv and report.html.")],
    prevalence: Annotated[float | None, Option(help="Also give PPV and NPV at this prevalence, such as 0.08.")] = None,
    *,
    export: "Export",
    label_map: "LabelMap",
) -> None:
    """Test a model on any labelled images. It needs no workspace if MODEL is a folder."""
    from ocuflow.pipeline import external_evaluation

    external_evaluation.evaluate(name, export, label_map, out, prevalence)


@app.command()
def export(name: ModelName, out: Annotated[Path, Option(metavar="DIR", help="A new folder.")]) -> None:
    """Copy a model's package out of the registry. It has the ONNX network, settings and model card, and no code."""
    from ocuflow.packaging.exporting import export_package
    from ocuflow.pipeline.loading import locate_package
    from ocuflow.pipeline.outputs import check_folder

    if os.path.lexists(out):
        raise OcuflowError(f"{out} exists already; name a new folder")
    check_folder("--out", out)
    package, version = locate_package(name)
    export_package(package, version, out)
    private.print(f"Wrote {version or name} to {out}")

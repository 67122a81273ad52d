"""`ocuflow predict` and `ocuflow export`."""

import shutil
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ocuflow.cli.options import Endpoint, output, scratch_folder
from ocuflow.errors import OcuflowError
from ocuflow.explain.methods import Method
from ocuflow.terminal import private, progress

app = typer.Typer()

MAX_PAGE_IMAGES = 10_000  # a page holds its images, and a browser holds the page

ModelName = Annotated[str, Argument(metavar="MODEL", help="TASK (its champion), TASK@alias, TASK/version or a folder.")]


@app.command()
def predict(
    name: ModelName,
    paths: Annotated[list[str], Argument(metavar="PATH...", help="Images, folders or s3://bucket/prefix.")],
    out: Annotated[str, output("A row per image and finding; a file, or s3://bucket/key.")] = "results.csv",
    heatmaps: Annotated[Path | None, Option(file_okay=False, help="A folder for heatmaps on the photographs.")] = None,
    report: Annotated[Path | None, output("Also write the clinician's page here.")] = None,
    method: Annotated[Method | None, Option(help="For heatmaps; by default, chosen for the model.")] = None,
    per_patient: Annotated[Path | None, output("Also write a row per patient here.")] = None,
    odir_submission: Annotated[Path | None, output("Also write the ODIR challenge's file here.")] = None,
    patient_pattern: Annotated[str | None, Option(help="Regular expression whose group is the patient.")] = None,
    endpoint_url: Endpoint = None,
) -> None:
    """Grade images with a model."""
    import ocuflow
    from ocuflow import patients
    from ocuflow.data.fetching import delivered, fetch
    from ocuflow.data.settings import Layout
    from ocuflow.explain.explainer import Explainer
    from ocuflow.explain.predictions import Explanations
    from ocuflow.frames import write_csv
    from ocuflow.runtime.files import IMAGE_SUFFIXES
    from ocuflow.runtime.model import expand
    from ocuflow.schema import parse

    parse(Layout, {"patient_pattern": patient_pattern})
    with scratch_folder() as scratch:
        urls = [path for path in paths if path.startswith("s3://")]
        local = {path: fetch(path, scratch, endpoint_url) if path in urls else Path(path) for path in paths}
        for path in local.values():  # an absent image is one unreadable row, but an absent folder is a mistake
            if not path.exists() and (len(paths) == 1 or path.suffix.lower() not in IMAGE_SUFFIXES):
                raise OcuflowError(f"{path}: no such file or folder")
        if not (images := expand(local.values())):
            raise OcuflowError(f"no images in {', '.join(paths)}")
        if report and len(images) > MAX_PAGE_IMAGES:
            raise OcuflowError(f"--report takes at most {MAX_PAGE_IMAGES:,} images, found {len(images):,}")
        model = ocuflow.load(name)
        if odir_submission:
            patients.require_odir(model.card.question)
        explained = Explanations(Explainer(model, method), heatmaps, bool(report)) if heatmaps or report else None
        readings = progress((explained or model).read_all(images), "Grading", len(images))
        table = model.table(list(map(str, images)), readings)
        if explained:
            table = explained.add_to(table)
        shown = table.image
        for url in urls:
            shown = shown.str.replace(str(local[url]), url.rstrip("/"), regex=False)
        with delivered(out, endpoint_url) as path:
            write_csv(table.assign(image=shown).round(6), path)
        if report and explained:
            from ocuflow.report.clinic import write_clinic_page

            write_clinic_page(report, table.assign(name=shown), patients.find_people(table, patient_pattern), explained)
        if per_patient or odir_submission:
            rows = patients.per_patient(table, patients.find_patients(table, patient_pattern), model.card.question)
            if per_patient:
                write_csv(rows.round(6), per_patient)
            if odir_submission:
                write_csv(patients.odir_submission(rows).round(6), odir_submission)
    counts = ", ".join(f"{n:,} {status}" for status, n in table.drop_duplicates("image").status.value_counts().items())
    private.print(f"{model.name}: {counts}. Wrote {out}", *model.card.caveats, sep="\n")


@app.command()
def export(name: ModelName, out: Annotated[Path, Option(help="A new folder.")]) -> None:
    """Copy a model out of the registry. The folder has network.onnx, its settings, its card and its code."""
    from ocuflow.registry.loading import find_package

    package, version = find_package(name)
    if out.exists():
        raise OcuflowError(f"{out} exists already; name a new folder")
    shutil.copytree(package, out, ignore=shutil.ignore_patterns("__pycache__"))
    private.print(f"Wrote {version} to {out}")

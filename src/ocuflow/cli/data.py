"""`ocuflow data`."""

import sys
from typing import Annotated

import typer
from typer import Argument, Option

from ocuflow.cli.options import (
    BadShare,
    Checksum,
    Endpoint,
    FormatOption,
    Location,
    MissingShare,
    ModalityOption,
    TaskName,
    scratch_folder,
    with_layout,
)
from ocuflow.core.console import out, private
from ocuflow.core.errors import OcuflowError
from ocuflow.data.settings import Layout, Origin

app = typer.Typer(help="Check or add datasets, find wrong labels, forget patients.", no_args_is_help=True)


@app.command()
@with_layout
def check(
    location: Location,
    format: FormatOption,
    manifest: Annotated[str | None, Option("--out", help="Write the manifest here, as CSV.")] = None,
    report: Annotated[str | None, Option(help="Write the audit here, as an HTML page with thumbnails.")] = None,
    modality: ModalityOption = None,
    max_bad_share: BadShare = None,
    max_missing_share: MissingShare = None,
    endpoint_url: Endpoint = None,
    md5: Checksum = None,
    *,
    layout: Layout,
) -> None:
    """Validate a dataset without changing anything. It needs no workspace."""
    from ocuflow.data.fetching import fetch
    from ocuflow.pipeline.datasets.exports import Export, check_export

    limits = {"max_bad_share": max_bad_share, "max_missing_share": max_missing_share}
    with scratch_folder() as scratch:
        export = Export.at(fetch(location, scratch, endpoint_url, md5), format, layout, modality, **limits)
        check_export(export, manifest, report, endpoint_url)


@app.command()
@with_layout
def add(
    name: Annotated[str, Argument(metavar="NAME", help="The dataset's name, which its main task gets too.")],
    location: Location,
    format: FormatOption,
    modality: ModalityOption = None,
    max_bad_share: BadShare = None,
    max_missing_share: MissingShare = None,
    endpoint_url: Endpoint = None,
    md5: Checksum = None,
    tasks: Annotated[bool, Option(help="Add default tasks and runs for it to params.yaml.")] = True,
    replace: Annotated[bool, Option(help="Remove the dataset's images that PATH no longer has.")] = False,
    new_labels: Annotated[bool, Option(help="Accept labels that none of the dataset's tasks knows.")] = False,
    watch: Annotated[bool, Option(help="Let scheduled retraining look at PATH for new data.")] = False,
    *,
    layout: Layout,
) -> None:
    """Copy a dataset into the workspace and add its tasks. Run it again on a newer export to update the dataset."""
    from ocuflow.data.fetching import fetch
    from ocuflow.pipeline.datasets.add import AddOptions, add_dataset
    from ocuflow.pipeline.datasets.exports import Export
    from ocuflow.pipeline.workspace import Workspace

    workspace = Workspace.here()
    limits = {"max_bad_share": max_bad_share, "max_missing_share": max_missing_share}
    with scratch_folder() as scratch:
        path = fetch(location, scratch, endpoint_url, md5)
        watched = location if location.startswith("s3://") else str(path.resolve())
        origin = Origin(path=watched, endpoint_url=endpoint_url) if watch else None
        export = Export.at(path, format, layout, modality, **limits)
        new_tasks = add_dataset(workspace, name, export, AddOptions(tasks, replace, new_labels, origin))
    with_tasks = f" with the tasks {', '.join(new_tasks)}" if new_tasks else ""
    out.print(f"\nAdded {name}{with_tasks}. Next: dvc repro")


@app.command()
def suspects(
    task: TaskName,
    table: Annotated[str | None, Option("--out", help="Write the ranking here, as CSV.")] = None,
    run: Annotated[str | None, Option(help="The run to cross-validate; by default a foundation model.")] = None,
    queue: Annotated[int, Option(min=0, help="How many suspects to queue in the review app.")] = 200,
    endpoint_url: Endpoint = None,
) -> None:
    """Find the training labels that are most likely wrong. It ranks them by out-of-fold predictions."""
    from ocuflow.pipeline.suspects import report_suspects
    from ocuflow.pipeline.workspace import Workspace

    report_suspects(Workspace.here(), task, run, table, queue, endpoint_url)


@app.command()
def forget(
    patient: Annotated[str, Argument(metavar="PATIENT", help="An identifier, SITE/IDENTIFIER, or an image of theirs.")],
    dataset: Annotated[str | None, Option(help="Their dataset, if several have the identifier.")] = None,
    site: Annotated[str | None, Option(help="Their site, if several have the identifier; - for none.")] = None,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask before deleting.")] = False,
) -> None:
    """Delete a patient, and keep them out of later exports. This covers the data, DVC, the caches and the records."""
    from ocuflow.pipeline import forgetting
    from ocuflow.pipeline.workspace import Workspace

    def confirm() -> bool:
        if yes:
            return True
        if not sys.stdin.isatty():
            raise OcuflowError("nothing was deleted, as there is no terminal to ask on; pass --yes", private=False)
        private.print()
        return typer.confirm("Delete all this? It cannot be undone", err=True)

    forgetting.forget(Workspace.here(), forgetting.Query(patient, dataset, site), confirm)

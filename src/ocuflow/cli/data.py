"""`ocuflow data`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from ocuflow.cli.options import (
    BadShare,
    Checksum,
    Endpoint,
    FormatOption,
    Location,
    MissingShare,
    ModalityOption,
    output,
    scratch_folder,
    with_layout,
)
from ocuflow.data.settings import Format, Layout, Limits, Modality, SplitRule
from ocuflow.errors import OcuflowError
from ocuflow.terminal import out

if TYPE_CHECKING:
    from ocuflow.data.checking import Checked

app = typer.Typer(help="Check a dataset, or add it to the workspace.", no_args_is_help=True)


@app.command()
@with_layout
def check(
    location: Location,
    format: FormatOption,
    manifest: Annotated[Path | None, output("Write the manifest here, as CSV.", "--out")] = None,
    report: Annotated[Path | None, output("Write the audit here, as a page with thumbnails.")] = None,
    modality: ModalityOption = None,
    max_bad_share: BadShare = None,
    max_missing_share: MissingShare = None,
    endpoint_url: Endpoint = None,
    md5: Checksum = None,
    *,
    layout: Layout,
) -> None:
    """Read and validate a dataset, changing nothing. Needs no workspace."""
    from ocuflow.data.fetching import fetch
    from ocuflow.frames import write_csv
    from ocuflow.report.audit import write_audit_page

    with scratch_folder() as scratch:
        path = fetch(location, scratch, endpoint_url, md5)
        limits = _limits(Limits(), max_bad_share, max_missing_share)
        checked, _ = _check(path, format, layout, modality, SplitRule(), limits)
        source = checked.intake.source
        if manifest and manifest.resolve() in [(source.root / file).resolve() for file in source.files]:
            raise OcuflowError(f"--out {manifest} is the table of labels itself; choose another name")
        if manifest:
            write_csv(checked.intake.manifest, manifest)
        if report:
            write_audit_page(checked, path.name, report)
    checked.require_valid()


@app.command()
@with_layout
def add(
    name: str,
    location: Location,
    format: FormatOption,
    modality: ModalityOption = None,
    max_bad_share: BadShare = None,
    max_missing_share: MissingShare = None,
    endpoint_url: Endpoint = None,
    md5: Checksum = None,
    tasks: Annotated[bool, Option(help="Add its default tasks and runs.")] = True,
    replace: Annotated[bool, Option(help="Drop the dataset's images that PATH no longer has.")] = False,
    watch: Annotated[bool, Option(help="Let scheduled retraining look at PATH for new data.")] = False,
    *,
    layout: Layout,
) -> None:
    """Copy a dataset in, version it, and add its tasks. Run it again with new data to update the dataset."""
    from ocuflow.data.fetching import fetch
    from ocuflow.workspace import Workspace
    from ocuflow.workspace.add import add_dataset, check_name

    workspace = Workspace.here()
    check_name(name)
    rule, limits = SplitRule(), Limits()
    if known := workspace.config.datasets.get(name):
        rule, limits, modality = known.split, known.limits, modality or known.modality
        layout = known.layout.model_copy(update={"file": None} | layout.model_dump(exclude_defaults=True))
    limits = _limits(limits, max_bad_share, max_missing_share)
    with scratch_folder() as scratch:
        path = fetch(location, scratch, endpoint_url, md5)
        checked, layout = _check(path, format, layout, modality, rule, limits, workspace.inspections(name))
        checked.require_valid()
        settings: dict[str, Any] = {"format": format}
        if watch:
            remote = location.startswith("s3://")
            settings["origin"] = {"path": location if remote else str(path.resolve()), "endpoint_url": endpoint_url}
        for key, section in ("layout", layout), ("limits", limits):
            settings[key] = section.model_dump(mode="json", exclude_defaults=True)
        added = add_dataset(workspace, name, checked.intake, settings, tasks, replace)
    out.print(f"\nAdded {name}" + (f" with the tasks {', '.join(added)}" if added else "") + ". Next: dvc repro")


def _limits(limits: Limits, bad: float | None, missing: float | None) -> Limits:
    given = {"max_bad_share": bad, "max_missing_share": missing}
    return limits.model_copy(update={key: share for key, share in given.items() if share is not None})


def _check(
    path: Path,
    format: Format,
    layout: Layout,
    modality: Modality | None,
    rule: SplitRule,
    limits: Limits,
    memory: Path | None = None,
) -> tuple["Checked", Layout]:
    from ocuflow.data.inspection import detect_modality
    from ocuflow.data.manifest import usable
    from ocuflow.data.sources import MODALITIES, read_source

    if path.is_file():
        path, layout = path.parent, layout.model_copy(update={"file": path.name})
    source = read_source(path, format, layout)
    modality = modality or MODALITIES.get(format) or detect_modality(path, usable(source.manifest).image.tolist())

    from ocuflow.data import checking  # after reading, so that a faulty table is reported at once
    from ocuflow.report.audit import print_audit

    checked = checking.check(source, modality, rule, limits, memory)
    print_audit(checked)
    return checked, layout

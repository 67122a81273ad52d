"""`ocuflow data`."""

import functools
import inspect
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from ocuflow.data.settings import Format, Layout, Limits, Modality, SplitRule
from ocuflow.errors import OcuflowError
from ocuflow.terminal import out

if TYPE_CHECKING:
    from ocuflow.data.checking import Checked

app = typer.Typer(help="Check a dataset, or add it to the workspace.", no_args_is_help=True)

Location = Annotated[str, Argument(metavar="PATH", help="A folder, a table or archive in it, or s3://bucket/prefix.")]
FormatOption = Annotated[Format, Option("--format", help="How the images and labels are laid out.")]
ModalityOption = Annotated[Modality | None, Option(help="By default, judged from the format or the images.")]
BadShare = Annotated[float | None, Option(min=0, max=1, help="The share of bad images past which validation fails.")]
MissingShare = Annotated[float | None, Option(min=0, max=1, help="Likewise for images that are listed but absent.")]
Endpoint = Annotated[str | None, Option(help="An S3 server other than Amazon's.")]
Checksum = Annotated[str | None, Option(help="The checksum of a file to download.")]


def with_layout(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command an option for each field of `Layout`, and pass them to it as `layout`."""

    @functools.wraps(command)
    def wrapper(**options: Any) -> None:
        from ocuflow.schema import parse

        given = {name: value for name in Layout.model_fields if (value := options.pop(name)) is not None}
        lists = {name: given[name].split(",") for name in ("labels", "order") if name in given}
        command(**options, layout=parse(Layout, given | {k: [part.strip() for part in v] for k, v in lists.items()}))

    own = [parameter for parameter in inspect.signature(command).parameters.values() if parameter.name != "layout"]
    added = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[str | None, Option(help=field.description)],
        )
        for name, field in Layout.model_fields.items()
    ]
    wrapper.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *added)}
    return wrapper


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """For what is fetched. A workspace keeps it, so that only changes are fetched again; elsewhere it is erased."""
    from ocuflow.workspace import Workspace

    with tempfile.TemporaryDirectory() as temporary:
        yield workspace.cache / "fetched" if (workspace := Workspace.find()) else Path(temporary)


@app.command()
@with_layout
def check(
    location: Location,
    format: FormatOption,
    manifest: Annotated[Path | None, Option("--out", help="Write the manifest here, as CSV.")] = None,
    report: Annotated[Path | None, Option(help="Write the audit here, as a page with thumbnails.")] = None,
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
        checked, _ = _check(
            path, format, layout, modality, SplitRule(), _limits(Limits(), max_bad_share, max_missing_share)
        )
        if manifest and manifest.resolve() in [
            (checked.intake.source.root / f).resolve() for f in checked.intake.source.files
        ]:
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
    """Copy a dataset into the workspace, version it with DVC, and add its tasks. Again with new data, update it."""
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

"""Options that several commands take."""

import csv
import functools
import inspect
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ocuflow.core.errors import OcuflowError
from ocuflow.data.settings import Format, Layout, Modality

ModelName = Annotated[str, Argument(metavar="MODEL", help="TASK (its champion), TASK@alias, TASK/version or a folder.")]
TaskName = Annotated[str, Argument(metavar="TASK", help="A task in params.yaml.")]
Location = Annotated[str, Argument(metavar="PATH", help="A folder, a table or archive in it, or s3://bucket/prefix.")]
FormatOption = Annotated[Format, Option("--format", help="How the images and labels are laid out.")]
ModalityOption = Annotated[Modality | None, Option(help="By default, detected from the format or the images.")]
BadShare = Annotated[float | None, Option(min=0, max=1, help="Fail if a larger share of the images is bad.")]
MissingShare = Annotated[float | None, Option(min=0, max=1, help="Fail if a larger share of them is missing.")]
Endpoint = Annotated[str | None, Option(help="The URL of an S3 server other than Amazon's.")]
Checksum = Annotated[str | None, Option(help="The MD5 checksum of a file to download.")]
MapOption = Annotated[
    list[str] | None,
    Option("--map", metavar="FINDING=LABEL,LABEL", help="The labels that mean a finding, as in 'dr=level_2 or worse'."),
]

EXPORT_OPTIONS = {
    "modality": ModalityOption,
    "max_bad_share": BadShare,
    "max_missing_share": MissingShare,
    "endpoint_url": Endpoint,
    "md5": Checksum,
}


def with_layout(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command an option for each field of `Layout`, and pass them to it as `layout`."""

    @functools.wraps(command)
    def wrapper(**options: Any) -> None:
        from ocuflow.core.schema import parse

        given = {}
        for name, field in Layout.model_fields.items():
            value = options.pop(name)
            is_list = field.default == ()
            if value is not None:
                given[name] = _split_list(value) if is_list else value
        command(**options, layout=parse(Layout, given))

    added = {name: Annotated[str | None, Option(help=field.description)] for name, field in Layout.model_fields.items()}
    return _with_options(wrapper, added, replaced=["layout"])


def with_export(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command with a `location` and a `format` the other options of `data check`, and `--map`.

    It is passed the fetched `export` and the `label_map`. If its location is optional and not given, so is the export.
    """

    @functools.wraps(command)
    def wrapper(layout: Layout, maps: list[str] | None, **options: Any) -> None:
        given = {name: options.pop(name) for name in EXPORT_OPTIONS}
        label_map = parse_maps(maps or [])
        if options["location"] is None:
            if label_map or options["format"] or layout != Layout() or set(given.values()) != {None}:
                raise OcuflowError("these options describe labelled images, but no path to any is given")
            command(**options, export=None, label_map=label_map)
            return
        if options["format"] is None:
            raise OcuflowError("say how the images and labels are laid out, with --format")

        from ocuflow.data.fetching import fetch
        from ocuflow.pipeline.datasets.exports import Export

        with scratch_folder() as scratch:
            path = fetch(options["location"], scratch, given.pop("endpoint_url"), given.pop("md5"))
            command(**options, export=Export.at(path, options["format"], layout, **given), label_map=label_map)

    return with_layout(_with_options(wrapper, {"maps": MapOption} | EXPORT_OPTIONS, replaced=["export", "label_map"]))


def parse_maps(maps: Sequence[str]) -> dict[str, list[str]]:
    """Return the terms of each finding, from the values of `--map`."""
    label_map: dict[str, list[str]] = {}
    for text in maps:
        finding, _, labels = text.partition("=")
        terms = list(filter(None, _split_list(labels)))
        if not finding.strip() or not terms:
            raise OcuflowError(f"--map: expected FINDING=LABEL,LABEL, found {text!r}", private=False)
        label_map.setdefault(finding.strip(), []).extend(terms)
    return label_map


def _with_options(command: Callable[..., None], added: dict[str, Any], replaced: list[str]) -> Callable[..., None]:
    """Return the command with a signature for Typer, in which options of these types replace some parameters."""
    parameters = [one for one in inspect.signature(command).parameters.values() if one.name not in replaced]
    for name, annotation in added.items():
        parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation))
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def _split_list(text: str) -> list[str]:
    """Return the items between commas. An item that holds a comma stands in double quotation marks."""
    items = []
    for row in csv.reader(text.splitlines(), skipinitialspace=True):
        items += [item.strip() for item in row]
    return items


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yield a folder for downloads. A workspace keeps it, so that only changes are fetched again."""
    from ocuflow.pipeline.workspace import Workspace

    workspace = Workspace.find()
    with tempfile.TemporaryDirectory() as temporary:
        yield workspace.cache / "fetched" if workspace else Path(temporary)

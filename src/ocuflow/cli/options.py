"""Options that several commands take."""

import csv
import functools
import inspect
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ocuflow.data.settings import Format, Layout, Modality

Location = Annotated[str, Argument(metavar="PATH", help="A folder, a table or archive in it, or s3://bucket/prefix.")]
FormatOption = Annotated[Format, Option("--format", help="How the images and labels are laid out.")]
ModalityOption = Annotated[Modality | None, Option(help="By default, judged from the format or the images.")]
BadShare = Annotated[float | None, Option(min=0, max=1, help="The share of bad images past which validation fails.")]
MissingShare = Annotated[float | None, Option(min=0, max=1, help="The share of listed images that may be absent.")]
Endpoint = Annotated[str | None, Option(help="An S3 server other than Amazon's.")]
Checksum = Annotated[str | None, Option(help="The MD5 checksum of a file to download.")]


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

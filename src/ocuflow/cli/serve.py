"""`ocuflow serve` and `ocuflow accounts`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from ocuflow.cli.options import ModelName
from ocuflow.core.console import out, private
from ocuflow.core.errors import OcuflowError
from ocuflow.records import SAMPLE_CLEARED

if TYPE_CHECKING:
    from ocuflow.records.store import Records

app = typer.Typer()
accounts = typer.Typer(help="Who may call a server that listens beyond loopback.", no_args_is_help=True)
app.add_typer(accounts, name="accounts")

SERVER_PORT = 8000

SampleCleared = Annotated[
    float, Option(min=0, max=1, envvar="OCUFLOW_SAMPLE_CLEARED", help="The share of cleared eyes that graders see.")
]
Name = Annotated[str, Argument(metavar="NAME", help="A person, as their grades will name them, or a device.")]
Days = Annotated[int | None, Option(min=1, max=36500, help="Days until it expires; by default it never does.")]


@app.command()
def serve(
    name: ModelName,
    port: Annotated[int, Option(min=0, max=65535, help="The port; 0 takes any free one.")] = SERVER_PORT,
    host: Annotated[str, Option(help="Any address but loopback needs accounts.")] = "127.0.0.1",
    require_token: Annotated[bool, Option("--require-token", help="Require accounts on loopback too.")] = False,
    tls_cert: Annotated[Path | None, Option(exists=True, dir_okay=False, help="A PEM file, for HTTPS.")] = None,
    tls_key: Annotated[Path | None, Option(exists=True, dir_okay=False, help="Its key, if in another file.")] = None,
    wait: Annotated[bool, Option("--wait", help="Start even if the task has no champion yet.")] = False,
    patient_pattern: Annotated[str | None, Option(help="Regular expression whose group is the patient.")] = None,
    sample_cleared: SampleCleared = SAMPLE_CLEARED,
    max_mb: Annotated[int, Option(min=1, max=500, help="The largest request, in MB.")] = 100,
    max_queue: Annotated[int, Option(min=1, max=10_000, help="How many images may wait; more are refused.")] = 64,
) -> None:
    """Answer over HTTP, and serve the review app. Every answer is recorded."""
    from ocuflow.core.schema import parse
    from ocuflow.data.settings import Layout
    from ocuflow.server import running
    from ocuflow.server.service import Limits

    parse(Layout, {"patient_pattern": patient_pattern})
    if tls_key and not tls_cert:
        raise OcuflowError("--tls-key needs --tls-cert")
    limits = Limits(max_mb * 10**6, max_queue)
    service = running.open_service(
        name, host, wait, require_token, sample_cleared=sample_cleared, patient_pattern=patient_pattern, limits=limits
    )
    running.serve(service, name, running.Address(host, port, tls_cert, tls_key))


@accounts.command()
def add(
    name: Name,
    predict_only: Annotated[bool, Option("--predict-only", help="For a device: it sees no record.")] = False,
    days: Days = None,
) -> None:
    """Add an account, and print its token."""
    from ocuflow.records.accounts import add_account

    _show(add_account(_records(), name, not predict_only, days))


@accounts.command()
def token(name: Name, days: Days = None) -> None:
    """Print a further token for an account."""
    from ocuflow.records.accounts import add_token

    _show(add_token(_records(), name, days))


@accounts.command()
def revoke(name: Name, token: Annotated[int | None, Option(help="Only the token with this number.")] = None) -> None:
    """Revoke an account's tokens, at once. Its grades stay."""
    from ocuflow.core.spellings import counted
    from ocuflow.records.accounts import revoke_tokens

    out.print(f"Revoked {counted(revoke_tokens(_records(), name, token), 'token')}.")


@accounts.command("list")
def list_tokens() -> None:
    """List the valid tokens by number."""
    from ocuflow.records.accounts import valid_tokens

    for token in valid_tokens(_records()):
        rights = "grades" if token.account.may_grade else "predict only"
        end = f"until {token.expires:%Y-%m-%d}" if token.expires else "with no end"
        out.print(f"{token.id}  {token.account_name}  ({rights})  from {token.time:%Y-%m-%d} {end}")


def _records() -> "Records":
    from ocuflow.pipeline.workspace import Workspace
    from ocuflow.records.store import open_records

    workspace = Workspace.find()
    return open_records(workspace.root if workspace else None)


def _show(token: str) -> None:
    private.print("This token is shown only once:")
    out.print(token)

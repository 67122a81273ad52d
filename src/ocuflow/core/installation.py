"""Which distribution is installed. `ocuflow-serve` has the same code as `ocuflow`, without the training libraries."""

from importlib import metadata

from ocuflow.core.errors import OcuflowError

WHOLE = "ocuflow"
SERVE = "ocuflow-serve"


def distribution_name() -> str:
    """Return the installed distribution's name. If both are installed, every library is, so it is the whole one's."""
    return WHOLE if any(metadata.distributions(name=WHOLE)) else SERVE


def installed_version() -> str:
    return metadata.version(distribution_name())


def left_out(library: str, purpose: str = "this command") -> OcuflowError:
    """Return the error for work that needs a library which only the whole distribution has."""
    remedy = f"`pip uninstall {SERVE}`, then install the whole of ocuflow from its checkout, wheel or git URL"
    return OcuflowError(f"{purpose} needs {library}, which {SERVE} leaves out; {remedy}", private=False)

"""Failures that the user can fix, which are shown without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class OcuflowError(Exception):
    """The message names the file, row or key, what was expected and what was found."""

    def __init__(self, message: str, private: bool = True) -> None:
        super().__init__(message)
        self.private = private  # it may name a patient or an image, so no flow may pass it on


class TransientError(OcuflowError):
    """The same command may succeed later: something was unreachable or full."""


def suggest(name: str, choices: Iterable[str]) -> str:
    """Return the end of an error message that offers the nearest choice, or lists all if none is near."""
    choices = list(choices)
    if not choices:
        return "there are none yet"
    nearest = get_close_matches(name, choices, n=1)
    if nearest:
        return f"did you mean {nearest[0]!r}?"
    return f"expected one of: {', '.join(choices)}"

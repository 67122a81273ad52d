"""What a card says of a package that was calibrated or imported, and taking over one that someone else has made."""

import re
import textwrap
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, StringConstraints
from safetensors import SafetensorError, safe_open

from ocuflow.core.errors import OcuflowError
from ocuflow.core.schema import parse
from ocuflow.data.settings import SplitRule
from ocuflow.inference.card import Card
from ocuflow.inference.model import EDITED, Model
from ocuflow.inference.package import CARD, NETWORK, WEIGHTS, InvalidPackage, checksum, printable, read_json_object

# Keys of a card's lineage.
IMPORTED = "imported"  # the package's name and checksum before, and the workspace's data on which it was then tested
CALIBRATED = "calibrated"  # the same of the package that it was calibrated from, and the site's data

MAX_TEXT = 1000  # characters
MAX_CAVEATS = 20
MARKDOWN_LINK = re.compile(r"\](?=[(\[:])")  # or an image, which MLflow's page would fetch

Word = Annotated[str, StringConstraints(pattern=r"^[\w.:/+@-]*$", max_length=250)]


class Calibrated(BaseModel):
    name: Word
    patients: int


class Imported(BaseModel):
    checksum: Word
    dataset: Word
    split: SplitRule | None
    data_hash: Word


class Lineage(BaseModel):
    """The part of a lineage that the registry, the gates and the reports read."""

    git_commit: Word
    git_uncommitted: bool
    code_hash: Word
    dataset: Word
    data_hash: Word
    split: SplitRule | None
    sources: dict[Word, SplitRule | None] = {}
    sample: bool
    parameters: dict[str, Any]
    hardware: str
    libraries: dict[Word, Word] = Field(max_length=12)
    # These two may be absent, but not null.
    calibrated: Calibrated = None  # type: ignore[assignment]
    imported: Imported = None  # type: ignore[assignment]


class Claims(BaseModel):
    """The texts of a card that become names or tags."""

    task: Word
    run: Word
    architecture: Word
    precision: Word
    caveats: tuple[str, ...] = Field(max_length=MAX_CAVEATS)
    notes: tuple[str, ...] = Field(max_length=MAX_CAVEATS)
    lineage: Lineage


def is_imported(card: Card) -> bool:
    return IMPORTED in card.lineage


def tested_on(card: Card) -> dict[str, Any]:
    """Return the `dataset`, `split` and `data_hash` from which a package's test results come."""
    return card.lineage.get(IMPORTED, card.lineage)


def origin_of(model: Model) -> dict[str, Any]:
    """Return what a package that is made from this model records of it."""
    return {"name": model.name, "checksum": checksum(read_json_object(model.folder / CARD), model.network.digest)}


def checked_card(model: Model) -> Card:
    """Return the card of a package from anyone, fit to be written under a new checksum, or raise an `OcuflowError`."""
    card = model.card
    if EDITED in card.caveats:
        raise OcuflowError(
            f"{model.folder}: {CARD} or {NETWORK} has been changed or damaged since the package was made, and a new "
            "package would hide that. Start from an unchanged copy; `ocuflow calibrate` is what moves thresholds"
        )
    _check_weights(model.folder / WEIGHTS)
    try:
        parse(Claims, vars(card) | {"notes": card.calibration.notes})
        lineage = _as_plain_text(card.lineage)
    except (OcuflowError, RecursionError) as error:
        raise InvalidPackage(model.folder / CARD, error) from None
    unjudged = tuple(finding for finding in card.calibration.unjudged if finding in card.spec.findings)
    calibration = replace(card.calibration, unjudged=unjudged, notes=_as_plain_text(card.calibration.notes))
    return replace(card, caveats=_as_plain_text(card.caveats), calibration=calibration, lineage=lineage)


def _check_weights(path: Path) -> None:
    """Raise an error unless the file is whole. The checksum does not cover it, since predictions do not read it."""
    if not path.is_file():
        raise InvalidPackage(path, "no such file")
    try:
        with safe_open(path, "numpy"):
            pass
    except SafetensorError as error:
        raise InvalidPackage(path, error) from None


def _as_plain_text(value: Any) -> Any:
    """Return a value in which every text is one short line that steers no terminal and links to nothing."""
    if isinstance(value, str):
        return textwrap.shorten(MARKDOWN_LINK.sub("] ", printable(value)), MAX_TEXT)
    if isinstance(value, dict):
        return {_as_plain_text(key): _as_plain_text(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_as_plain_text, value))
    return value

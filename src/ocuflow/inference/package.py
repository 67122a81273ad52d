"""A package's files, and how to tell which version they are and whether they have been edited.

A package is data, and may come from anyone. Its checksum shows accidents and honest edits; it is no signature.
"""

import hashlib
import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from ocuflow.core.errors import OcuflowError

CARD = "model.json"
NETWORK = "network.onnx"
HEATMAPS = "heatmaps.onnx"  # only where the network's heatmaps take a backward pass
WEIGHTS = "weights.safetensors"
EVIDENCE = "evidence.npz"
REGISTRATION = "version.json"
FILES = (CARD, NETWORK, HEATMAPS, WEIGHTS, EVIDENCE, REGISTRATION, "evaluation.json", "calibration.json", "README.md")

# The ends of the names of a graph's outputs whose maps are HiResCAM's and not Grad-CAM's.
CONTRIBUTIONS = "contributions"  # of a foundation model's patches
STAGE_MAPS = "stage_maps"  # of a ResNet's inner stage

MAX_JSON_BYTES = 10_000_000
MAX_NETWORK_BYTES = 2**31  # the most that one ONNX file can hold
MAX_SIDE = 2048  # pixels, as for a dataset's `preprocess.size`

VERSION_NAME = re.compile(r"[\w-]+/\d+")
# Characters with which text could steer a terminal, or that no file can hold.
UNPRINTABLE = re.compile(r"[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff]")


class InvalidPackage(OcuflowError):
    """One of a package's files is missing or damaged."""

    def __init__(self, path: Path, problem: object) -> None:
        summary = printable(" ".join(str(problem).split())[:300])
        super().__init__(f"{path}: {summary}. The package is damaged or incomplete; copy or export it again")


@dataclass(frozen=True)
class Registration:
    """The contents of version.json, which is added once the registry has given the package a number."""

    name: str  # TASK/version
    checksum: str  # of the package that got this name

    def as_text(self) -> str:
        return json.dumps(asdict(self), indent=2) + "\n"

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """Return the package's registration, or None if it has not been registered."""
        path = folder / REGISTRATION
        if not path.exists():
            return None
        content = read_json_object(path)
        name = content.get("name")
        if not isinstance(name, str) or not VERSION_NAME.fullmatch(name) or "checksum" not in content:
            raise InvalidPackage(path, "expected a name such as odir/3, and a checksum")
        return cls(name, content["checksum"])


def printable(text: str) -> str:
    return UNPRINTABLE.sub("\N{REPLACEMENT CHARACTER}", text)


def read_file(path: Path, max_bytes: int) -> bytes:
    """Return the contents of one of a package's files."""
    if not path.is_file():  # reading a pipe or a device might never end
        raise InvalidPackage(path, "no such file")
    size = path.stat().st_size
    if size > max_bytes:
        raise InvalidPackage(path, f"expected at most {max_bytes:,} bytes, found {size:,}")
    return path.read_bytes()


def read_json_object(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(read_file(path, MAX_JSON_BYTES))
    except (ValueError, RecursionError) as error:
        raise InvalidPackage(path, f"not valid JSON ({error})") from None
    if not isinstance(content, dict):
        raise InvalidPackage(path, "expected a JSON object")
    return content


def check_self_contained(folder: Path) -> None:
    """Raise an `OcuflowError` if a file that ocuflow would read is a link that leads out of the package."""
    for name in FILES:
        path = folder / name
        if path.is_symlink() and not (path.exists() and path.resolve().is_relative_to(folder.resolve())):
            raise OcuflowError(f"{path}: expected a file, found a link that leads out of the package")


def network_digest(network: bytes) -> str:
    return hashlib.sha256(network).hexdigest()


def checksum(card: dict[str, Any], digest_of_network: str) -> str:
    """Return the checksum of a network and a parsed model.json, whose spacing and order of keys do not count."""
    settings = {key: value for key, value in card.items() if key != "checksum"}
    text = json.dumps([settings, digest_of_network], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def folder_checksum(folder: Path, card: dict[str, Any]) -> str:
    """Return the checksum of `card` with the network that is in `folder` now."""
    return checksum(card, network_digest(read_file(folder / NETWORK, MAX_NETWORK_BYTES)))


def registration_for(folder: Path, name: str) -> Registration:
    """Return the registration that gives a package the name `TASK/version`, without hiding an earlier edit."""
    earlier = Registration.read(folder)
    if earlier:
        return Registration(name, earlier.checksum)
    card = read_json_object(folder / CARD)
    if _predates_checksums(card):  # so it is taken as found
        return Registration(name, folder_checksum(folder, card))
    return Registration(name, card.get("checksum", ""))


def is_edited(folder: Path, digest_of_network: str) -> bool:
    """Return whether model.json or the network differs from what was registered, or else from what was packaged."""
    card = read_json_object(folder / CARD)
    registration = Registration.read(folder)
    if not registration and _predates_checksums(card):
        return False
    expected = registration.checksum if registration else card.get("checksum")
    return checksum(card, digest_of_network) != expected


def _predates_checksums(card: dict[str, Any]) -> bool:
    """Return whether release 0.2.1 wrote this model.json. Calibrating or importing it adds a checksum."""
    return card.get("format") == 2 and "checksum" not in card

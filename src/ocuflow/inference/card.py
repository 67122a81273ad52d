"""model.json: all that a model needs besides its network, and where it came from."""

import json
import math
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, Self, get_args

from ocuflow.core.errors import OcuflowError
from ocuflow.core.task_spec import Kind, TaskSpec
from ocuflow.inference.both_eyes import WORSE_EYE_ALONE
from ocuflow.inference.calibration import Calibration, Promises
from ocuflow.inference.cameras import SIGNATURE_LENGTH
from ocuflow.inference.package import CARD, MAX_SIDE, InvalidPackage, folder_checksum, printable, read_json_object
from ocuflow.inference.preprocessing import Preprocessing
from ocuflow.inference.refusal import TRAITS

FORMAT = 3
OLDEST_FORMAT = 2
SPEC_KEY = "question"  # the key under which model.json keeps `Card.spec`
BLEND = "blend"  # the architecture of a package that averages several networks
MAX_OUTPUTS = 1000
MAX_CAMERAS = 1000


@dataclass(frozen=True)
class Card:
    task: str
    run: str
    spec: TaskSpec
    preprocessing: Preprocessing
    image_size: int
    traits: tuple[str, ...]  # that an image needs to be graded
    calibration: Calibration
    architecture: str
    options: dict[str, Any]
    caveats: tuple[str, ...]
    lineage: dict[str, Any]
    format: int = FORMAT
    precision: str = "fp32"  # of network.onnx

    @property
    def outputs(self) -> int:
        """Return the number of the network's logits. It may have been trained for another task."""
        return len(self.calibration.readout) if self.calibration.readout else self.spec.outputs

    def write(self, folder: Path) -> None:
        """Write model.json. Its checksum covers network.onnx, which must be in the folder already."""
        content = asdict(self)
        content[SPEC_KEY] = content.pop("spec")
        content = json.loads(json.dumps(content))  # as a reader will find it
        content["checksum"] = folder_checksum(folder, content)
        (folder / CARD).write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Return a package's card, or raise an `OcuflowError` if it is not one that this release can follow."""
        path = folder / CARD
        content = read_json_object(path)
        _check_format(path, content.get("format"))
        try:
            values = {field.name: _cleaned(content[field.name]) for field in fields(cls) if field.name in content}
            values["spec"] = _section(TaskSpec, content[SPEC_KEY])
            values["preprocessing"] = _section(Preprocessing, content["preprocessing"])
            values["calibration"] = _calibration(content["calibration"])
            card = cls(**values)
            _check(card)
        except KeyError as error:
            raise InvalidPackage(path, f"the key {error} is missing") from None
        except (TypeError, ValueError, OverflowError) as error:
            raise InvalidPackage(path, error) from None
        return card


def _check_format(path: Path, found: object) -> None:
    if not isinstance(found, int):
        raise InvalidPackage(path, "expected a whole number under `format`")
    if found > FORMAT:
        raise OcuflowError(f"{path} has format {found}, and this release reads up to {FORMAT}; upgrade ocuflow")
    if found < OLDEST_FORMAT:
        raise OcuflowError(f"{path} has format {found}, and this release reads from {OLDEST_FORMAT}; train it again")


def _section(kind: type, values: object) -> Any:
    """Return the dataclass `kind`, made from a JSON object."""
    if not isinstance(values, dict):
        raise ValueError(f"expected a JSON object for the {kind.__name__}")
    return kind(**{name: _cleaned(value) for name, value in values.items()})


def _calibration(values: object) -> Calibration:
    calibration = _section(Calibration, values)
    if calibration.promises is None:
        return calibration
    return replace(calibration, promises=_section(Promises, calibration.promises))


def _cleaned(value: Any) -> Any:
    """Return a list as a tuple, and text as it may be printed."""
    if isinstance(value, str):
        return printable(value)
    if isinstance(value, list):
        return tuple(printable(item) if isinstance(item, str) else item for item in value)
    return value


def _check(card: Card) -> None:
    """Raise a `ValueError` that names the first key whose value no model could have."""
    for key in "task", "run", "architecture", "precision":
        _require(isinstance(getattr(card, key), str), key, "text")
    for key in "options", "lineage":
        _require(isinstance(getattr(card, key), dict), key, "a JSON object")
    _require(_are_texts(card.caveats), "caveats", "a list of texts")
    _require(_are_texts(card.traits) and set(card.traits) <= set(TRAITS), "traits", f"some of {', '.join(TRAITS)}")
    _require(card.preprocessing.modality in ("fundus", "oct"), "preprocessing.modality", "fundus or oct")
    for key, side in ("image_size", card.image_size), ("preprocessing.size", card.preprocessing.size):
        _require(type(side) is int and 1 <= side <= MAX_SIDE, key, f"a whole number from 1 to {MAX_SIDE}")
    _check_spec(card.spec)
    _check_calibration(card.calibration, card.spec)
    _check_decisions(card.calibration, card.spec)
    _check_cameras(card.calibration)


def _check_spec(spec: TaskSpec) -> None:
    _require(spec.kind in get_args(Kind), f"{SPEC_KEY}.kind", f"one of {', '.join(get_args(Kind))}")
    _require(isinstance(spec.against, str | None), f"{SPEC_KEY}.against", "a label, or null")
    key = f"{SPEC_KEY}.findings"
    most = 1 if spec.kind == "binary" else MAX_OUTPUTS
    _require(_are_texts(spec.findings) and 1 <= len(spec.findings) <= most, key, f"a list of 1 to {most} labels")
    _require(len(set(spec.findings)) == len(spec.findings), key, "no label twice")


def _check_calibration(calibration: Calibration, spec: TaskSpec) -> None:
    for key in "slopes", "offsets", "thresholds":
        values = getattr(calibration, key)
        _require(_are_numbers(values, len(spec.findings)), f"calibration.{key}", "a number for each finding")
    _require(all(map(_is_share, calibration.thresholds)), "calibration.thresholds", "numbers from 0 to 1")
    _require(_are_texts(calibration.unjudged), "calibration.unjudged", "a list of findings")
    if calibration.readout is not None:
        is_matrix = all(_are_numbers(row, spec.outputs) for row in calibration.readout)
        fits = is_matrix and len(calibration.readout) <= MAX_OUTPUTS
        _require(fits, "calibration.readout", f"at most {MAX_OUTPUTS} rows of {spec.outputs} numbers")


def _check_decisions(calibration: Calibration, spec: TaskSpec) -> None:
    _require(_is_share(calibration.clear_below), "calibration.clear_below", "a number from 0 to 1")
    _require(isinstance(calibration.checks_quality, bool), "calibration.checks_quality", "true or false")
    _require(_are_texts(calibration.notes), "calibration.notes", "a list of texts")
    if calibration.promises:
        promises = calibration.promises
        shares = promises.max_false_alarms, promises.max_missed, promises.sensitivity or 0
        _require(all(map(_is_share, shares)), "calibration.promises", "numbers from 0 to 1")

    rates = calibration.base_rates
    if rates != ():
        fits = _are_numbers(rates, len(spec.findings)) and all(map(_is_share, rates))
        _require(fits, "calibration.base_rates", "a number from 0 to 1 for each finding")
    cuts = calibration.grade_cuts
    if cuts != ():
        fits = spec.kind == "ordinal" and _are_numbers(cuts, len(spec.findings) - 1) and list(cuts) == sorted(cuts)
        _require(fits, "calibration.grade_cuts", "a rising number for each grade but the first")
    weights = calibration.both_eyes
    if weights != ():
        is_matrix = all(_are_numbers(row, len(WORSE_EYE_ALONE)) for row in weights)
        fits = not spec.exclusive and is_matrix and len(weights) == len(spec.findings)
        _require(fits, "calibration.both_eyes", f"{len(WORSE_EYE_ALONE)} numbers for each finding")


def _check_cameras(calibration: Calibration) -> None:
    cameras = calibration.cameras
    fits = len(cameras) <= MAX_CAMERAS and all(_are_numbers(row, SIGNATURE_LENGTH) for row in cameras)
    _require(fits, "calibration.cameras", f"at most {MAX_CAMERAS} rows of {SIGNATURE_LENGTH} numbers")
    _require(_are_numbers([calibration.camera_radius], 1), "calibration.camera_radius", "a number")


def _require(holds: bool, key: str, expected: str) -> None:
    if not holds:
        raise ValueError(f"expected {expected} under `{key}`")


def _is_share(value: object) -> bool:
    return isinstance(value, int | float) and 0 <= value <= 1


def _are_texts(values: object) -> bool:
    return isinstance(values, tuple) and all(isinstance(value, str) for value in values)


def _are_numbers(values: object, count: int) -> bool:
    if not isinstance(values, tuple | list) or len(values) != count:
        return False
    return all(isinstance(value, int | float) and math.isfinite(value) for value in values)

"""model.json: all that a model needs besides its network, and where it came from."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from .preprocessing import Preprocessing
from .question import Calibration, Question

FORMAT = 2


@dataclass(frozen=True)
class Card:
    task: str
    run: str
    question: Question
    preprocessing: Preprocessing
    image_size: int
    traits: tuple[str, ...]  # that an image needs to be graded
    calibration: Calibration
    architecture: str
    options: dict[str, Any]
    caveats: tuple[str, ...]
    lineage: dict[str, Any]
    runtime: str  # the name of the package's copy of this code
    format: int = FORMAT
    precision: str = "fp32"  # of network.onnx

    @property
    def outputs(self) -> int:
        """Of the network, which may have been trained for another task."""
        return len(self.calibration.readout) if self.calibration.readout else self.question.outputs

    @classmethod
    def read(cls, folder: Path) -> Self:
        given = _tuples(json.loads((folder / "model.json").read_bytes()))
        parts = {"question": Question, "preprocessing": Preprocessing, "calibration": Calibration}
        return cls(**given | {name: part(**_tuples(given[name])) for name, part in parts.items()})


def _tuples(values: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in values.items()}

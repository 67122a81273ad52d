"""model.json: all that a model needs besides its network, and where it came from."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ocuflow.core.task_spec import TaskSpec
from ocuflow.inference.calibration import Calibration
from ocuflow.inference.preprocessing import Preprocessing

FORMAT = 2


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
    runtime: str  # the name of the package's copy of this code
    format: int = FORMAT
    precision: str = "fp32"  # of network.onnx

    @property
    def outputs(self) -> int:
        """Of the network, which may have been trained for another task."""
        return len(self.calibration.readout) if self.calibration.readout else self.spec.outputs

    def as_json(self) -> dict[str, Any]:
        return {"question" if name == "spec" else name: value for name, value in vars(self).items()}

    @classmethod
    def read(cls, folder: Path) -> Self:
        given = _tuples(json.loads((folder / "model.json").read_bytes()))
        given["spec"] = given.pop("question")
        parts = {"spec": TaskSpec, "preprocessing": Preprocessing, "calibration": Calibration}
        return cls(**given | {name: part(**_tuples(given[name])) for name, part in parts.items()})


def _tuples(values: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in values.items()}

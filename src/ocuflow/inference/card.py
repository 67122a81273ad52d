"""model.json: all that a model needs besides its network, and where it came from."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from ocuflow.core.task_spec import TaskSpec
from ocuflow.inference.calibration import Calibration
from ocuflow.inference.preprocessing import Preprocessing

FORMAT = 3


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
        """Of the network, which may have been trained for another task."""
        return len(self.calibration.readout) if self.calibration.readout else self.spec.outputs

    def write(self, folder: Path) -> None:
        """Write model.json. Call this after network.onnx is in the folder, and again if that changes."""
        content = {"question" if name == "spec" else name: value for name, value in asdict(self).items()}
        (folder / "model.json").write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")

    @classmethod
    def read(cls, folder: Path) -> Self:
        given = _tuples(json.loads((folder / "model.json").read_bytes()))
        given["spec"] = given.pop("question")
        given.pop("runtime", None)
        parts = {"spec": TaskSpec, "preprocessing": Preprocessing, "calibration": Calibration}
        return cls(**given | {name: part(**_tuples(given[name])) for name, part in parts.items()})


def _tuples(values: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in values.items()}

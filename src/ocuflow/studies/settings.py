"""A study's YAML file."""

from pathlib import Path
from typing import Any

from pydantic import Field, PositiveInt

from ocuflow.core.errors import OcuflowError, suggest
from ocuflow.core.schema import Section

SHIPPED = Path(__file__).parent / "shipped"


class Study(Section):
    description: str = ""
    task: str | None = None
    seeds: PositiveInt = 3
    folds: int | None = Field(None, ge=3)  # of the training and validation patients; the test split stays shut
    outside: str | None = None  # an external dataset to score on, instead of the test split
    metrics: tuple[str, ...] = ("accuracy", "sensitivity", "f1", "kappa")  # shown after the task's main metric
    base: dict[str, Any] = {}  # keys of a run, for every row
    rows: dict[str, dict[str, Any]] = Field(min_length=1)  # the first is what the others are tested against


def find_study(root: Path, name: str) -> Path:
    """Return the file of a study. The workspace's own outranks a shipped one of the same name."""
    paths = [*sorted(SHIPPED.glob("*.yaml")), *sorted((root / "studies").glob("*.yaml"))]
    files = {path.stem: path for path in paths}
    if name not in files and not Path(name).is_file():
        raise OcuflowError(f"no study {name!r}; {suggest(name, files)}")
    return files.get(name, Path(name))

"""Editing params.yaml, keeping its comments and order."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from ocuflow.core.schema import parse
from ocuflow.core.storage import atomic
from ocuflow.pipeline.config import Config

ENTRIES = ("runs", "blends", "shares")


def round_trip_yaml() -> YAML:
    """Return a reader and writer that keeps comments and order."""
    yaml = YAML()
    yaml.width = 120
    return yaml


@contextmanager
def editing(path: Path) -> Iterator[Any]:
    """The file is replaced only if the block ends normally and the result is valid."""
    yaml = round_trip_yaml()
    params = yaml.load(path)
    for section in "samples", "datasets", "tasks", *ENTRIES:
        params.setdefault(section, {})
    yield params
    parse(Config, params, f"{path.name}: ")
    for section in params.values():
        if hasattr(section, "fa"):  # an empty section is written `{}`, and would stay on one line
            section.fa.set_block_style() if section else section.fa.set_flow_style()
    with atomic(path) as partial:
        yaml.dump(params, partial)


def remove_datasets(params: Any, names: list[str]) -> None:
    """Along with their tasks and runs."""
    tasks = [name for name, task in params["tasks"].items() if task["dataset"] in names]
    entries = [(part, [name for name, entry in params[part].items() if entry["task"] in tasks]) for part in ENTRIES]
    for section, keys in ("samples", names), ("datasets", names), ("tasks", tasks), *entries:
        for key in keys:
            params[section].pop(key, None)

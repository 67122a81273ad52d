"""Editing params.yaml, keeping its comments and order."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from ocuflow.core.schema import parse
from ocuflow.core.storage import atomic
from ocuflow.pipeline.config import Config

ENTRIES = ("runs", "blends", "shares", "sources")


def round_trip_yaml() -> YAML:
    """Return a reader and writer that keeps comments and order."""
    yaml = YAML()
    yaml.width = 120
    return yaml


@contextmanager
def editing(path: Path) -> Iterator[Any]:
    """Yield the parameters for editing. The file is replaced only if the block ends normally and they are valid."""
    yaml = round_trip_yaml()
    params = yaml.load(path)
    for section in "samples", "datasets", "tasks", *ENTRIES:
        params.setdefault(section, {})
    yield params
    parse(Config, params, f"{path.name}: ")
    for section in params.values():
        if not hasattr(section, "fa"):
            continue
        if section:
            section.fa.set_block_style()  # one that was written `{}` would stay on one line
        else:
            section.fa.set_flow_style()
    with atomic(path) as partial:
        yaml.dump(params, partial)


def remove_datasets(params: Any, names: list[str]) -> None:
    """Remove datasets from the parameters, along with their tasks and all that belongs to those."""
    for name in names:
        params["samples"].pop(name, None)
        params["datasets"].pop(name, None)
    tasks = [name for name, task in params["tasks"].items() if task["dataset"] in names]
    for name in tasks:
        params["tasks"].pop(name)
    for section in ENTRIES:
        for name, entry in list(params[section].items()):
            if entry["task"] in tasks or entry.get("dataset") in names:
                params[section].pop(name)

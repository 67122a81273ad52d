"""The normalisation with which a backbone was pretrained, from its own configuration."""

from pathlib import Path
from typing import Any

import timm
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

from ocuflow.core.errors import OcuflowError, TransientError
from ocuflow.core.schema import parse
from ocuflow.core.storage import read_json
from ocuflow.models.foundation import FoundationOptions
from ocuflow.models.inputs import INPUT_STATISTICS, InputStatistics
from ocuflow.models.pretrained import HUB_WEIGHTS, PINNED_REVISIONS, hub_address, is_local, weights_file

CONFIG_FILES = ("preprocessor_config.json", "config.json")  # of transformers and of timm
ADVICE = f"Give the run `options: {{{INPUT_STATISTICS}: {{mean: [R, G, B], std: [R, G, B]}}}}`"


def with_input_statistics(name: str, options: dict[str, Any], weights: str) -> dict[str, Any]:
    """Return a run's options with its backbone's statistics, unless it gives its own or they are ImageNet's.

    A package records its options, so it does not depend on a configuration that may change.
    """
    if INPUT_STATISTICS in options or ":" in name:  # a user's own network is promised ImageNet's
        return options
    architecture = options.get("backbone", FoundationOptions().backbone) if name == "foundation" else name
    statistics = _of_weights(weights) or _from_timm(str(architecture))
    if statistics is None or statistics == InputStatistics():
        return options
    return options | {INPUT_STATISTICS: statistics.model_dump(mode="json")}


def _of_weights(weights: str) -> InputStatistics | None:
    if is_local(weights):
        path = weights_file(weights)
        return _from_folder(path.parent) if path.name == HUB_WEIGHTS else None
    repository, revision = hub_address(weights)
    if repository in PINNED_REVISIONS:  # known, so that their weights are all that an offline machine needs
        return InputStatistics()
    known = _from_timm(repository.removeprefix("timm/")) if repository.startswith("timm/") else None
    return known or _from_hub(repository, revision)


def _from_timm(name: str) -> InputStatistics | None:
    """Return the statistics of `architecture.tag`, or of an architecture's default weights."""
    try:
        config = timm.get_pretrained_cfg(name)
    except RuntimeError:  # a tag that this release of timm does not know
        return None
    return parse(InputStatistics, {"mean": config.mean, "std": config.std}, f"{name}: ") if config else None


def _from_hub(repository: str, revision: str) -> InputStatistics | None:
    for name in CONFIG_FILES:
        path = _download(repository, name, revision)
        if path:
            return _from_file(path)
    return None


def _download(repository: str, name: str, revision: str) -> Path | None:
    """Return a file from the hub, or None if the repository lacks it. What is learned must not depend on an outage."""
    try:
        return Path(hf_hub_download(repository, name, revision=revision))
    except Exception as error:  # the hub's client has a different type for each way of being unreachable
        if isinstance(error, EntryNotFoundError) and not isinstance(error, LocalEntryNotFoundError):
            return None
        raise TransientError(f"could not fetch {name} of {repository} ({type(error).__name__}). {ADVICE}") from None


def _from_folder(folder: Path) -> InputStatistics | None:
    paths = [folder / name for name in CONFIG_FILES if (folder / name).is_file()]
    return _from_file(paths[0]) if paths else None


def _from_file(path: Path) -> InputStatistics | None:
    try:
        config = read_json(path)
        config = config.get("pretrained_cfg", config)
        found = {key: config.get(f"image_{key}", config.get(key)) for key in ("mean", "std")}
    except (ValueError, AttributeError):
        raise OcuflowError(f"{path}: expected a JSON object. {ADVICE}") from None
    return parse(InputStatistics, found, f"{path}: ") if all(found.values()) else None

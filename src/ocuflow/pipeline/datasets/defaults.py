"""The tasks and runs that a new dataset starts with."""

import re
from collections.abc import Collection
from typing import Any

from ocuflow.data.ingestion import IngestedDataset
from ocuflow.data.manifest import indicators, usable

BACKBONE = "resnet18.a1_in1k"
FOUNDATION = "facebook/dinov2-small"
SIZES = {"fundus": 448, "oct": 224}
PCRNET_SIZE = 384
STANDARD_SIZE = 64  # STANDARD_CNN does no better at its paper's 224, in ten times as long
GROWN_FROM = 160
SMALL_IMAGE = 64
FINETUNING_STEPS = 800  # small datasets get more epochs to reach this many
MANY_STEPS = 100  # in an epoch; from here on the fewest epochs do
MIN_EPOCHS = 5
MAX_EPOCHS = 15
FEW_STEPS = 50  # in an epoch; a head then needs more epochs than its recipe has


def default_size(ingested: IngestedDataset) -> int:
    """Return the modality's usual size, or the images' own if that is smaller."""
    sides = usable(ingested.manifest)[["width", "height"]].astype(int).max(axis=1)
    return min(SIZES[ingested.modality], int(sides.median()))


def default_entries(name: str, ingested: IngestedDataset, format: str, size: int) -> dict[str, dict[str, Any]]:
    """Return a new dataset's entries for `tasks`, `runs`, `blends` and `shares` in params.yaml."""
    entries: dict[str, dict[str, Any]] = {"tasks": {}, "runs": {}, "blends": {}, "shares": {}}
    extra_labels = ingested.source.extra_labels
    absent = set(extra_labels) - set(indicators(usable(ingested.manifest).extra_labels))
    for number, (suffix, spec) in enumerate(sorted(ingested.source.specs.items())):
        if spec.findings[0] in absent:  # such a task could only stop the pipeline
            continue
        task = _task_name(name, suffix, number, taken=entries["tasks"])
        entries["tasks"][task] = {"dataset": name, "kind": spec.kind, "findings": list(spec.findings)}
        if spec.against:
            entries["tasks"][task]["against"] = spec.against
        if extra_labels and not suffix:
            entries["tasks"][task]["auxiliary"] = list(extra_labels)

        runs: dict[str, dict[str, Any]] = {}
        if spec.findings[0] in extra_labels:  # the main task's networks learn it
            entries["shares"][f"{task}-shared"] = {"task": task, "source": name}
        elif format == "odir" and suffix:  # the ODIR paper's classifiers
            run = {"model": "standard_cnn", "recipe": "standard", "image_size": min(size, STANDARD_SIZE)}
            runs = {"standard_cnn": run | {"epochs": 8, "lr": 0.0003}}
            entries["shares"][f"{task}-shared"] = {"task": task, "source": name}
        elif size <= SMALL_IMAGE:  # a stem for small images has no pretrained weights
            runs = {"pcrnet18": {"model": "pcrnet18", "recipe": "scratch", "epochs": 10, "lr": 0.002}}
        else:
            runs = _pretrained_runs(task, ingested, size)
            entries["blends"][f"{task}-blend"] = {"task": task, "runs": [f"{task}-{alias}" for alias in runs]}
        for alias, run in runs.items():
            entries["runs"][f"{task}-{alias}"] = {"task": task, **run}
    return entries


def _task_name(dataset: str, suffix: str, number: int, taken: Collection[str]) -> str:
    """Return a name from the dataset's and the suffix's, with `number` where the suffix does not tell tasks apart."""
    if not suffix:
        return dataset
    slug = "-".join(re.findall("[a-z0-9]+", suffix))[:30]
    name = f"{dataset}-{slug or number}"
    return f"{name}-{number}" if name in taken else name


def _pretrained_runs(task: str, ingested: IngestedDataset, size: int) -> dict[str, dict[str, Any]]:
    """Return a network to fine-tune and a head on a frozen foundation model, by the ends of their names."""
    steps = max(1, (ingested.manifest.split == "train").sum() // 32)  # in an epoch
    epochs = MIN_EPOCHS if steps >= MANY_STEPS else min(round(FINETUNING_STEPS / steps), MAX_EPOCHS)
    pcrnet = {"model": "pcrnet18", "weights": BACKBONE, "recipe": ingested.modality, "epochs": epochs, "lr": 0.002}
    pcrnet["image_size"] = min(size, PCRNET_SIZE)
    pcrnet["teacher"] = f"{task}-dinov2"
    if size >= 2 * GROWN_FROM:
        pcrnet["start_size"] = GROWN_FROM
    options = {"field": "round" if "round" in ingested.traits else "square"}
    foundation: dict[str, Any] = {"model": "foundation", "weights": FOUNDATION, "recipe": "frozen", "options": options}
    if steps < FEW_STEPS:
        foundation["epochs"] = 30
    return {"pcrnet18": pcrnet, "dinov2": foundation}

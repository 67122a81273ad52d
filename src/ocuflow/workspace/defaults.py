"""The tasks and runs that a new dataset starts with."""

import re
from typing import Any

from ocuflow.data.intake import Intake
from ocuflow.data.manifest import usable

BACKBONE = "resnet18.a1_in1k"
FOUNDATION = "facebook/dinov2-small"
SIZES = {"fundus": 448, "oct": 224}
PCRNET_SIZE = 384
STANDARD_SIZE = 128
GROWN_FROM = 224
SMALL_IMAGE = 64


def default_size(intake: Intake) -> int:
    """No larger than the images are."""
    sides = usable(intake.manifest)[["width", "height"]].astype(int).max(axis=1)
    return min(SIZES[intake.modality], int(sides.median()))


def default_entries(name: str, intake: Intake, format: str, size: int) -> dict[str, dict[str, Any]]:
    """The entries for `tasks`, `runs`, `blends` and `shares`."""
    new: dict[str, dict[str, Any]] = {"tasks": {}, "runs": {}, "blends": {}, "shares": {}}
    for number, (suffix, question) in enumerate(sorted(intake.source.questions.items())):
        task = f"{name}-{'-'.join(re.findall('[a-z0-9]+', suffix))[:30] or number}" if suffix else name
        new["tasks"][task] = {"dataset": name, "kind": question.kind, "findings": list(question.findings)}
        if question.against:
            new["tasks"][task]["against"] = question.against
        if format == "odir" and suffix:  # the ODIR paper's classifiers
            run = {"model": "standard_cnn", "recipe": "standard", "image_size": min(size, STANDARD_SIZE)}
            runs = {"standard_cnn": run | {"epochs": 8, "lr": 0.0003}}
            new["shares"][f"{task}-shared"] = {"task": task, "source": name}
        elif size <= SMALL_IMAGE:  # a stem for small images has no pretrained weights
            runs = {"pcrnet18": {"model": "pcrnet18", "recipe": "scratch", "epochs": 10, "lr": 0.002}}
        else:
            runs = _pretrained_runs(intake, size)
            new["blends"][f"{task}-blend"] = {"task": task, "runs": [f"{task}-{alias}" for alias in runs]}
        new["runs"] |= {f"{task}-{alias}": {"task": task, **run} for alias, run in runs.items()}
    return new


def _pretrained_runs(intake: Intake, size: int) -> dict[str, dict[str, Any]]:
    def epochs(steps: int, fewest: int, most: int) -> int:
        """Small datasets get more epochs, to reach this many steps."""
        return min(max(round(steps * 32 / max(32, (intake.manifest.split == "train").sum())), fewest), most)

    pcrnet = {"model": "pcrnet18", "weights": BACKBONE, "recipe": intake.modality, "epochs": epochs(1000, 5, 15)}
    pcrnet |= {"lr": 0.002, "image_size": min(size, PCRNET_SIZE)}
    if size > GROWN_FROM:
        pcrnet |= {"start_size": GROWN_FROM, "patience": pcrnet["epochs"]}  # early scores are at the wrong scale
    field = "round" if "round" in intake.traits else "square"
    foundation = {"model": "foundation", "weights": FOUNDATION, "recipe": "frozen", "epochs": epochs(1500, 5, 30)}
    return {"pcrnet18": pcrnet, "dinov2": foundation | {"options": {"field": field}}}

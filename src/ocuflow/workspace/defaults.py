"""The tasks and runs that a new dataset starts with."""

import re
from typing import Any

from ocuflow.data.intake import Intake
from ocuflow.data.manifest import usable

BACKBONE = "resnet18.a1_in1k"
SIZES = {"fundus": 384, "oct": 224}
PAPER_SIZE = 224  # STANDARD_CNN's
SMALL_IMAGE = 64
FINETUNING_STEPS = 800  # small datasets get more epochs to reach this many


def default_size(intake: Intake) -> int:
    """No larger than the images are."""
    sides = usable(intake.manifest)[["width", "height"]].astype(int).max(axis=1)
    return min(SIZES[intake.modality], int(sides.median()))


def default_entries(name: str, intake: Intake, format: str, size: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """The entries for `tasks` and for `runs`."""
    tasks, runs = {}, {}
    steps = max(1, (intake.manifest.split == "train").sum() // 32)
    for number, (suffix, question) in enumerate(sorted(intake.source.questions.items())):
        task = f"{name}-{'-'.join(re.findall('[a-z0-9]+', suffix))[:30] or number}" if suffix else name
        tasks[task] = {"dataset": name, "kind": question.kind, "findings": list(question.findings)}
        if question.against:
            tasks[task]["against"] = question.against
        if format == "odir" and suffix:  # the ODIR paper's classifiers
            run = {"model": "standard_cnn", "recipe": "standard", "image_size": min(size, PAPER_SIZE)}
            run |= {"epochs": 8, "lr": 0.0003}
        elif size <= SMALL_IMAGE:  # a stem for small images has no pretrained weights
            run = {"model": "pcrnet18", "recipe": "scratch", "epochs": 10, "lr": 0.002}
        else:
            run = {"model": "pcrnet18", "weights": BACKBONE, "recipe": intake.modality}
            run |= {"epochs": min(max(round(FINETUNING_STEPS / steps), 5), 15), "lr": 0.002}
        runs[f"{task}-{run['model']}"] = {"task": task, **run}
    return tasks, runs

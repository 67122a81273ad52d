"""A package as a run's `weights`: where it is, and whom it has seen."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ocuflow.core.errors import OcuflowError
from ocuflow.data.task import TaskData
from ocuflow.inference.card import Card
from ocuflow.inference.package import CARD, WEIGHTS
from ocuflow.packaging.seen_images import FILE, SeenImages, joined, seen_sketches
from ocuflow.pipeline.image_sets import shows_same_people
from ocuflow.pipeline.loading import find_package
from ocuflow.pipeline.workspace import Workspace

REGISTERED = re.compile(r"[\w-]+(@[\w-]+|/\d+)")  # a bare name is one of timm's


@dataclass(frozen=True)
class StartingPackage:
    folder: Path
    name: str  # as `weights` gives it, but with the version in place of an alias, which may move


def find_starting_package(weights: str) -> StartingPackage | None:
    """Return the package that a run's `weights` stands for, or None if those are a backbone's."""
    path = Path(weights)
    if REGISTERED.fullmatch(weights) and not path.exists():
        return StartingPackage(*find_package(weights))
    folder = path.parent if path.name == WEIGHTS else path
    if not (folder / CARD).is_file():
        return None
    for name in WEIGHTS, FILE:
        if not (folder / name).is_file():
            raise OcuflowError(f"weights: the package {folder} lacks {name}; export it again")
    return StartingPackage(folder, weights)


def seen_by(package: StartingPackage, workspace: Workspace, data: TaskData) -> frozenset[str]:
    """Return the digests of the images that a package has seen, and of the task's others of the same patients.

    It is an error if the new model would be tested on those patients, or validated on any that were trained on.
    """
    seen = SeenImages.read(package.folder).seen_digests
    known = data.images[shows_same_people(workspace, data.images, seen)]
    card = Card.read(package.folder)
    # Under the package's own split, the validation patients that it has seen are those that it was validated on.
    closed_splits = ["test"] if _has_same_split(card, data) else ["test", "val"]
    for split in closed_splits:
        patients = known.group[known.split == split].nunique()
        if patients:
            raise OcuflowError(
                f"weights: {package.name} has seen {patients} of the patients in the {split} split, so their scores "
                f"would flatter this run. Split {data.info.dataset} as the package's data was "
                f"({card.lineage.get('split') or 'as its source gave it'}), or start from other weights"
            )
    return frozenset([*seen, *known.digest])


def inherited_sketches(parameters: dict[str, Any]) -> dict[str, bytes]:
    """Return the sketches in the packages from which a run with these parameters, or its teacher, started."""
    package = find_starting_package(parameters["weights"]) if parameters["weights"] else None
    own = seen_sketches(package.folder) if package else {}
    teacher = parameters.get("teacher_parameters")
    return joined(own, inherited_sketches(teacher)) if teacher else own


def _has_same_split(card: Card, data: TaskData) -> bool:
    if data.info.split is None:
        return card.lineage.get("split") is None and card.lineage.get("dataset") == data.info.dataset
    return card.lineage.get("split") == data.info.split.model_dump()

"""Scoring labelled images with a model, by the path that `predict` uses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ocuflow.core.behaviour import behaviour
from ocuflow.core.console import progress
from ocuflow.core.errors import OcuflowError
from ocuflow.core.frames import cached_rows
from ocuflow.core.storage import fingerprint
from ocuflow.data.archives import locate
from ocuflow.data.digests import content_digests
from ocuflow.data.manifest import UNREADABLE, usable
from ocuflow.data.settings import SplitRule
from ocuflow.data.targets import select, targets_of
from ocuflow.data.task import TaskData
from ocuflow.evaluation.predictions import Predictions
from ocuflow.inference.card import Card
from ocuflow.inference.model import Model
from ocuflow.packaging.seen_images import SeenImages
from ocuflow.pipeline.datasets.records import read_identities
from ocuflow.pipeline.loading import open_package
from ocuflow.pipeline.workspace import Workspace

if TYPE_CHECKING:  # MLflow is slow to import, and the evaluate stage does not need it
    from mlflow.entities.model_registry import ModelVersion

    from ocuflow.registry.store import Registry


@dataclass(frozen=True)
class ImageSet:
    """Rows of a manifest, and the folder that holds their files."""

    root: Path
    images: pd.DataFrame


@dataclass(frozen=True)
class PackagedVersion:
    """A version in the registry, and the folder that holds its package."""

    version: "ModelVersion"
    package: Path

    @cached_property
    def model(self) -> Model:
        return open_package(self.package, f"{self.version.name}/{self.version.version}")

    @cached_property
    def card(self) -> Card:
        return Card.read(self.package)

    @cached_property
    def seen_images(self) -> SeenImages:
        return SeenImages.read(self.package)


def open_version(registry: "Registry", version: "ModelVersion") -> PackagedVersion:
    return PackagedVersion(version, registry.package(version))


def predict_images(model: Model, image_set: ImageSet, cache: Path | None) -> Predictions:
    """Return what `predict` answers for each image, refused ones included.

    `cache` is a folder, with which a picture passes through a network once, whichever stage or command asks.
    """
    card = model.card
    images = image_set.images
    status = np.full(len(images), UNREADABLE, object)
    logits = np.full((len(images), card.outputs), np.nan)

    readable = (images.digest != "").to_numpy()  # a manifest has no digest for a file that cannot be decoded
    if readable.any():
        read = partial(_read_images, model, image_set.root)
        if cache:
            results = cached_rows(_cache_file(model, cache), images[readable], read)
        else:
            results = pd.DataFrame(read(images[readable]))
        status[readable] = results.status
        logits[readable] = results.logits.tolist()

    y_true = targets_of(images, card.spec)
    return Predictions.from_logits(card.spec, card.calibration, images, y_true, logits, status)


def cache_logits(model: Model, predictions: Predictions, cache: Path) -> None:
    """Save logits that are known without running `model`, as a blend's are, for `predict_images` to find."""
    known = predictions.images.assign(status=predictions.status, logits=list(predictions.logits.astype(np.float32)))
    cached_rows(_cache_file(model, cache), known, lambda new: new[["status", "logits"]].to_dict("records"))


def _cache_file(model: Model, cache: Path) -> Path:
    """Return a file named by all that decides a status and logits. Calibration does not, so shares use it too."""
    card = model.card
    settings = card.preprocessing, card.image_size, card.traits, card.outputs
    key = fingerprint(model.network.digest, settings, behaviour(Model.read))
    return cache / "predictions" / f"{key}.parquet"


def _read_images(model: Model, root: Path, images: pd.DataFrame) -> Iterator[dict[str, object]]:
    """Yield each image's status and logits."""
    # Results are kept by digest, so a file that has changed must not be scored as the one that it replaced.
    digests = content_digests(root, images.image)
    changed = images.image[images.image.map(digests) != images.digest]
    if len(changed):
        raise OcuflowError(
            f"{root / changed.iloc[0]} is missing, or has changed since it was validated; "
            "run `dvc repro` or `dvc pull` first"
        )

    results = model.read_all(locate(root, image) for image in images.image)
    for result, image in zip(progress(results, f"Scoring {model.name}", len(images)), images.image, strict=True):
        if result.logits is None:  # it was decoded before, so the cause may pass, and must not be cached
            raise OcuflowError(f"{root / image}: {result.reason}")
        yield {"status": result.status, "logits": result.logits.astype(np.float32)}


def split_images(workspace: Workspace, data: TaskData, split: str) -> ImageSet:
    """Return one split of a task, as original files."""
    return ImageSet(workspace.root / workspace.config.datasets[data.info.dataset].path, data.split(split))


def validated_folder(workspace: Workspace, dataset: str) -> Path:
    """Return the folder that the validate stage has written for a dataset, or raise an error if it has not."""
    folder = workspace.dataset(dataset)
    if not (folder / "manifest.parquet").exists():
        raise OcuflowError(f"{dataset} has not been validated here; run `dvc repro` or `dvc pull` first")
    return folder


def unseen_test(workspace: Workspace, task: str, versions: Sequence[PackagedVersion]) -> ImageSet:
    """Return today's test images of the patients whom none of `versions` has trained or validated on."""
    name = workspace.config.tasks[task].dataset
    dataset = workspace.config.datasets[name]
    manifest = pd.read_parquet(validated_folder(workspace, name) / "manifest.parquet")
    identities = read_identities(workspace, name, dataset.split)
    for version in versions:
        recorded = version.card.lineage["split"]
        rule = SplitRule(**recorded) if recorded else None
        manifest = manifest[~version.seen_images.seen_patients(manifest, identities, rule)]
    images = select(usable(manifest[manifest.split == "test"]), workspace.config.tasks[task].spec)
    return ImageSet(workspace.root / dataset.path, images)

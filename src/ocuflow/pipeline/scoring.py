"""Scoring labelled images with a model, by the path that `predict` uses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd
from mlflow.entities.model_registry import ModelVersion

from ocuflow.core.console import progress
from ocuflow.core.errors import OcuflowError
from ocuflow.core.frames import cached_rows
from ocuflow.core.storage import file_digest, fingerprint
from ocuflow.data.archives import locate
from ocuflow.data.manifest import UNREADABLE, usable
from ocuflow.data.settings import SplitRule
from ocuflow.data.targets import select, targets_of
from ocuflow.evaluation.predictions import Predictions
from ocuflow.inference.card import Card
from ocuflow.inference.model import Model
from ocuflow.packaging.bundle import bundle_name
from ocuflow.packaging.seen_images import SeenImages
from ocuflow.pipeline.datasets.records import read_identities
from ocuflow.pipeline.loading import open_package
from ocuflow.pipeline.workspace import Workspace
from ocuflow.registry.store import Registry


@dataclass(frozen=True)
class ImageSet:
    """Rows of a manifest, and the folder that holds their files."""

    root: Path
    images: pd.DataFrame


@dataclass(frozen=True)
class PackagedVersion:
    """A version in the registry, and the folder that holds its package."""

    version: ModelVersion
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


def open_version(registry: Registry, version: ModelVersion) -> PackagedVersion:
    return PackagedVersion(version, registry.package(version))


def predict_images(model: Model, image_set: ImageSet, cache: Path) -> Predictions:
    """Return what `predict` answers for each image, refused ones included. `cache` is a folder."""
    card = model.card
    images = image_set.images
    key = fingerprint(
        file_digest(model.folder / "network.onnx"), bundle_name(), card.preprocessing, card.image_size, card.traits
    )
    readable = (images.digest != "").to_numpy()
    found = cached_rows(cache / "scores" / f"{key}.parquet", images[readable], partial(_read, model, image_set.root))
    status = np.full(len(images), UNREADABLE, object)
    logits = np.full((len(images), card.outputs), np.nan)
    if readable.any():
        status[readable] = found.status
        logits[readable] = found.logits.tolist()
    return Predictions.from_logits(card.spec, card.calibration, images, targets_of(images, card.spec), logits, status)


def _read(model: Model, root: Path, images: pd.DataFrame) -> Iterator[dict[str, object]]:
    readings = model.read_all(locate(root, image) for image in images.image)
    for reading, image in zip(progress(readings, f"Scoring {model.name}", len(images)), images.image, strict=True):
        if reading.logits is None:
            raise OcuflowError(f"{root / image}: {reading.reason}; run `dvc repro` or `dvc pull` first")
        yield {"status": reading.status, "logits": reading.logits}


def unseen_test(workspace: Workspace, task: str, versions: Sequence[PackagedVersion]) -> ImageSet:
    """Return today's test images of the patients whom none of `versions` has trained or validated on."""
    name = workspace.config.tasks[task].dataset
    dataset = workspace.config.datasets[name]
    path = workspace.dataset(name) / "manifest.parquet"
    if not path.exists():
        raise OcuflowError(f"{name} has not been validated here; run `dvc repro` or `dvc pull` first")
    manifest = pd.read_parquet(path)
    identities = read_identities(workspace, name, dataset.split)
    for version in versions:
        recorded = version.card.lineage["split"]
        rule = SplitRule(**recorded) if recorded else None
        manifest = manifest[~version.seen_images.seen_patients(manifest, identities, rule)]
    images = select(usable(manifest[manifest.split == "test"]), workspace.config.tasks[task].spec)
    return ImageSet(workspace.root / dataset.path, images)

"""A version in the registry, with its package."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ocuflow.inference.card import Card
from ocuflow.inference.model import Model
from ocuflow.packaging.seen_images import SeenImages
from ocuflow.pipeline.loading import open_package

if TYPE_CHECKING:  # MLflow is slow to import, and the evaluate stage does not need it
    from mlflow.entities.model_registry import ModelVersion

    from ocuflow.registry.store import Registry


@dataclass(frozen=True)
class Package:
    """A package's folder, whose files are read when they are first needed."""

    package: Path

    @cached_property
    def card(self) -> Card:
        return Card.read(self.package)

    @cached_property
    def seen_images(self) -> SeenImages:
        return SeenImages.read(self.package)


@dataclass(frozen=True)
class PackagedVersion(Package):
    """A version in the registry, and the folder that holds its package."""

    version: "ModelVersion"

    @cached_property
    def model(self) -> Model:
        return open_package(self.package, f"{self.version.name}/{self.version.version}")


def open_version(registry: "Registry", version: "ModelVersion") -> PackagedVersion:
    return PackagedVersion(registry.package(version), version)

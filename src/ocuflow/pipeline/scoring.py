"""Scoring registered versions as they are packaged, from the original files, on patients they have not seen."""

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
from ocuflow.core.task_spec import TaskSpec
from ocuflow.data.archives import locate
from ocuflow.data.manifest import OK, usable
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
class Cohort:
    """Images to score, and the folder that holds them."""

    root: Path
    images: pd.DataFrame


@dataclass(frozen=True)
class Contender:
    workspace: Workspace
    version: ModelVersion
    package: Path

    @cached_property
    def model(self) -> Model:
        return open_package(self.package, f"{self.version.name}/{self.version.version}")

    @cached_property
    def card(self) -> Card:
        return Card.read(self.package)

    @cached_property
    def _network_digest(self) -> str:
        return file_digest(self.package / "network.onnx")

    @cached_property
    def evidence(self) -> SeenImages:
        return SeenImages.read(self.package)

    def answers(self, spec: TaskSpec) -> bool:
        return self.card.spec == spec

    def score(self, cohort: Cohort) -> tuple[Predictions, np.ndarray]:
        """The answers for every image, so that refusing hard ones gains nothing; and which it would refuse."""
        card = self.card
        # By all that decides an answer, so that versions which share a network are run once.
        key = fingerprint(self._network_digest, bundle_name(), card.preprocessing, card.image_size, card.traits)
        memory = self.workspace.cache / "scores" / f"{key}.parquet"
        found = cached_rows(memory, cohort.images, partial(self._read, cohort.root)).reindex(
            columns=["status", "logits"]
        )
        logits = np.array(found.logits.tolist()).reshape(-1, card.outputs)
        targets, patients = targets_of(cohort.images, card.spec), cohort.images.group.to_numpy()
        predictions = Predictions.of(card.spec, self.model.card.calibration, patients, targets, logits)
        return predictions, (found.status != OK).to_numpy()

    def _read(self, root: Path, images: pd.DataFrame) -> Iterator[dict[str, object]]:
        readings = self.model.read_all(locate(root, image) for image in images.image)
        for reading, image in zip(
            progress(readings, f"Scoring {self.model.name}", len(images)), images.image, strict=True
        ):
            if reading.logits is None:
                raise OcuflowError(f"{root / image}: {reading.reason}; run `dvc repro` or `dvc pull` first")
            yield {"status": reading.status, "logits": reading.logits}


def contender(workspace: Workspace, registry: Registry, version: ModelVersion) -> Contender:
    return Contender(workspace, version, registry.package(version))


def unseen_test(workspace: Workspace, task: str, contenders: Sequence[Contender]) -> Cohort:
    """Today's test images of the patients whom none of `contenders` has trained or validated on."""
    name = workspace.config.tasks[task].dataset
    if not (path := workspace.dataset(name) / "manifest.parquet").exists():
        raise OcuflowError(f"{name} has not been validated here; run `dvc repro` or `dvc pull` first")
    manifest = pd.read_parquet(path)
    identities = read_identities(workspace, name, workspace.config.datasets[name].split)
    for one in contenders:
        rule = one.model.card.lineage["split"]
        manifest = manifest[~one.evidence.seen_patients(manifest, identities, rule and SplitRule(**rule))]
    images = select(usable(manifest[manifest.split == "test"]), workspace.config.tasks[task].spec)
    return Cohort(workspace.root / workspace.config.datasets[name].path, images)

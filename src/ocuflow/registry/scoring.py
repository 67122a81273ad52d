"""Scoring registered versions as they are packaged, from the original files, on patients they have not seen."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from filelock import FileLock
from mlflow.entities.model_registry import ModelVersion

from ocuflow.data.archives import locate
from ocuflow.data.manifest import OK, usable
from ocuflow.data.settings import SplitRule
from ocuflow.data.targets import select, targets_of
from ocuflow.errors import OcuflowError
from ocuflow.evaluation.scored import Scored
from ocuflow.frames import write_parquet
from ocuflow.registry.evidence import Evidence
from ocuflow.registry.loading import open_package
from ocuflow.registry.store import Registry
from ocuflow.runtime.model import Model
from ocuflow.runtime.question import Question
from ocuflow.terminal import progress
from ocuflow.workspace import Workspace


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
    def evidence(self) -> Evidence:
        return Evidence.read(self.package)

    def answers(self, question: Question) -> bool:
        return vars(self.model.card.question) == vars(question)

    def score(self, cohort: Cohort) -> tuple[Scored, np.ndarray]:
        """The answers for every image, so that refusing hard ones gains nothing; and which it would refuse."""
        card, memory = self.model.card, self.workspace.cache / "scores" / f"{self.version.tags['identity']}.parquet"
        with FileLock(memory.with_suffix(".lock")):  # two promotions may score one champion at once
            readings = self._read(cohort, memory)
        logits = np.array(readings.logits.tolist()).reshape(-1, card.question.outputs)
        targets, patients = targets_of(cohort.images, card.question), cohort.images.patient.to_numpy()
        return Scored.of(card.question, card.calibration, patients, targets, logits), (readings.status != OK).to_numpy()

    def _read(self, cohort: Cohort, memory: Path) -> pd.DataFrame:
        known = pd.read_parquet(memory) if memory.exists() else pd.DataFrame(columns=["digest", "status", "logits"])
        new = cohort.images[~cohort.images.digest.isin(known.digest)].drop_duplicates("digest")
        readings = self.model.read_all(locate(cohort.root, image) for image in new.image)
        rows = []
        for reading, row in zip(
            progress(readings, f"Scoring {self.model.name}", len(new)), new.itertuples(), strict=True
        ):
            if reading.logits is None:
                raise OcuflowError(f"{cohort.root / row.image}: {reading.reason}; run `dvc repro` or `dvc pull` first")
            rows.append((row.digest, reading.status, reading.logits))
        if rows:
            known = pd.concat([known, pd.DataFrame(rows, columns=known.columns)])
            write_parquet(known, memory)
        return known.set_index("digest").loc[cohort.images.digest]


def contender(workspace: Workspace, registry: Registry, version: ModelVersion) -> Contender:
    return Contender(workspace, version, registry.package(version))


def unseen_test(workspace: Workspace, task: str, contenders: Sequence[Contender]) -> Cohort:
    """Today's test images of the patients whom none of `contenders` has trained or validated on."""
    name = workspace.config.tasks[task].dataset
    if not (path := workspace.dataset(name) / "manifest.parquet").exists():
        raise OcuflowError(f"{name} has not been validated here; run `dvc repro` or `dvc pull` first")
    manifest = pd.read_parquet(path)
    for one in contenders:
        rule = one.model.card.lineage["split"]
        manifest = manifest[~one.evidence.seen_patients(manifest, rule and SplitRule(**rule))]
    images = select(usable(manifest[manifest.split == "test"]), workspace.config.tasks[task].question)
    return Cohort(workspace.root / workspace.config.datasets[name].path, images)

"""A patient in the registry: the versions that have learned from them, and the heatmaps that show them."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow
from mlflow.entities import ViewType
from mlflow.entities.model_registry import ModelVersion
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from ocuflow.core.errors import OcuflowError
from ocuflow.inference.card import Card
from ocuflow.inference.package import InvalidPackage
from ocuflow.inference.preprocessing import Preprocessing
from ocuflow.packaging.seen_images import seen_sketches
from ocuflow.pipeline.forgetting.traces import GALLERY, Traces
from ocuflow.registry.store import CHAMPION, FORGOTTEN, Registry, version_name

HEATMAPS = "heatmaps"
OWN_RUNS = "tags.`mlflow.source.name` = 'ocuflow'"


@dataclass(frozen=True)
class Versions:
    trained: list[ModelVersion] = field(default_factory=list)
    names: list[str] = field(default_factory=list)  # of those
    preprocessings: set[Preprocessing] = field(default_factory=set)  # of all versions, by which features are named


def find_versions(registry: Registry, traces: Traces) -> Versions:
    """Return the versions that have trained or validated on a patient."""
    found = Versions()
    for model in registry.client.search_registered_models(max_results=1000):
        for number, version in registry.versions(model.name).items():
            if "identity" not in version.tags:  # a server may have models that are not ocuflow's
                continue
            package = registry.package(version)
            with suppress(OcuflowError):
                found.preprocessings.add(Card.read(package).preprocessing)
            if _may_have_learned(package, traces):
                is_champion = str(number) == str(model.aliases.get(CHAMPION))
                found.trained.append(version)
                found.names.append(version_name(version) + (f" ({CHAMPION})" if is_champion else ""))
    return found


def _may_have_learned(package: Path, traces: Traces) -> bool:
    try:
        return not (traces.digests | traces.shared).isdisjoint(seen_sketches(package))
    except InvalidPackage:  # it cannot say what it has seen
        return True


def mark_versions(registry: Registry, versions: Versions, receipt: str) -> None:
    for version in versions.trained:
        receipts = {receipt, *version.tags.get(FORGOTTEN, "").split()}
        registry.client.set_model_version_tag(version.name, version.version, FORGOTTEN, " ".join(sorted(receipts)))


def runs_in_folder(registry: Path) -> list[ArtifactRepository]:
    """Return the artifacts of each run in a workspace's own registry. After a move, MLflow would name the old place."""
    folders = sorted(registry.resolve().glob("artifacts/*/*/artifacts"))
    return [get_artifact_repository(folder.as_uri()) for folder in folders]


def runs_on_server(registry: Registry) -> list[ArtifactRepository]:
    """Return the artifacts of each of ocuflow's runs. One that is deleted, or whose version is, still has its files."""
    with registry.current():
        experiments = [experiment.experiment_id for experiment in mlflow.search_experiments(ViewType.ALL)]
        runs = mlflow.search_runs(experiments, OWN_RUNS, ViewType.ALL, output_format="list")
        return [get_artifact_repository(run.info.artifact_uri) for run in runs]


def shows_them(run: ArtifactRepository, traces: Traces) -> bool:
    """Return whether a run has a gallery of heatmaps with the patient in it."""
    if not any(file.path.endswith(GALLERY) for file in run.list_artifacts(HEATMAPS)):
        return False
    with _gallery_of(run) as gallery:
        return traces.are_in(gallery)


def erase_from_gallery(run: ArtifactRepository, traces: Traces) -> None:
    """Delete a run's sheets, and then take the patient out of the gallery by which the run is found."""
    for sheet in run.list_artifacts(HEATMAPS):
        if not sheet.path.endswith(GALLERY):
            run.delete_artifacts(sheet.path)
    with _gallery_of(run) as gallery:
        traces.erase_from(gallery)
        run.log_artifact(str(gallery), HEATMAPS)


@contextmanager
def _gallery_of(run: ArtifactRepository) -> Iterator[Path]:
    with TemporaryDirectory() as scratch:
        yield Path(run.download_artifacts(f"{HEATMAPS}/{GALLERY}", scratch))

"""A patient in the registry: the versions that have learned from them, and the heatmaps that show them."""

from dataclasses import dataclass, field
from pathlib import Path

from mlflow.entities.model_registry import ModelVersion
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from ocuflow.inference.package import InvalidPackage
from ocuflow.packaging.seen_images import seen_sketches
from ocuflow.pipeline.forgetting.traces import GALLERY, Traces
from ocuflow.registry.store import CHAMPION, FORGOTTEN, Registry, version_name

HEATMAPS = "heatmaps"


@dataclass(frozen=True)
class Versions:
    trained: list[ModelVersion] = field(default_factory=list)
    names: list[str] = field(default_factory=list)  # of those
    galleries: dict[Path, ModelVersion | None] = field(default_factory=dict)  # with its version, if it is a download


def find_versions(registry: Registry, traces: Traces, artifacts: Path) -> Versions:
    """Return what the registry has of a patient. `artifacts` is a folder of runs, whose versions may be deleted."""
    found = Versions()
    galleries: dict[Path, ModelVersion | None] = {}
    for model in registry.client.search_registered_models(max_results=1000):
        for number, version in registry.versions(model.name).items():
            if _may_have_learned(registry, version, traces):
                is_champion = str(number) == str(model.aliases.get(CHAMPION))
                found.trained.append(version)
                found.names.append(version_name(version) + (f" ({CHAMPION})" if is_champion else ""))
            if traces.was_tested and _has_heatmaps(registry, version):
                pictures = registry.pictures(version)
                is_download = pictures.is_relative_to(registry.downloads)
                galleries[(pictures / HEATMAPS / GALLERY).resolve()] = version if is_download else None
    for path in artifacts.glob(f"*/*/artifacts/{HEATMAPS}/{GALLERY}"):
        galleries.setdefault(path.resolve(), None)
    found.galleries.update(
        {path: version for path, version in galleries.items() if path.exists() and traces.are_in(path)}
    )
    return found


def _may_have_learned(registry: Registry, version: ModelVersion, traces: Traces) -> bool:
    try:
        return not (traces.digests | traces.shared).isdisjoint(seen_sketches(registry.package(version)))
    except InvalidPackage:  # it cannot say what it has seen
        return True


def _has_heatmaps(registry: Registry, version: ModelVersion) -> bool:
    """Return whether there is a gallery to ask for. An imported version has none."""
    return bool(version.run_id and registry.client.list_artifacts(version.run_id, HEATMAPS))


def mark_versions(registry: Registry, versions: Versions, traces: Traces, receipt: str) -> None:
    """Tag the versions that have learned from the patient, and take the patient out of the galleries."""
    for version in versions.trained:
        receipts = {receipt, *version.tags.get(FORGOTTEN, "").split()}
        registry.client.set_model_version_tag(version.name, version.version, FORGOTTEN, " ".join(sorted(receipts)))
    for gallery, downloaded in versions.galleries.items():
        if not downloaded:
            traces.erase_from(gallery)
            continue
        with registry.current():
            stored = get_artifact_repository(registry.client.get_run(str(downloaded.run_id)).info.artifact_uri)
            for sheet in stored.list_artifacts(HEATMAPS):
                if not sheet.path.endswith(GALLERY):
                    stored.delete_artifacts(sheet.path)
            traces.erase_from(gallery)
            stored.log_artifact(str(gallery), HEATMAPS)

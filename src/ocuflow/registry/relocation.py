"""Making the registry of a workspace that was moved or copied use the artifacts that came with it.

MLflow stores absolute paths, and its API can change none of them. So a model is registered again, with the same
numbers, tags and aliases, and an experiment is set aside for a new one. Each step can be repeated after a kill.
"""

import warnings
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from mlflow import MlflowClient
from mlflow.entities import LifecycleStage, ViewType
from mlflow.entities.model_registry import ModelVersion, RegisteredModel

DRAFT = ".relocating"  # ends the name of a model that is being registered again; no task's name has a dot
LAST_VERSION = "last_version"  # a model's tag, since MLflow lists no version that has been deleted
DEFAULT_EXPERIMENT = "0"
MODEL_DEPTH = 4  # a logged model lies in EXPERIMENT/models/ID/artifacts


def local_path(uri: str) -> Path | None:
    """Return the path that a URI stands for, or None if it is on a server."""
    parts = urlsplit(uri)
    return Path(url2pathname(parts.path)) if parts.scheme in ("file", "") else None


def relocate(client: MlflowClient, artifacts: Path) -> None:
    """Point the registry's versions and future runs to `artifacts`. The caller keeps other processes out."""
    _set_experiments_aside(client, artifacts)
    _settle_drafts(client)
    for model in _models(client):
        versions = {int(found.version): found for found in client.search_model_versions(f"name = '{model.name}'")}
        if any(_new_source(client, version, artifacts) for version in versions.values()):
            _register_again(client, client.get_registered_model(model.name), versions, artifacts)


def _set_experiments_aside(client: MlflowClient, artifacts: Path) -> None:
    """Free the name of each experiment whose new runs would be written to the old place."""
    for experiment in client.search_experiments(ViewType.ALL):
        folder = local_path(experiment.artifact_location)
        is_stale = folder and folder.parent.name == artifacts.name and folder.parent != artifacts
        suffix = f" (before move, {experiment.experiment_id})"
        if not is_stale or experiment.experiment_id == DEFAULT_EXPERIMENT or experiment.name.endswith(suffix):
            continue
        if experiment.lifecycle_stage == LifecycleStage.DELETED:  # only an active one can be renamed
            client.restore_experiment(experiment.experiment_id)
        client.rename_experiment(experiment.experiment_id, experiment.name + suffix)


def _models(client: MlflowClient) -> list[RegisteredModel]:
    page = client.search_registered_models()
    models = list(page)
    while page.token:
        page = client.search_registered_models(page_token=page.token)
        models += page
    return models


def _settle_drafts(client: MlflowClient) -> None:
    """Clear up after a kill. A draft is complete only if its original has been deleted."""
    names = {model.name for model in _models(client)}
    for draft in [name for name in names if name.endswith(DRAFT)]:
        original = draft.removesuffix(DRAFT)
        if original in names:
            client.delete_registered_model(draft)
        else:
            client.rename_registered_model(draft, original)


def _new_source(client: MlflowClient, version: ModelVersion, artifacts: Path) -> str | None:
    """Return the URI of a version's files below `artifacts`, if they are there and MLflow looks elsewhere."""
    old = local_path(client.get_model_version_download_uri(version.name, version.version))
    if old is None or old.is_relative_to(artifacts):
        return None
    new = artifacts.joinpath(*old.parts[1:][-MODEL_DEPTH:])
    return new.as_uri() if new.is_dir() else None


def _register_again(
    client: MlflowClient, model: RegisteredModel, versions: dict[int, ModelVersion], artifacts: Path
) -> None:
    draft = model.name + DRAFT
    client.create_registered_model(draft, model.tags, model.description)
    highest = max(int(model.tags.get(LAST_VERSION, 0)), *versions)
    for number in range(1, highest + 1):
        if number in versions:
            _copy_version(client, versions[number], draft, artifacts)
        else:  # a deleted version's number is never given out again
            client.create_model_version(draft, artifacts.as_uri())
            client.delete_model_version(draft, str(number))
    for alias, target in model.aliases.items():
        client.set_registered_model_alias(draft, alias, target)
    client.delete_registered_model(model.name)
    client.rename_registered_model(draft, model.name)


def _copy_version(client: MlflowClient, version: ModelVersion, name: str, artifacts: Path) -> None:
    source = _new_source(client, version, artifacts)
    source = source or client.get_model_version_download_uri(version.name, version.version)
    tags = {"first_registered": str(version.creation_timestamp)} | version.tags
    copy = client.create_model_version(name, source, version.run_id, tags, version.run_link, version.description)
    if version.current_stage != copy.current_stage:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # stages are deprecated
            client.transition_model_version_stage(name, copy.version, version.current_stage)

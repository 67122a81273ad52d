"""Verdicts in the registry: as tags on a version, and in full among its run's artifacts."""

import json

from mlflow.entities.model_registry import ModelVersion

from ocuflow.core.storage import to_json
from ocuflow.evaluation.verdict import Verdict
from ocuflow.registry.lock import locked
from ocuflow.registry.store import Registry

LATEST = "verdict.latest"  # a task's tag: a version's number and the path of an artifact
WARNING = "verdict.warning"  # a champion's tag: the gates that it has failed since it won


def count_test_set_use(registry: Registry, task: str, test_set: str) -> int:
    """Count one more use of a test set, and return the total. Scoring a new version on it was a use too."""
    tag = f"consulted.{test_set}"
    with locked(registry, task):
        uses = int(registry.model(task).tags.get(tag, 0)) + 1
        registry.client.set_registered_model_tag(task, tag, uses)
    versions = registry.versions(task).values()
    return uses + sum(version.tags.get("test_set") == test_set for version in versions)


def record_verdict(registry: Registry, verdict: Verdict, latest: bool) -> None:
    """Store a verdict with its version. If it is the `latest`, reports show it from now on."""
    version = registry.version(verdict.task, verdict.version)
    artifact = f"verdicts/{verdict.test_set_uses:04d}.json"
    registry.log_text(version, to_json(verdict.as_json()), artifact)
    if verdict.version == verdict.champion:  # its other tags keep saying how it won
        _replace_tags(registry, version, (WARNING,), {WARNING: verdict.reasons} if verdict.failures else {})
    else:
        _replace_tags(registry, version, ("check.", WARNING), _tags(verdict))
    if latest:
        registry.client.set_registered_model_tag(verdict.task, LATEST, f"{verdict.version} {artifact}")


def latest_verdict(registry: Registry, task: str) -> Verdict | None:
    """Return a task's latest verdict, or None if none is marked so or its version has been deleted."""
    place = registry.model(task).tags.get(LATEST)
    if not place:
        return None
    number, artifact = place.split()
    version = registry.versions(task).get(int(number))
    if version is None:
        return None
    return Verdict.from_json(json.loads(registry.read_text(version, artifact)))


def _tags(verdict: Verdict) -> dict[str, str]:
    tags = {
        "verdict": verdict.outcome,
        "verdict.summary": verdict.summary,
        "verdict.consulted": str(verdict.test_set_uses),
    }
    for place, check in enumerate(verdict.checks):
        tags[f"check.{place:02d}"] = f"{check.outcome}: {check}"
    return tags


def _replace_tags(registry: Registry, version: ModelVersion, prefixes: tuple[str, ...], tags: dict[str, str]) -> None:
    """Set `tags`, and delete any other tag that starts with one of the `prefixes`."""
    for key in version.tags:
        if key.startswith(prefixes) and key not in tags:
            registry.client.delete_model_version_tag(version.name, version.version, key)
    for key, value in tags.items():
        registry.client.set_model_version_tag(version.name, version.version, key, value)

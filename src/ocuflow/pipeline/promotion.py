"""Running a version through its task's gates, and making it champion if it passes."""

from dataclasses import replace

from ocuflow.core.storage import read_json, to_json
from ocuflow.evaluation.gates import holds
from ocuflow.evaluation.verdict import Outcome, Verdict
from ocuflow.pipeline.gating import run_gates
from ocuflow.pipeline.scoring import PackagedVersion, open_version, unseen_test
from ocuflow.pipeline.workspace import Workspace
from ocuflow.registry.history import ChampionChanged, move_champion, withdrawn
from ocuflow.registry.lock import locked
from ocuflow.registry.store import Registry
from ocuflow.registry.tracking import test_set


def promote(
    workspace: Workspace,
    registry: Registry,
    task: str,
    which: str | int,
    *,
    force: bool = False,
    reason: str = "",
    automatic: bool = False,
    experiment: bool = False,
) -> Verdict:
    """`force` overrules failed gates. An `automatic` promotion never undoes a rollback."""
    challenger = open_version(registry, registry.version(task, which))
    number, card = int(challenger.version.version), challenger.model.card
    consulted = consult(workspace, registry, task)
    while True:
        holder = registry.champion(task)
        champion = open_version(registry, registry.version(task, holder)) if holder and holder != number else None
        checks = list(run_gates(workspace, task, challenger, champion))
        if automatic:
            versions = registry.versions(task)
            weights = {versions[n].tags.get("weights") for n in withdrawn(registry, task) if n in versions}
            checks.append(holds("never rolled back", challenger.version.tags["weights"] not in weights))
        verdict = Verdict(task, number, card.run, holder, "rejected", checks, consulted, card.caveats)
        verdict = replace(verdict, outcome=_outcome(verdict, force, experiment))
        try:
            if verdict.outcome in ("promoted", "forced"):
                move_champion(registry, task, verdict.outcome, number, holder, reason or "passed every gate")
        except ChampionChanged:
            continue  # it has a new champion to beat
        _record(registry, challenger, verdict)
        return verdict


def consult(workspace: Workspace, registry: Registry, task: str) -> int:
    """Count a look at the test set. Each version scored on it was one too."""
    dataset = workspace.config.tasks[task].dataset
    unseen_test(workspace, task, [])  # for its error, if there is no test set
    current = test_set({"dataset": dataset, **read_json(workspace.dataset(dataset) / "dataset.json")})
    with locked(registry, task):
        looks = int(registry.model(task).tags.get(f"consulted.{current}", 0)) + 1
        registry.client.set_registered_model_tag(task, f"consulted.{current}", looks)
    return looks + sum(version.tags.get("test_set") == current for version in registry.versions(task).values())


def _outcome(verdict: Verdict, force: bool, experiment: bool) -> Outcome:
    if verdict.champion == verdict.version:
        return "champion stays"
    if verdict.failures:
        return "forced" if force and not experiment else "rejected"
    return "would pass" if experiment else "promoted"


def _record(registry: Registry, challenger: PackagedVersion, verdict: Verdict) -> None:
    client, version = registry.client, challenger.version
    registry.log_text(version, to_json(verdict.as_metrics()), f"verdicts/{verdict.consulted:04d}.json")
    tags = {"verdict": verdict.outcome, "verdict.summary": verdict.summary, "verdict.consulted": verdict.consulted}
    tags |= {
        f"check.{i:02d}": f"{c.outcome}: {c.name} is {c.shown}, expected {c.limit}"
        for i, c in enumerate(verdict.checks)
    }
    if verdict.outcome == "champion stays":
        return  # its tags say how it won
    for key in {key for key in version.tags if key.startswith("check.")} - tags.keys():
        client.delete_model_version_tag(version.name, version.version, key)
    for key, value in tags.items():
        client.set_model_version_tag(version.name, version.version, key, value)

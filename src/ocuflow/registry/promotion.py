"""Running a version through its task's gates, and making it champion if it passes."""

import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from ocuflow.config import Task
from ocuflow.data.archives import Files, locate
from ocuflow.evaluation.scored import Scored
from ocuflow.evaluation.slices import slices
from ocuflow.evaluation.summary import Evaluation
from ocuflow.registry import gates
from ocuflow.registry.gates import Check, at_most, holds
from ocuflow.registry.history import ChampionChanged, move_champion, withdrawn
from ocuflow.registry.lock import locked
from ocuflow.registry.scoring import Cohort, Contender, contender, unseen_test
from ocuflow.registry.store import Registry
from ocuflow.registry.tracking import test_set
from ocuflow.registry.verdict import Outcome, Verdict
from ocuflow.storage import read_json, to_json
from ocuflow.workspace import Workspace

# Between the packaged model's probabilities and the evaluated ones. Two processors may round int8 differently.
TOLERANCE = {"fp32": 0.001, "int8": 0.05}
LATENCY_IMAGES = 15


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
    challenger = contender(workspace, registry, registry.version(task, which))
    number, card = int(challenger.version.version), challenger.model.card
    consulted = consult(workspace, registry, task)
    while True:
        holder = registry.champion(task)
        champion = (
            contender(workspace, registry, registry.version(task, holder)) if holder and holder != number else None
        )
        checks = list(_checks(workspace, task, challenger, champion))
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


def _checks(workspace: Workspace, name: str, challenger: Contender, champion: Contender | None) -> Iterator[Check]:
    task = workspace.config.tasks[name]
    rules, question = task.gates, task.question
    if not challenger.answers(question):
        yield holds("answers the task's present question", False)
        return
    cohort = unseen_test(workspace, name, [challenger])
    scored, refused = challenger.score(cohort)
    yield from gates.enough_patients(scored, rules.min_patients)
    yield from gates.floors(scored, rules.floors_for(question), rules.confidence)
    gap = _largest_gap(challenger, cohort, scored)
    yield at_most("packaged against evaluated probabilities", gap, TOLERANCE[challenger.card.precision])
    if rules.max_shortcuts is not None:
        for finding, share in _shortcuts(challenger, cohort, scored).items():
            yield at_most(f"share of {finding} heat on the rim or outside", share, rules.max_shortcuts)
    yield at_most("share of images refused", refused.mean() if len(refused) else np.nan, rules.max_refused)
    if rules.max_latency_ms:
        yield at_most("milliseconds an image", _latency(challenger, cohort), rules.max_latency_ms)
    if rules.outside:
        yield from _outside_checks(workspace, task, challenger)
    if champion and not champion.answers(question):
        yield holds("the champion answers the same question", False)
    elif champion:
        common = unseen_test(workspace, name, [challenger, champion])
        new, old = challenger.score(common)[0], champion.score(common)[0]
        if len(new) < len(scored):
            yield from (
                replace(c, name=f"{c.name}, unseen by both") for c in gates.enough_patients(new, rules.min_patients)
            )
        yield from gates.duel(new, old, slices(common.images), rules)


def _outside_checks(workspace: Workspace, task: Task, challenger: Contender) -> Iterator[Check]:
    from ocuflow.data.outside import outside_images  # the readers are slow to import

    for dataset, wanted in task.gates.outside.items():
        images = outside_images(workspace, dataset, task.question, challenger.evidence.seen.astype(str))
        checks = gates.floors(challenger.score(Cohort(*images))[0], wanted, task.gates.confidence)
        yield from (replace(check, name=f"{check.name} on {dataset}") for check in checks)


def _shortcuts(challenger: Contender, cohort: Cohort, scored: Scored) -> dict[str, float]:
    """As measured when the version was packaged; for a package of format 1, now."""
    if measured := Evaluation.read(challenger.package).heatmaps:
        return measured.shortcuts
    from ocuflow.explain.cases import Cases
    from ocuflow.explain.explainer import Explainer
    from ocuflow.explain.scores import shortcuts

    images = Files(cohort.root, cohort.images.image.tolist(), challenger.model.card.preprocessing)
    return shortcuts(Cases(Explainer(challenger.model), images, scored))


def _largest_gap(challenger: Contender, cohort: Cohort, scored: Scored) -> float:
    evidence = challenger.evidence
    evaluated = pd.DataFrame(evidence.probabilities, evidence.tested.astype(str)).groupby(level=0).first()
    shared = cohort.images.digest.isin(evaluated.index).to_numpy()
    gaps = np.abs(scored.probabilities[shared] - evaluated.loc[cohort.images.digest[shared]].to_numpy())
    return float(gaps.max()) if gaps.size else np.nan


def _latency(challenger: Contender, cohort: Cohort) -> float:
    """The median from file to answer, one image at a time."""
    times = []
    for image in cohort.images.image[:LATENCY_IMAGES]:
        start = time.perf_counter()
        challenger.model.read(locate(cohort.root, image))
        times.append(1000 * (time.perf_counter() - start))
    return float(np.median(times)) if times else np.nan


def _record(registry: Registry, challenger: Contender, verdict: Verdict) -> None:
    client, version = registry.client, challenger.version
    client.log_text(str(version.run_id), to_json(verdict.as_metrics()), f"verdicts/{verdict.consulted:04d}.json")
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

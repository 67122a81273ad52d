"""Running versions through their task's gates, and making one champion if it passes."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Literal, TypeAlias

from ocuflow.core.storage import read_json
from ocuflow.evaluation.checks import Check, holds
from ocuflow.evaluation.operating_point import OperatingPoint
from ocuflow.evaluation.verdict import Change, Outcome, Verdict
from ocuflow.packaging.provenance import is_imported
from ocuflow.pipeline.gating import change_from, run_gates
from ocuflow.pipeline.image_sets import validated_folder
from ocuflow.pipeline.versions import PackagedVersion, open_version
from ocuflow.pipeline.workspace import Workspace
from ocuflow.registry.history import ChampionChanged, move_champion, withdrawn
from ocuflow.registry.store import Registry
from ocuflow.registry.tracking import test_set
from ocuflow.registry.verdicts import count_test_set_use, record_verdict

Mode: TypeAlias = Literal["manual", "forced", "automatic", "experiment"]


def promote(
    workspace: Workspace, registry: Registry, task: str, which: str | int, *, force: bool = False, reason: str = ""
) -> Verdict:
    """Return the verdict on a version that someone has named. `force` overrules failed gates."""
    challenger = open_version(registry, registry.version(task, which))
    verdict = _challenge(workspace, registry, task, challenger, "forced" if force else "manual", reason=reason)
    record_verdict(registry, verdict, latest=True)
    return verdict


def promote_best(
    workspace: Workspace, registry: Registry, task: str, ranked: Sequence[int], *, experiment: bool = False
) -> Verdict:
    """Let versions challenge in the order given, and return the verdict on the one that passed, or else the first.

    This never undoes a rollback, and in an `experiment` it moves no alias.
    """
    mode: Mode = "experiment" if experiment else "automatic"
    verdicts: list[Verdict] = []
    for number in ranked:
        challenger = open_version(registry, registry.version(task, number))
        has_turn = all(verdict.lets_next_challenge for verdict in verdicts)
        # The champion's own weights claim no gain, so they cannot win by luck and need not wait for a turn.
        if not has_turn and change_from(_champion(registry, task), challenger) != "operating point":
            continue
        verdict = _challenge(workspace, registry, task, challenger, mode, attempt=len(verdicts) + 1)
        record_verdict(registry, verdict, latest=False)
        verdicts.append(verdict)
        if verdict.passed:
            break

    main = verdicts[-1] if verdicts[-1].passed else verdicts[0]
    others = tuple(_one_line(verdict) for verdict in verdicts if verdict is not main)
    main = replace(main, other_challengers=others, test_set_uses=verdicts[-1].test_set_uses)
    record_verdict(registry, main, latest=not experiment)
    return main


def use_test_set(workspace: Workspace, registry: Registry, task: str) -> int:
    """Count one more use of a task's present test set, and return the total."""
    dataset = workspace.config.tasks[task].dataset
    lineage = {"dataset": dataset, **read_json(validated_folder(workspace, dataset) / "dataset.json")}
    return count_test_set_use(registry, task, test_set(lineage))


def _challenge(
    workspace: Workspace,
    registry: Registry,
    task: str,
    challenger: PackagedVersion,
    mode: Mode,
    attempt: int = 1,
    reason: str = "",
) -> Verdict:
    """Run the gates, move the alias if the outcome says so, and return the verdict."""
    number = int(challenger.version.version)
    test_set_uses = use_test_set(workspace, registry, task)
    while True:
        champion = _champion(registry, task)
        champion_number = int(champion.version.version) if champion else None
        change = change_from(champion, challenger)
        checks = list(run_gates(workspace, task, challenger, champion, attempt))
        if mode in ("automatic", "experiment") and change in ("weights", "operating point"):
            checks.append(holds("rollback", "never rolled back", not _rolled_back(registry, task, challenger, change)))

        outcome = _outcome(checks, change, mode, champion)
        if outcome == "promoted" or outcome == "forced":
            try:
                move_champion(registry, task, outcome, number, champion_number, reason or "passed every gate")
            except ChampionChanged:
                continue  # it has a new champion to beat
        return Verdict(
            task=task,
            version=number,
            run=challenger.card.run,
            champion=champion_number,
            outcome=outcome,
            checks=checks,
            test_set_uses=test_set_uses,
            caveats=challenger.card.caveats,
            change=change,
            time=datetime.now(UTC).isoformat(timespec="milliseconds"),
        )


def _champion(registry: Registry, task: str) -> PackagedVersion | None:
    number = registry.champion(task)
    return open_version(registry, registry.version(task, number)) if number else None


def _rolled_back(registry: Registry, task: str, challenger: PackagedVersion, change: Change) -> bool:
    """Return whether promoting the challenger would bring back what someone has rolled back.

    That is its weights or, where the champion has those weights too, its operating point.
    """
    numbers = withdrawn(registry, task)
    for number, version in registry.versions(task).items():
        if number not in numbers or version.tags.get("weights") != challenger.version.tags["weights"]:
            continue
        if change == "weights":
            return True
        if OperatingPoint.of(open_version(registry, version).card).matches(OperatingPoint.of(challenger.card)):
            return True
    return False


def _outcome(checks: list[Check], change: Change, mode: Mode, champion: PackagedVersion | None) -> Outcome:
    if change == "nothing":
        return "champion stays"
    # An imported champion's thresholds were a person's choice, and may be the only ones that suit the site's camera.
    is_chosen = change == "operating point" and champion is not None and is_imported(champion.card)
    if (change == "package" or is_chosen) and mode in ("automatic", "experiment"):
        return "champion stays"
    if any(check.outcome == "fail" for check in checks):
        return "forced" if mode == "forced" else "rejected"
    return "would pass" if mode == "experiment" else "promoted"


def _one_line(verdict: Verdict) -> str:
    """Return a verdict's summary without the word on who is champion, which a later challenger may outdate."""
    if verdict.outcome == "rejected":
        return f"{verdict.name} was rejected: {verdict.reasons}."
    if verdict.failures:
        return f"{verdict.name}, with the champion's weights, failed: {verdict.reasons}."
    return verdict.summary

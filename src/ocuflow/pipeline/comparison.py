"""Versions of a task side by side, on the patients whom none of them has seen."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from ocuflow.core.errors import OcuflowError
from ocuflow.core.storage import read_json
from ocuflow.evaluation.bootstrap import Interval, resample
from ocuflow.evaluation.paired import delong, mcnemar
from ocuflow.pipeline.promotion import consult
from ocuflow.pipeline.scoring import PackagedVersion, open_version, predict_images, unseen_test
from ocuflow.pipeline.workspace import Workspace
from ocuflow.registry.history import Record, history
from ocuflow.registry.store import Registry

NEWEST = 4  # versions shown beside the champion, unless some are named


@dataclass(frozen=True)
class Entry:
    version: int
    run: str
    aliases: list[str]
    metrics: dict[str, Interval]
    gain: Interval | None  # in the main metric, over the reference
    delong: dict[str, float]  # p-values against the reference, by finding
    mcnemar: dict[str, float]


@dataclass(frozen=True)
class Comparison:
    task: str
    metric: str
    reference: int  # the champion, or else the first version shown
    images: int
    patients: int
    consulted: int
    versions: list[Entry]
    differences: dict[str, dict[int, str]]  # in data, code and parameters
    history: list[Record]
    caveats: list[str]


def compare(workspace: Workspace, registry: Registry, task: str, wanted: list[str]) -> Comparison:
    settings, aliases = workspace.config.tasks[task], registry.aliases(task)
    spec, champion = settings.spec, registry.champion(task)
    named = [int(registry.version(task, which).version) for which in wanted]
    numbers = sorted(set(named or [*list(registry.versions(task))[-NEWEST:], *filter(None, [champion])]))
    contenders = {number: open_version(registry, registry.version(task, number)) for number in numbers}
    others = [number for number, one in contenders.items() if one.card.spec != spec]
    if (named and others) or len(others) == len(numbers):
        raise OcuflowError(f"{task}: no version to compare answers the task's present findings, such as {others[:1]}")
    contenders = {number: one for number, one in contenders.items() if number not in others}
    cohort = unseen_test(workspace, task, list(contenders.values()))
    if cohort.images.empty:
        raise OcuflowError(f"{task}: no test patient is new to all of versions {numbers}; name fewer")

    reference = champion if champion in contenders else min(contenders)
    predictions = {number: predict_images(one.model, cohort, workspace.cache) for number, one in contenders.items()}
    figures = {number: resample(answers) for number, answers in predictions.items()}
    metric = settings.gates.metric_for(spec)

    def entry(number: int) -> Entry:
        columns = {spec.findings[i]: i for i in spec.diseases if number != reference}
        return Entry(
            version=number,
            run=contenders[number].model.card.run,
            aliases=sorted(alias for alias, version in aliases.items() if version == number),
            metrics={name: Interval.of(draws) for name, draws in figures[number].items()},
            gain=Interval.of(figures[number][metric] - figures[reference][metric]) if number != reference else None,
            delong={name: delong(predictions[number], predictions[reference], i) for name, i in columns.items()},
            mcnemar={name: mcnemar(predictions[number], predictions[reference], i) for name, i in columns.items()},
        )

    caveats = {caveat for one in contenders.values() for caveat in one.model.card.caveats}
    return Comparison(
        task=task,
        metric=metric,
        reference=reference,
        images=len(cohort.images),
        patients=cohort.images.patient.nunique(),
        consulted=consult(workspace, registry, task),
        versions=[entry(number) for number in contenders],
        differences=_differences(contenders),
        history=history(registry, task),
        caveats=sorted(caveats) + [f"Version {number} answers other findings and is left out." for number in others],
    )


def _differences(contenders: dict[int, PackagedVersion]) -> dict[str, dict[int, Any]]:
    def settings(one: PackagedVersion) -> pd.Series:
        card, images = one.model.card, read_json(one.package / "evaluation.json")["images"]
        return pd.json_normalize(card.lineage | {"preprocess": vars(card.preprocessing), "images": images}).iloc[0]

    table = pd.DataFrame({number: settings(one).map(str) for number, one in contenders.items()}).fillna("")
    return table[table.nunique(axis=1) > 1].to_dict("index")

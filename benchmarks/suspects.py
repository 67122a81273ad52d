"""How many planted wrong labels `data suspects` finds: python benchmarks/suspects.py WORKSPACE TASK [--share 0.05]

The task must be multi-label, and labelled by `dvc repro`. Wrong labels of one kind are planted in a copy of its
training split, and the folds are trained on those. The other kinds are planted afterwards and judged by the same
networks, which an image's own label never reaches. The workspace gains only checkpoints and features.
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from ocuflow.core.storage import fingerprint
from ocuflow.core.task_spec import TaskSpec
from ocuflow.data.manifest import indicators, join
from ocuflow.data.task import TaskData
from ocuflow.pipeline.suspects import choose_judge, out_of_fold_logits, rank_labels
from ocuflow.pipeline.workspace import Workspace

TOP = 0.1
REPEATS = 5

Cells = tuple[str, str]  # an image's `labels` and `unknown`
Mistake = Callable[[pd.Series, pd.DataFrame, TaskSpec, np.random.Generator], Cells]


def findings_in(labels: str, spec: TaskSpec) -> set[str]:
    return set(labels.split(";")) & set(spec.findings)


def with_findings(eye: pd.Series, diseases: set[str], spec: TaskSpec) -> Cells:
    """Return an eye's labels with these diseases. Its auxiliary labels stay unless it has lost a disease."""
    has_lost_one = not findings_in(eye.labels, spec) - {spec.against} <= diseases
    auxiliary = set() if has_lost_one else set(eye.labels.split(";")) - set(spec.findings)
    return join(sorted((diseases or {str(spec.against)}) | auxiliary)), "" if has_lost_one else eye.unknown


def another_eyes(eye: pd.Series, train: pd.DataFrame, spec: TaskSpec, random: np.random.Generator) -> Cells:
    while True:
        other = train.iloc[random.integers(len(train))]
        if findings_in(other.labels, spec) != findings_in(eye.labels, spec):
            return other.labels, other.unknown


def one_flipped(eye: pd.Series, train: pd.DataFrame, spec: TaskSpec, random: np.random.Generator) -> Cells:
    flipped = spec.findings[random.choice(spec.diseases)]
    return with_findings(eye, (findings_in(eye.labels, spec) - {spec.against}) ^ {flipped}, spec)


def health_turned(eye: pd.Series, train: pd.DataFrame, spec: TaskSpec, random: np.random.Generator) -> Cells:
    is_healthy = spec.against in findings_in(eye.labels, spec)
    return another_eyes(eye, train, spec, random) if is_healthy else with_findings(eye, set(), spec)


def any_other_class(eye: pd.Series, train: pd.DataFrame, spec: TaskSpec, random: np.random.Generator) -> Cells:
    others = [finding for finding in spec.findings if finding not in findings_in(eye.labels, spec)]
    return str(random.choice(others)), ""


MISTAKES: dict[str, Mistake] = {
    "Another eye's different labels": another_eyes,
    "One finding flipped": one_flipped,
    "Healthy for diseased, or the reverse": health_turned,
    "Any other single finding": any_other_class,
}


def planted(data: TaskData, mistake: Mistake, share: float, seed: int) -> TaskData:
    """Return the data with wrong labels for a share of its training images, which the column `is_wrong` marks."""
    random = np.random.default_rng(seed)
    images = data.images.assign(is_wrong=False)
    train = images[(images.split == "train") & indicators(images.labels, data.info.spec.findings).any(axis=1)]
    for row in random.choice(train.index, round(share * len(train)), replace=False):
        images.loc[row, ["labels", "unknown"]] = mistake(train.loc[row], train, data.info.spec, random)
        images.loc[row, "is_wrong"] = True
    return TaskData(replace(data.info, data_hash=fingerprint(images.labels.tolist())), images)


def found(data: TaskData, logits: np.ndarray) -> float:
    """Return the share of the planted labels that are at the top of the ranking."""
    is_wrong = rank_labels(data, logits).is_wrong
    return is_wrong.head(round(TOP * len(is_wrong))).sum() / is_wrong.sum()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("task")
    parser.add_argument("--share", type=float, default=0.05)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    workspace = Workspace(options.workspace.resolve())
    data = TaskData.read(workspace.task(options.task))
    trained_on = planted(data, another_eyes, options.share, options.seed)
    run = choose_judge(workspace.config, options.task)
    logits = out_of_fold_logits(workspace, trained_on, options.task, run)
    count = trained_on.images.is_wrong.sum()
    print(
        f"\nOf the {count} wrong labels that the folds trained on, the top tenth has {found(trained_on, logits):.0%}."
    )
    print(f"\n| Planted afterwards, {REPEATS} times | In the top tenth | Range |\n|---|---|---|")
    for name, mistake in MISTAKES.items():
        seeds = range(options.seed + 100, options.seed + 100 + REPEATS)
        shares = [found(planted(data, mistake, options.share, seed), logits) for seed in seeds]
        print(f"| {name} | {np.mean(shares):.0%} | {min(shares):.0%} to {max(shares):.0%} |")


if __name__ == "__main__":
    main()

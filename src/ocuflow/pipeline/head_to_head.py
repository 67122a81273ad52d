"""A challenger beside the champion that it met, for the report."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ocuflow.data.archives import locate
from ocuflow.evaluation.intervals import Interval, estimates, gain
from ocuflow.evaluation.predictions import Predictions
from ocuflow.evaluation.within_sources import within_sources
from ocuflow.explain.overlays import encode_jpeg, shrink_to_fit
from ocuflow.inference.decoding.images import decode
from ocuflow.pipeline.gating import task_confounds
from ocuflow.pipeline.image_sets import unseen_test
from ocuflow.pipeline.scoring import predict_images
from ocuflow.pipeline.versions import open_version
from ocuflow.pipeline.workspace import Workspace
from ocuflow.registry.store import Registry

DISAGREEMENTS_SHOWN = 10
PHOTO_SIDE = 768
CONFIDENCE = 0.95


@dataclass(frozen=True)
class Disagreement:
    """An image and finding on which just one of two models is right."""

    image: str  # which reaches only the local page
    photo: bytes
    finding: str
    present: bool
    challenger_is_right: bool
    challenger: float  # its probability
    champion: float


@dataclass(frozen=True)
class HeadToHead:
    challenger: int
    champion: int
    images: int
    patients: int
    won: int  # disagreements in which the challenger is right
    lost: int
    metrics: dict[str, list[Interval]]  # the challenger's, the champion's and the gain
    disagreements: list[Disagreement]


def head_to_head(
    workspace: Workspace, registry: Registry, task: str, challenger: int, champion: int
) -> HeadToHead | None:
    """Return the comparison of two versions on today's test set, or None if they cannot be compared."""
    settings = workspace.config.tasks[task]
    spec = settings.spec
    pair = [open_version(registry, registry.version(task, number)) for number in (challenger, champion)]
    if any(version.card.spec != spec for version in pair):
        return None
    test_set = unseen_test(workspace, task, pair)
    if test_set.images.empty:
        return None
    confounds = task_confounds(workspace, task)
    new = within_sources(predict_images(pair[0].model, test_set, workspace.cache), confounds)
    old = within_sources(predict_images(pair[1].model, test_set, workspace.cache), confounds)
    if not len(new):
        return None

    is_disease = np.isin(np.arange(len(spec.findings)), spec.diseases)
    disagree = (new.correct != old.correct) & is_disease
    return HeadToHead(
        challenger=challenger,
        champion=champion,
        images=len(new),
        patients=len(set(new.patients)),
        won=int(new.correct[disagree].sum()),
        lost=int(old.correct[disagree].sum()),
        metrics=_metrics(new, old, [settings.gates.metric_for(spec), "sensitivity", "specificity", "missed", "review"]),
        disagreements=_widest_disagreements(new, old, disagree, test_set.root),
    )


def _metrics(new: Predictions, old: Predictions, names: list[str]) -> dict[str, list[Interval]]:
    ours = estimates(new, names, CONFIDENCE)
    theirs = estimates(old, names, CONFIDENCE)
    metrics = {}
    for name in names:
        metrics[name] = [ours[name].interval, theirs[name].interval, gain(ours[name], theirs[name], CONFIDENCE)]
    return metrics


def _widest_disagreements(new: Predictions, old: Predictions, disagree: np.ndarray, root: Path) -> list[Disagreement]:
    gaps = np.abs(new.y_score - old.y_score)[disagree]
    widest = np.argsort(-gaps, kind="stable")[:DISAGREEMENTS_SHOWN]
    found = []
    for row, column in np.argwhere(disagree)[widest]:
        image = new.images.image[row]
        pixels = decode(locate(root, image), PHOTO_SIDE).pixels
        disagreement = Disagreement(
            image=image,
            photo=encode_jpeg(shrink_to_fit(pixels, PHOTO_SIDE)),
            finding=new.spec.findings[column],
            present=new.y_true[row, column] == 1,
            challenger_is_right=new.correct[row, column],
            challenger=new.probabilities[row, column],
            champion=old.probabilities[row, column],
        )
        found.append(disagreement)
    return found

"""A challenger beside the champion that it met, for the report."""

from typing import Any

import numpy as np

from ocuflow.core.task_spec import UNKNOWN
from ocuflow.data.archives import locate
from ocuflow.evaluation.bootstrap import Interval, resample
from ocuflow.explain.overlays import encode_jpeg
from ocuflow.inference.preprocessing import resize
from ocuflow.pipeline.scoring import open_version, predict_images, unseen_test
from ocuflow.pipeline.workspace import Workspace
from ocuflow.registry.store import Registry

SHOWN = 10
SIDE = 256


def compare_to_champion(
    workspace: Workspace, registry: Registry, task: str, challenger: int, champion: int
) -> dict[str, Any] | None:
    """The comparison that the gates made, from the answers that they left. None if the two cannot be compared."""
    settings = workspace.config.tasks[task]
    pair = [open_version(registry, registry.version(task, number)) for number in (challenger, champion)]
    if not all(one.card.spec == settings.spec for one in pair):
        return None
    if (cohort := unseen_test(workspace, task, pair)).images.empty:
        return None
    new, old = (predict_images(one.model, cohort, workspace.cache) for one in pair)
    names = dict.fromkeys([settings.gates.metric_for(new.spec), "sensitivity", "specificity"])
    ours, theirs = resample(new, names), resample(old, names)
    differ = (new.y_pred != old.y_pred) & (new.y_true != UNKNOWN)
    differ[:, [column for column in range(differ.shape[1]) if column not in new.spec.diseases]] = False
    won = differ & (new.y_pred == (new.y_true == 1))
    widest = np.argsort(-np.abs(new.probabilities - old.probabilities)[differ], kind="stable")[:SHOWN]
    return {
        "challenger": challenger,
        "champion": champion,
        "images": len(new),
        "patients": len(set(new.patients)),
        "won": int(won.sum()),
        "lost": int((differ & ~won).sum()),
        "metrics": {n: [Interval.of(draws) for draws in (ours[n], theirs[n], ours[n] - theirs[n])] for n in names},
        "cases": [
            {
                "photo": encode_jpeg(
                    resize(pair[0].model.frame(locate(cohort.root, cohort.images.image[row])).pixels, SIDE)
                ),
                "finding": new.spec.findings[column],
                "truth": new.y_true[row, column] == 1,
                "won": won[row, column],
                "new": new.probabilities[row, column],
                "old": old.probabilities[row, column],
            }
            for row, column in np.argwhere(differ)[widest]
        ],
    }

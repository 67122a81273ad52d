"""Compare a task's new images with its champion's training data. Run by the retraining flow; it stops nothing."""

import numpy as np
import pandas as pd

from ocuflow.core.parallel import parallel_map
from ocuflow.core.storage import write_json
from ocuflow.core.task_spec import UNKNOWN
from ocuflow.data.archives import locate
from ocuflow.data.targets import targets_of
from ocuflow.data.task import TaskData
from ocuflow.evaluation.drift import MIN_PATIENTS, Sample, drift, image_statistics
from ocuflow.explain.cams import embeddings
from ocuflow.explain.explainer import Explainer
from ocuflow.pipeline.loading import open_registry, user_networks
from ocuflow.pipeline.scoring import open_version
from ocuflow.pipeline.workspace import Workspace
from ocuflow.training.hardware import choose_hardware

MAX_PATIENTS = 300
BATCH = 8


def run(workspace: Workspace, name: str) -> None:
    text, rows = _compare(workspace, name)
    write_json(workspace.cache / "drift" / f"{name}.json", {"text": f"{name}: {text}", "rows": rows})


def _compare(workspace: Workspace, name: str) -> tuple[str, list[dict[str, object]]]:
    registry, data = open_registry(workspace), TaskData.read(workspace.task(name))
    if not (registry.find(name) and registry.champion(name)):
        return "no champion to compare new images with.", []
    champion = open_version(registry, registry.version(name, "champion"))
    seen, tested = (
        data.images.digest.isin(digests.astype(str))
        for digests in (champion.seen_images.seen, champion.seen_images.tested)
    )
    old, new = (
        data.images[rows].sample(frac=1, random_state=0).drop_duplicates("patient").head(MAX_PATIENTS)
        for rows in (seen, ~seen & ~tested)
    )
    if min(len(old), len(new)) < MIN_PATIENTS:
        return f"{len(new)} patients with new images and {len(old)} with old ones are too few to judge drift.", []
    model, root = champion.model, workspace.root / workspace.config.datasets[data.info.dataset].path
    network, spec = Explainer(model, user_networks=user_networks(workspace)).network, data.info.spec

    def describe(images: pd.DataFrame) -> Sample:
        pictures = list(parallel_map(lambda image: model.network_input(model.frame(locate(root, image))), images.image))
        with choose_hardware().autocast():
            batches = (np.stack(pictures[start : start + BATCH]) for start in range(0, len(pictures), BATCH))
            embedded = np.concatenate([embeddings(network, batch) for batch in batches])
        labels = pd.DataFrame(targets_of(images, spec), columns=spec.findings).replace(UNKNOWN, np.nan)
        return Sample(pd.DataFrame(map(image_statistics, pictures)), embedded, labels)

    rows = drift(describe(old), describe(new))
    drifted = "; ".join(str(row["signal"]) for row in rows if row["drifted"])
    return f"{f'drift in {drifted}' if drifted else 'no drift found'} ({len(new)} new patients, {len(old)} old).", rows

"""Compare a task's new or unlabelled images with its champion's training data. It stops no retraining."""

from collections.abc import Callable
from dataclasses import asdict

import numpy as np
import pandas as pd

from ocuflow.core.parallel import parallel_map
from ocuflow.core.storage import write_json
from ocuflow.core.task_spec import UNKNOWN, TaskSpec
from ocuflow.data.archives import locate
from ocuflow.data.manifest import UNLABELLED, causes, join
from ocuflow.data.targets import targets_of
from ocuflow.data.task import TaskData
from ocuflow.evaluation.drift import MIN_PATIENTS, Sample, Signal, detect_drift, summarise
from ocuflow.features.graphs import CachedNetwork, with_feature_cache
from ocuflow.inference.model import Model
from ocuflow.pipeline.datasets.parts import read_parts, task_manifest
from ocuflow.pipeline.image_sets import image_root
from ocuflow.pipeline.loading import open_registry, user_networks
from ocuflow.pipeline.versions import open_version
from ocuflow.pipeline.workspace import Workspace
from ocuflow.records.appearance import APPEARANCE, describe_appearance

MAX_PATIENTS = 300
BATCH_SIZE = 8


def run(workspace: Workspace, name: str) -> None:
    summary, signals = _compare(workspace, name)
    report = {"text": f"{name}: {summary}", "rows": [asdict(signal) for signal in signals]}
    write_json(workspace.cache / "drift" / f"{name}.json", report)


def _compare(workspace: Workspace, name: str) -> tuple[str, list[Signal]]:
    """Return a sentence on the task's drift, and the signals that were tested, if any could be."""
    registry = open_registry(workspace)
    if not (registry.find(name) and registry.champion(name)):
        return "no champion to compare new images with.", []
    champion = open_version(registry, registry.version(name, "champion"))
    data = TaskData.read(workspace.task(name))
    is_seen = data.images.digest.isin(champion.seen_images.seen.astype(str))
    images = pd.concat([data.images, _unlabelled(workspace, name, data.info.spec)], ignore_index=True)
    is_known = images.digest.isin(np.concatenate([champion.seen_images.seen, champion.seen_images.tested]).astype(str))
    old = _one_per_patient(data.images[is_seen])
    new = _one_per_patient(images[~is_known])
    if min(len(old), len(new)) < MIN_PATIENTS:
        return f"{len(new)} patients with new images and {len(old)} with old ones are too few to judge drift.", []

    model = champion.model
    embed = _embedder(workspace, model)
    folder = image_root(workspace, data)
    spec = data.info.spec

    def read(image: str) -> tuple[np.ndarray, np.ndarray]:
        framed = model.frame(locate(folder, image))
        return model.network_input(framed), describe_appearance(framed)

    def sample_of(images: pd.DataFrame) -> Sample:
        inputs, appearances = zip(*parallel_map(read, images.image), strict=True)
        statistics = pd.DataFrame(appearances, columns=APPEARANCE)
        labels = pd.DataFrame(targets_of(images, spec), columns=spec.findings).replace(UNKNOWN, np.nan)
        return Sample(statistics, embed(list(inputs)), labels)

    signals = detect_drift(sample_of(old), sample_of(new))
    return f"{summarise(signals)} ({len(new)} new patients, {len(old)} old).", signals


def _unlabelled(workspace: Workspace, task: str, spec: TaskSpec) -> pd.DataFrame:
    """Return the readable images of a task's datasets that nobody has labelled, with every finding unknown."""
    parts = read_parts(workspace, task)
    manifest = task_manifest(workspace, parts)
    rows = manifest[(causes(manifest) == UNLABELLED) & (manifest.width != "")]
    return rows.assign(labels="", unknown=join(spec.findings), group=rows.group.where(rows.patient != "", rows.digest))


def _one_per_patient(images: pd.DataFrame) -> pd.DataFrame:
    """Return one random image each of up to MAX_PATIENTS random patients."""
    return images.sample(frac=1, random_state=0).drop_duplicates("group").head(MAX_PATIENTS)


def _embedder(workspace: Workspace, model: Model) -> Callable[[list[np.ndarray]], np.ndarray]:
    """Return a function from network inputs to their embeddings. Those of a frozen encoder come from its cache."""
    cached = with_feature_cache(model, workspace.cache).network
    if isinstance(cached, CachedNetwork):
        return lambda inputs: np.stack(list(parallel_map(cached.embedding, inputs)))

    from ocuflow.explain.cams import embeddings  # PyTorch is slow to import
    from ocuflow.explain.explainer import Explainer
    from ocuflow.training.hardware import choose_hardware

    network = Explainer(model, user_networks=user_networks(workspace)).network

    def embed(inputs: list[np.ndarray]) -> np.ndarray:
        parts = []
        with choose_hardware().autocast():
            for start in range(0, len(inputs), BATCH_SIZE):
                parts.append(embeddings(network, np.stack(inputs[start : start + BATCH_SIZE])))
        return np.concatenate(parts)

    return embed

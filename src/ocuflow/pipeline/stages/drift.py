"""Compare a task's new or unlabelled images with its champion's training data. It stops no retraining."""

from collections.abc import Callable
from dataclasses import asdict

import numpy as np
import pandas as pd

from ocuflow.core.devices import trained_model_device
from ocuflow.core.parallel import parallel_map
from ocuflow.core.storage import write_json
from ocuflow.core.task_spec import UNKNOWN, TaskSpec
from ocuflow.data.archives import locate
from ocuflow.data.inspection import inspect_images
from ocuflow.data.manifest import UNLABELLED, causes, join
from ocuflow.data.targets import targets_of
from ocuflow.data.task import TaskData
from ocuflow.evaluation.drift import MIN_PATIENTS, Sample, Signal, detect_drift, summarise
from ocuflow.features.graphs import CachedNetwork, with_feature_cache
from ocuflow.inference import people
from ocuflow.inference.decoding.images import ImageSource
from ocuflow.inference.model import Model
from ocuflow.pipeline.datasets.parts import read_manifest
from ocuflow.pipeline.datasets.records import read_files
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
    spec = data.info.spec
    labelled = data.images.assign(folder=image_root(workspace, data))
    images = pd.concat([labelled, *(_unlabelled(workspace, dataset, spec) for dataset in data.info.datasets)])
    seen = champion.seen_images.seen.astype(str)
    tested = champion.seen_images.tested.astype(str)
    old = _one_per_patient(labelled[labelled.digest.isin(seen)])
    new = _one_per_patient(images[~images.digest.isin([*seen, *tested])])
    if min(len(old), len(new)) < MIN_PATIENTS:
        return f"{len(new)} patients with new images and {len(old)} with old ones are too few to judge drift.", []

    model = champion.model
    embed = _embedder(workspace, model)

    def read(source: ImageSource) -> tuple[np.ndarray, np.ndarray]:
        framed = model.frame(source)
        return model.network_input(framed), describe_appearance(framed)

    def sample_of(images: pd.DataFrame) -> Sample:
        inputs, appearances = zip(*parallel_map(read, map(locate, images.folder, images.image)), strict=True)
        statistics = pd.DataFrame(appearances, columns=APPEARANCE)
        labels = pd.DataFrame(targets_of(images, spec), columns=spec.findings).replace(UNKNOWN, np.nan)
        return Sample(statistics, embed(list(inputs)), labels)

    signals = detect_drift(sample_of(old), sample_of(new))
    return f"{summarise(signals)} ({len(new)} new patients, {len(old)} old).", signals


def _unlabelled(workspace: Workspace, dataset: str, spec: TaskSpec) -> pd.DataFrame:
    """Return a dataset's readable images whose labels are empty, and a sample of those that its table does not list."""
    manifest = read_manifest(workspace, dataset)
    source = read_files(workspace, dataset)
    settings = workspace.config.datasets[dataset]
    unlisted = pd.DataFrame({"image": source.unlisted}, dtype=str)
    unlisted = unlisted.sample(min(len(unlisted), 2 * MAX_PATIENTS), random_state=0)
    found = inspect_images(source.root, unlisted.image.tolist(), settings.modality, None).metadata
    unlisted = unlisted.join(found[["digest", "width"]], on="image")
    unlisted["patient"] = people.identify(unlisted[["image"]], settings.layout.patient_pattern).patient

    rows = pd.concat([manifest[causes(manifest) == UNLABELLED], unlisted])
    rows = rows[rows.width.fillna("") != ""]
    groups = f"unlabelled {dataset} " + rows.patient.where(rows.patient != "", rows.digest)
    return rows.assign(folder=source.root, group=groups, labels="", unknown=join(spec.findings))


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
        with choose_hardware(trained_model_device(model.card.lineage)).autocast():
            for start in range(0, len(inputs), BATCH_SIZE):
                parts.append(embeddings(network, np.stack(inputs[start : start + BATCH_SIZE])))
        return np.concatenate(parts)

    return embed

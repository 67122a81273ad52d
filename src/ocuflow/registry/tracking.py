"""Logging an evaluated run to MLflow, and registering it once."""

import re
import time
import warnings
from importlib.metadata import version as library_version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import mlflow
import numpy as np
import pandas as pd
from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param
from mlflow.entities.model_registry import ModelVersion
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, Schema

from ocuflow.core.storage import file_digest, fingerprint
from ocuflow.evaluation.summary import Evaluation
from ocuflow.inference import REQUIREMENTS
from ocuflow.inference.card import Card
from ocuflow.inference.model import COLUMNS
from ocuflow.inference.package import WEIGHTS
from ocuflow.packaging.bundle import write_bundle
from ocuflow.packaging.provenance import IMPORTED, is_imported, tested_on
from ocuflow.registry.lock import locked
from ocuflow.registry.relocation import LAST_VERSION
from ocuflow.registry.store import Registry

MAX_NOTE = 4900  # characters, within what MLflow takes
MAX_KEY = 250
TYPES = {"string": "string", "float64": "double", "boolean": "boolean"}
SIGNATURE = ModelSignature(
    Schema([ColSpec("binary", "image"), ColSpec("string", "name", required=False)]),
    Schema([ColSpec(TYPES[dtype], name, required=False) for name, dtype in COLUMNS.items()]),
)

# The only true examples of input are patients' images.
warnings.filterwarnings("ignore", message=".*An input example was not provided")


def register(registry: Registry, folder: Path, experiment: str | None = None) -> ModelVersion:
    """Return the version of the model in an evaluate stage's `folder`, which is made now unless it exists."""
    package = folder / "package"
    card = Card.read(package)
    tags = _tags(card, file_digest(package / WEIGHTS))
    if experiment:
        tags["experiment"] = experiment

    with locked(registry, card.task):
        if not registry.find(card.task):
            description = f"{card.spec.kind}: {', '.join(card.spec.findings)}. {' '.join(card.caveats)}"
            registry.client.create_registered_model(card.task, {"sample": tags["sample"]}, description)
        experiment_id = registry.experiment(card.task)
    version = _same_version(registry, card.task, tags) or _new_version(registry, experiment_id, folder, card, tags)
    registry.number_package(registry.version(card.task, version.version))
    if not experiment:
        registry.client.set_registered_model_alias(card.task, card.run, version.version)
    return registry.version(card.task, version.version)


def find_version(registry: Registry, task: str, package: Path) -> ModelVersion | None:
    """Return the task's version that has a package's weights, data and settings, if there is one."""
    if not registry.find(task):
        return None
    return _same_version(registry, task, _tags(Card.read(package), file_digest(package / WEIGHTS)))


def _same_version(registry: Registry, task: str, tags: dict[str, str]) -> ModelVersion | None:
    for version in registry.versions(task).values():
        if version.tags.get("identity") == tags["identity"]:
            return version
    return None


def _new_version(
    registry: Registry, experiment_id: str, folder: Path, card: Card, tags: dict[str, str]
) -> ModelVersion:
    """Upload the model and return its version, or the one that another process has made of it meanwhile."""
    evaluation = Evaluation.read(folder / "package")
    score = f"Test {evaluation.metric} {evaluation.test[evaluation.metric]}"
    description = f"{card.architecture} at {card.image_size} px. {score}. {' '.join(card.caveats)}"
    with registry.current():
        with mlflow.start_run(experiment_id=experiment_id, run_name=card.run) as run:
            run_id = run.info.run_id
            _log_run(registry.client, run_id, folder, card, evaluation, tags)
            model_id = _log_model(folder / "package")
            registry.client.log_batch(run_id, metrics=_metrics(evaluation))
        with locked(registry, card.task):
            version = _same_version(registry, card.task, tags)
            if version:
                return version
            version = registry.client.create_model_version(
                card.task, f"models:/{model_id}", run_id, tags, description=description, model_id=model_id
            )
            registry.client.set_registered_model_tag(card.task, LAST_VERSION, version.version)
    registry.number_package(version, folder / "package")
    return version


def _tags(card: Card, weights_digest: str) -> dict[str, str]:
    """Return a version's tags. `identity` covers its weights, data and settings, and no code."""
    keys = "git_commit", "git_uncommitted", "code_hash", "data_hash", "sample"
    tags = {key: str(card.lineage[key]).lower() for key in keys}
    tested = tested_on(card)
    origin = [tested["checksum"], tested["data_hash"]] if is_imported(card) else tested["data_hash"]
    return tags | {
        "run": card.run,
        "libraries": " ".join(f"{name}=={version}" for name, version in card.lineage["libraries"].items()),
        "format": str(card.format),
        "test_set": test_set(tested),
        "weights": weights_digest,
        "identity": fingerprint(weights_digest, vars(card) | {"lineage": origin}),
    }


def test_set(lineage: dict[str, object]) -> str:
    """Return a name for the test set. Its patients stay, and grow in number, while the dataset and split rule do."""
    return fingerprint(lineage["dataset"], lineage["split"])


def _log_run(
    client: MlflowClient, run_id: str, folder: Path, card: Card, evaluation: Evaluation, tags: dict[str, str]
) -> None:
    """Log the active run's tags, parameters, datasets and figures."""
    readme = folder / "package" / "README.md"
    run_tags = {
        "mlflow.source.git.commit": tags["git_commit"],
        "mlflow.source.name": "ocuflow",
        "mlflow.note.content": readme.read_text(encoding="utf-8")[:MAX_NOTE],
        "hardware": card.lineage["hardware"],
    }
    mlflow.set_tags(tags | run_tags)
    # Someone else's parameters stay in the package, since MLflow may not take their names.
    parameters = {IMPORTED: tested_on(card)} if is_imported(card) else card.lineage["parameters"]
    client.log_batch(run_id, params=params_for(parameters | {"preprocess": vars(card.preprocessing)}))
    client.log_inputs(run_id, [_dataset(card, split, count) for split, count in evaluation.images.items()])
    for name in "figures", "heatmaps":
        client.log_artifacts(run_id, str(folder / name), name)
    client.log_artifact(run_id, str(readme))


def _log_model(package: Path) -> str:
    """Log a package in the active run, with the code that MLflow's loader needs, and return the model's ID."""
    with TemporaryDirectory() as scratch:
        bundle = write_bundle(Path(scratch))
        logged = mlflow.pyfunc.log_model(
            name="model",
            loader_module=f"{bundle.name}.inference.pyfunc",
            data_path=str(package),
            code_paths=[str(bundle)],
            signature=SIGNATURE,
            pip_requirements=[f"{name}=={library_version(name)}" for name in ("mlflow", *REQUIREMENTS)],
        )
    return logged.model_id


def _dataset(card: Card, split: str, images: int) -> DatasetInput:
    name = f"{tested_on(card)['dataset']} {split}"
    digest = tested_on(card)["data_hash"]
    dataset = Dataset(name, digest, "code", '{"tags": {}}', profile=f'{{"num_rows": {images}}}')
    return DatasetInput(dataset, [InputTag("mlflow.data.context", split)])


def _metrics(evaluation: Evaluation) -> list[Metric]:
    points = [(f"val/{key}", value, 0) for key, value in evaluation.validation.items()]
    for key, estimate in evaluation.test.items():
        points.append((f"test/{key}", estimate.value, 0))
        points.append((f"test_low/{key}", estimate.low, 0))
        points.append((f"test_high/{key}", estimate.high, 0))
    points += [(f"heatmaps/{key}", value, 0) for key, value in evaluation.heatmaps.metrics.items()]
    for epoch in evaluation.history:
        points += [(f"epoch/{key}", value, int(epoch["epoch"])) for key, value in epoch.items() if key != "epoch"]
    return metrics_for(points)


def params_for(parameters: dict[str, Any]) -> list[Param]:
    """Return nested parameters as MLflow's, with dots in their keys."""
    return [Param(_key(key), str(value)) for key, value in pd.json_normalize(parameters).iloc[0].items()]


def metrics_for(points: list[tuple[str, float, int]]) -> list[Metric]:
    """Return each key, value and step as MLflow's metric, leaving out the values that are not finite."""
    now = int(time.time() * 1000)
    return [Metric(_key(key), value, now, step) for key, value, step in points if np.isfinite(value)]


def _key(name: str) -> str:
    """Return a key that MLflow takes. Other characters become their code, so that two labels stay two."""
    head, *rest = name.split("/", 2)
    escaped = [re.sub(r"[^\w -]", lambda found: f"_{ord(found[0]):x}", part) for part in rest]
    return "/".join([head, *escaped])[:MAX_KEY]

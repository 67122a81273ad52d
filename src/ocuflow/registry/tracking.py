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
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param
from mlflow.entities.model_registry import ModelVersion
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, Schema

from ocuflow.core.storage import file_digest, fingerprint
from ocuflow.evaluation.summary import Evaluation
from ocuflow.inference import REQUIREMENTS
from ocuflow.inference.card import Card
from ocuflow.inference.model import COLUMNS
from ocuflow.packaging.bundle import bundle_name, write_bundle
from ocuflow.registry.lock import locked
from ocuflow.registry.store import Registry

TYPES = {"string": "string", "float64": "double", "boolean": "boolean"}
SIGNATURE = ModelSignature(
    Schema([ColSpec("binary", "image"), ColSpec("string", "name", required=False)]),
    Schema([ColSpec(TYPES[dtype], name, required=False) for name, dtype in COLUMNS.items()]),
)

# The only true examples of input are patients' images.
warnings.filterwarnings("ignore", message=".*An input example was not provided")


def register(registry: Registry, folder: Path, experiment: str | None = None) -> ModelVersion:
    """The version of the model in an evaluate stage's `folder`, made now unless it exists."""
    client, card, evaluation = registry.client, Card.read(folder / "package"), Evaluation.read(folder / "package")
    weights = file_digest(folder / "package" / "weights.safetensors")
    identity = fingerprint(weights, vars(card) | {"lineage": card.lineage["data_hash"]})
    tags = _tags(card) | {"identity": identity, "weights": weights} | ({"experiment": experiment} if experiment else {})

    def existing() -> ModelVersion | None:
        return next((v for v in registry.versions(card.task).values() if v.tags.get("identity") == identity), None)

    with locked(registry, card.task):
        if not registry.find(card.task):
            about = f"{card.spec.kind}: {', '.join(card.spec.findings)}. {' '.join(card.caveats)}"
            client.create_registered_model(card.task, {"sample": tags["sample"]}, about)
        registry.experiment(card.task)
    if not (version := existing()):
        run_id, model_id = _log_run(registry, folder, card, evaluation, tags)
        with locked(registry, card.task):
            if not (version := existing()):
                about = f"{card.architecture} at {card.image_size} px. Test {evaluation.metric}"
                about += f" {evaluation.test[evaluation.metric]}. {' '.join(card.caveats)}"
                with registry.current():
                    version = client.create_model_version(
                        card.task, f"models:/{model_id}", run_id, tags, description=about, model_id=model_id
                    )
    if not experiment:
        client.set_registered_model_alias(card.task, card.run, version.version)
    return registry.version(card.task, version.version)


def _tags(card: Card) -> dict[str, str]:
    named = {key: card.lineage[key] for key in ("git_commit", "git_uncommitted", "code_hash", "data_hash", "sample")}
    libraries = " ".join(f"{name}=={version}" for name, version in card.lineage["libraries"].items())
    tags = {key: str(value).lower() for key, value in named.items()}
    return tags | {
        "run": card.run,
        "libraries": libraries,
        "format": str(card.format),
        "test_set": test_set(card.lineage),
    }


def test_set(lineage: dict[str, object]) -> str:
    """The test patients stay the same ones, and grow in number, while the dataset and its split rule do."""
    return fingerprint(lineage["dataset"], lineage["split"])


def _log_run(
    registry: Registry, folder: Path, card: Card, evaluation: Evaluation, tags: dict[str, str]
) -> tuple[str, str]:
    client, package = registry.client, folder / "package"
    parameters = card.lineage["parameters"] | {"preprocess": vars(card.preprocessing)}
    named = {"mlflow.source.git.commit": tags["git_commit"], "mlflow.source.name": "ocuflow"}
    named |= {"mlflow.note.content": (package / "README.md").read_text(encoding="utf-8")[:4900]}
    with registry.current(), mlflow.start_run(experiment_id=registry.experiment(card.task), run_name=card.run) as run:
        run_id = run.info.run_id
        mlflow.set_tags(tags | named | {"hardware": card.lineage["hardware"]})
        client.log_batch(run_id, params=params_for(parameters))
        client.log_inputs(run_id, [_dataset(card, split, count) for split, count in evaluation.images.items()])
        for name in "figures", "heatmaps":
            client.log_artifacts(run_id, str(folder / name), name)
        client.log_artifact(run_id, str(package / "README.md"))
        with TemporaryDirectory() as scratch:
            bundle = Path(scratch) / bundle_name()
            write_bundle(bundle)
            logged = mlflow.pyfunc.log_model(
                name="model",
                loader_module=f"{bundle.name}.inference.pyfunc",
                data_path=str(package),
                code_paths=[str(bundle)],
                signature=SIGNATURE,
                pip_requirements=[f"{name}=={library_version(name)}" for name in ("mlflow", *REQUIREMENTS)],
            )
        client.log_batch(run_id, metrics=_metrics(evaluation))
    return run_id, logged.model_id


def _dataset(card: Card, split: str, images: int) -> DatasetInput:
    name, digest = f"{card.lineage['dataset']} {split}", card.lineage["data_hash"]
    dataset = Dataset(name, digest, "code", '{"tags": {}}', profile=f'{{"num_rows": {images}}}')
    return DatasetInput(dataset, [InputTag("mlflow.data.context", split)])


def _metrics(evaluation: Evaluation) -> list[Metric]:
    points = [(f"val/{key}", value, 0) for key, value in evaluation.validation.items()]
    points += [(f"test/{key}", found.value, 0) for key, found in evaluation.test.items()]
    for end in "low", "high":
        points += [(f"test_{end}/{key}", getattr(found, end), 0) for key, found in evaluation.test.items()]
    if evaluation.heatmaps:
        points += [(f"heatmaps/{key}", value, 0) for key, value in evaluation.heatmaps.figures.items()]
    for epoch in evaluation.history:
        points += [(f"epoch/{key}", value, int(epoch["epoch"])) for key, value in epoch.items() if key != "epoch"]
    return metrics_for(points)


def params_for(parameters: dict[str, Any]) -> list[Param]:
    return [Param(_key(key), str(value)) for key, value in pd.json_normalize(parameters).iloc[0].items()]


def metrics_for(points: list[tuple[str, float, int]]) -> list[Metric]:
    now = int(time.time() * 1000)
    return [Metric(_key(key), value, now, step) for key, value, step in points if np.isfinite(value)]


def _key(name: str) -> str:
    """MLflow takes few characters in a key. Others become their code, so that two labels stay two."""
    head, *rest = name.split("/", 2)
    return "/".join([head, *(re.sub(r"[^\w -]", lambda found: f"_{ord(found[0]):x}", part) for part in rest)])[:250]

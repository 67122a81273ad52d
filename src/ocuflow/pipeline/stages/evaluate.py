"""Package a trained run, calibrate it on validation data, and score it and its heatmaps on the test split."""

import shutil
from typing import Any

from ocuflow.core.console import out
from ocuflow.core.devices import trained_model_device
from ocuflow.core.storage import read_json
from ocuflow.data.sketches import sketches_of
from ocuflow.data.task import TaskData
from ocuflow.inference.package import WEIGHTS
from ocuflow.packaging.assembly import uncalibrated_card
from ocuflow.packaging.seen_images import joined
from ocuflow.pipeline.datasets.records import read_record
from ocuflow.pipeline.image_sets import split_images
from ocuflow.pipeline.jobs import job_in
from ocuflow.pipeline.learned import seen_digests
from ocuflow.pipeline.out_of_fold import add_out_of_fold_metrics
from ocuflow.pipeline.packages import evaluate_package
from ocuflow.pipeline.precision import package_network
from ocuflow.pipeline.starting_package import inherited_sketches
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.fingerprints import write_package_digest
from ocuflow.training.gpus import claim_gpus


def run(workspace: Workspace, name: str) -> None:
    training = read_json(workspace.weights(name) / "training.json")
    with claim_gpus(1, trained_model_device(training["lineage"])):
        _evaluate(workspace, name, training)


def _evaluate(workspace: Workspace, name: str, training: dict[str, Any]) -> None:
    task = workspace.config.runs[name].task
    data = TaskData.read(workspace.task(task))
    job = job_in(workspace, data, training["lineage"]["parameters"])
    card = uncalibrated_card(
        data.info,
        task=task,
        run=workspace.config.alias(name),
        architecture=training["architecture"],
        options=training["options"],
        image_size=job.size,
        lineage=training["lineage"],
    )

    package = workspace.model(name) / "package"
    package.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(workspace.weights(name) / WEIGHTS, package / WEIGHTS)
    int8 = read_json(workspace.packaging_options(task))["int8"]
    card = package_network(job, card, package, split_images(workspace, data, "val"), int8)
    out.print(f"The network is packaged in {card.precision}.")

    recorded = sketches_of(read_record(workspace), seen_digests(workspace.weights(name)))
    seen = joined(inherited_sketches(job.parameters), recorded)
    evaluate_package(workspace, name, data, card, seen, training["history"])
    add_out_of_fold_metrics(training, workspace.results("runs", name, "metrics.json"))
    write_package_digest(workspace, name)

"""Package a trained run, calibrate it on validation data, and score it and its heatmaps on the test split."""

import shutil

from ocuflow.core.console import out
from ocuflow.core.storage import read_json
from ocuflow.data.task import TaskData
from ocuflow.models import restore_model
from ocuflow.pipeline.jobs import Job
from ocuflow.pipeline.packages import NETWORK, WEIGHTS, Candidate, complete, new_package
from ocuflow.pipeline.precision import write_network
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.fingerprints import write_package_digest
from ocuflow.training.gpus import claim_gpus


@claim_gpus(1, "auto")
def run(workspace: Workspace, name: str) -> None:
    task, package = workspace.config.runs[name].task, new_package(workspace, name)
    data, training = TaskData.read(workspace.task(task)), read_json(workspace.weights(name) / "training.json")
    job = Job(workspace, data, training["lineage"]["parameters"])
    model, options = job.parameters["model"], job.parameters["options"]
    weights = shutil.copyfile(workspace.weights(name) / WEIGHTS, package / WEIGHTS)
    network = restore_model(model, data.info.spec.outputs, job.size, options, weights)
    precision = write_network(
        job, network, package / NETWORK, read_json(workspace.packaging_options(task)).get("int8", True)
    )
    out.print(f"The network is packaged in {precision}.")
    seen = data.images.digest[data.images.split != "test"].to_numpy()
    candidate = Candidate(model, options, job.size, precision, training["lineage"], seen, training["history"])
    complete(workspace, name, data, candidate)
    write_package_digest(workspace, name)

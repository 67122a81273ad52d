"""Package a trained run, calibrate it on validation data, and score it and its heatmaps on the test split."""

import shutil

from ocuflow.data.task import TaskData
from ocuflow.exporting.forms import write_network
from ocuflow.fitting import Job
from ocuflow.models import restore_model
from ocuflow.registry.packaging import NETWORK, WEIGHTS, Candidate, complete, new_package
from ocuflow.storage import read_json
from ocuflow.terminal import out
from ocuflow.training.gpus import claim_gpus
from ocuflow.workspace import Workspace


@claim_gpus(1, "auto")
def run(workspace: Workspace, name: str) -> None:
    task, package = workspace.config.runs[name].task, new_package(workspace, name)
    data, training = TaskData.read(workspace.task(task)), read_json(workspace.weights(name) / "training.json")
    job = Job(workspace, data, training["lineage"]["parameters"])
    model, options = job.parameters["model"], job.parameters["options"]
    weights = shutil.copyfile(workspace.weights(name) / WEIGHTS, package / WEIGHTS)
    network = restore_model(model, data.info.question.outputs, job.size, options, weights)
    precision = write_network(job, network, package / NETWORK, read_json(workspace.wishes(task)).get("int8", True))
    out.print(f"The network is packaged in {precision}.")
    seen = data.images.digest[data.images.split != "test"].to_numpy()
    candidate = Candidate(model, options, job.size, precision, training["lineage"], seen, training["history"])
    complete(workspace, name, data, candidate)

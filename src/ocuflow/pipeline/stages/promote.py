"""Register a task's runs, and send the best on validation data through the gates."""

import os

from ocuflow.core.storage import write_json
from ocuflow.evaluation.summary import best_on_validation
from ocuflow.pipeline.loading import open_registry
from ocuflow.pipeline.promotion import promote
from ocuflow.pipeline.workspace import Workspace
from ocuflow.registry.tracking import register
from ocuflow.reporting.verdicts import print_verdict


def run(workspace: Workspace, name: str) -> None:
    registry, experiment = open_registry(workspace), os.environ.get("DVC_EXP_NAME")
    runs = workspace.config.runs_of(name)
    versions = {run: register(registry, workspace.model(run), experiment) for run in runs}
    for version in versions.values():
        if (commit := os.environ.get("OCUFLOW_LOCK_COMMIT")) and "dvc_lock_commit" not in version.tags:
            registry.client.set_model_version_tag(name, version.version, "dvc_lock_commit", commit)
    packages = {workspace.model(run) / "package": version for run, version in versions.items()}
    challenger = packages[best_on_validation(list(packages))]
    verdict = promote(workspace, registry, name, challenger.version, automatic=True, experiment=bool(experiment))
    print_verdict(verdict)
    write_json(workspace.results("verdicts", f"{name}.json"), verdict.as_metrics())

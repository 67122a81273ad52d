"""Register a task's runs, and send them through the gates, the best on validation data first."""

import os

from ocuflow.core.console import out
from ocuflow.core.storage import write_json
from ocuflow.evaluation.summary import rank_on_validation
from ocuflow.pipeline.loading import open_registry
from ocuflow.pipeline.promotion import promote_best
from ocuflow.pipeline.workspace import Workspace
from ocuflow.registry.tracking import register
from ocuflow.reporting.verdicts import print_verdict


def run(workspace: Workspace, name: str) -> None:
    if not workspace.config.runs_of(name):
        out.print(f"{name} has no run, so its versions come from `ocuflow import`.")
        for folder in "verdicts", "gates":
            write_json(workspace.results(folder, f"{name}.json"), {})
        return

    registry = open_registry(workspace)
    experiment = os.environ.get("DVC_EXP_NAME")
    lock_commit = os.environ.get("OCUFLOW_LOCK_COMMIT")

    numbers = {}
    for run in workspace.config.runs_of(name):
        version = register(registry, workspace.model(run), experiment)
        if lock_commit and "dvc_lock_commit" not in version.tags:
            registry.client.set_model_version_tag(name, version.version, "dvc_lock_commit", lock_commit)
        numbers[workspace.model(run) / "package"] = int(version.version)

    ranked = [numbers[package] for package in rank_on_validation(list(numbers))]
    verdict = promote_best(workspace, registry, name, ranked, experiment=bool(experiment))
    print_verdict(verdict)
    write_json(workspace.results("verdicts", f"{name}.json"), verdict.as_json())
    write_json(workspace.results("gates", f"{name}.json"), verdict.as_metrics())

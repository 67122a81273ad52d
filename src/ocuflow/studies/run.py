"""Running a study. It logs to MLflow, but registers nothing and so can promote nothing."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from ocuflow.core.console import out
from ocuflow.core.errors import OcuflowError, suggest
from ocuflow.core.storage import fingerprint
from ocuflow.evaluation.metrics import estimate
from ocuflow.pipeline.loading import open_registry
from ocuflow.pipeline.promotion import consult
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.allowlist import allow_named_files
from ocuflow.pipeline.workspace.dvc import dvc
from ocuflow.registry.store import Registry
from ocuflow.registry.tracking import metrics_for, params_for
from ocuflow.reporting.tables import print_table
from ocuflow.studies.cells import Cell, plan
from ocuflow.studies.estimate import estimate_seconds
from ocuflow.studies.settings import Study
from ocuflow.studies.table import readable, summarise, write_tables
from ocuflow.training.gpus import claim_gpus

EXPERIMENT = "ocuflow studies"  # no task can have this name


@claim_gpus(1, "auto")
def run_study(workspace: Workspace, name: str, study: Study, overrides: dict[str, Any], only_estimate: bool) -> None:
    tasks = workspace.config.tasks
    task = study.task or (next(iter(tasks)) if len(tasks) == 1 else "")
    if task not in tasks:
        raise OcuflowError(f"name a task of params.yaml with --task; {suggest(task, tasks)}")
    if study.outside is not None and study.outside not in workspace.config.datasets.keys() - {tasks[task].dataset}:
        raise OcuflowError("name another dataset of params.yaml to score on, with --outside")
    if study.outside and study.folds:
        raise OcuflowError("a study scores either folds or an outside dataset, not both")
    out.print(f"Preparing {tasks[task].dataset}")
    dvc(workspace.root, "repro", f"preprocess@{tasks[task].dataset}")
    cells = plan(workspace, study, task, overrides)
    todo = [cell for cell in cells if not cell.path.exists()]
    cost = timedelta(seconds=round(estimate_seconds(todo)))
    out.print(
        f"{len(cells)} runs, {len(cells) - len(todo)} of them done. The rest take about {cost} if none stops early."
    )
    if only_estimate:
        return

    registry = open_registry(workspace)
    parent = _run_for(registry, f"{name} on {task}", fingerprint(name, [cell.key for cell in cells]))
    for place, cell in enumerate(cells, 1):
        if not cell.path.exists():
            out.print(f"\n{cell.name} ({place} of {len(cells)})")
            cell.compute()
        _log_cell(registry, parent, cell)
    if todo and not (study.folds or study.outside) and registry.find(task):
        consult(workspace, registry, task)

    table, notes = summarise(study, cells), _notes(study, task, cells, overrides)
    paths = write_tables(table, notes, workspace.root / "studies" / f"{name}-{task}")
    allow_named_files(workspace.root)
    for path in paths:
        registry.client.log_artifact(parent, str(path))
    registry.client.set_terminated(parent)
    out.print()
    print_table(readable(table).columns, readable(table).to_numpy())
    out.print(*notes, f"Wrote {', '.join(str(path.relative_to(workspace.root)) for path in paths)}", sep="\n")


def _notes(study: Study, task: str, cells: Sequence[Cell], overrides: dict[str, Any]) -> list[str]:
    info = cells[0].job.data.info
    scored_on = f"{study.folds} folds by patient" if study.folds else study.outside or "its test split"
    settings = ", ".join(f"{key} {value}" for key, value in (study.base | overrides).items())
    notes = [
        study.description,
        f"Ours: {task}, scored on {scored_on}; mean ± standard deviation over {study.seeds} seeds; {settings}.",
    ]
    if sum(cell.job.data.info.spec == info.spec for cell in cells if cell.row != cells[0].row):
        notes.append(
            f"Gain: in {info.metric} over {cells[0].row}, with a 95% interval for seeds and patients together."
        )
    return [note.strip() for note in (*notes, *info.caveats) if note]


def _run_for(registry: Registry, name: str, key: str, tags: dict[str, str] | None = None) -> str:
    """The MLflow run with this key, so that a resumed study goes on in the same one."""
    experiment = registry.experiment(EXPERIMENT)
    for run in registry.client.search_runs([experiment], f"tags.study_key = '{key}'"):
        return run.info.run_id
    return registry.client.create_run(experiment, tags={"study_key": key, **(tags or {})}, run_name=name).info.run_id


def _log_cell(registry: Registry, parent: str, cell: Cell) -> None:
    tags = {"mlflow.parentRunId": parent, "data_hash": cell.job.data.info.data_hash}
    run = _run_for(registry, cell.name, fingerprint(parent, cell.name), tags)
    if registry.client.get_run(run).info.status != "FINISHED":
        points = [(f"test/{name}", value, 0) for name, value in estimate(cell.result()).items()]
        registry.client.log_batch(run, metrics_for(points), params_for(cell.job.parameters))
        registry.client.set_terminated(run)

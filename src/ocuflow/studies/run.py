"""Running a study. It logs to MLflow, but registers nothing and so can promote nothing."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from ocuflow.core.console import out
from ocuflow.core.errors import OcuflowError, suggest
from ocuflow.core.frames import write_csv
from ocuflow.core.storage import fingerprint
from ocuflow.evaluation.metrics import estimate
from ocuflow.evaluation.within_sources import confound_caveats
from ocuflow.pipeline.config import Config
from ocuflow.pipeline.loading import open_registry
from ocuflow.pipeline.promotion import use_test_set
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.allowlist import allow_named_files
from ocuflow.pipeline.workspace.dvc import dvc
from ocuflow.registry.store import Registry
from ocuflow.registry.tracking import metrics_for, params_for
from ocuflow.reporting.predictions_csv import PREDICTIONS_CSV
from ocuflow.reporting.tables import print_table
from ocuflow.studies.cells import Cell, plan
from ocuflow.studies.estimate import estimate_seconds
from ocuflow.studies.settings import Study
from ocuflow.studies.table import all_predictions, is_compared, readable, summarise, write_tables
from ocuflow.training.gpus import claim_gpus

EXPERIMENT = "ocuflow studies"  # no task can have this name


@claim_gpus(1, "auto")
def run_study(workspace: Workspace, name: str, study: Study, overrides: dict[str, Any], only_estimate: bool) -> None:
    """Train the cells that are not done yet, then write, log and print the study's table."""
    task = _checked_task(workspace.config, study)
    datasets = workspace.config.datasets_of(task)
    out.print(f"Preparing {', '.join(datasets)}")
    dvc(workspace.root, "repro", *(f"preprocess@{dataset}" for dataset in datasets))

    cells = plan(workspace, study, task, overrides)
    remaining = [cell for cell in cells if not cell.path.exists()]
    duration = timedelta(seconds=round(estimate_seconds(remaining)))
    done = len(cells) - len(remaining)
    out.print(f"{len(cells)} runs, {done} of them done. The rest take about {duration} if none stops early.")
    if only_estimate:
        return

    registry = open_registry(workspace)
    study_key = fingerprint(name, [(cell.key, cell.promises) for cell in cells])
    parent = _find_or_create_run(registry, f"{name} on {task}", study_key)
    for number, cell in enumerate(cells, 1):
        if not cell.path.exists():
            out.print(f"\n{cell.name} ({number} of {len(cells)})")
            cell.compute()
        _log_cell(registry, parent, cell)
    used_test_split = not (study.folds or study.outside)
    if remaining and used_test_split and registry.find(task):
        use_test_set(workspace, registry, task)

    table = summarise(study, cells)
    notes = _notes(study, task, cells, overrides)
    tables = write_tables(table, notes, workspace.root / "studies" / f"{name}-{task}")
    allow_named_files(workspace.root)
    for path in tables:
        registry.client.log_artifact(parent, str(path))
    registry.client.set_terminated(parent)

    predictions = workspace.root / "work" / "studies" / f"{name}-{task}" / PREDICTIONS_CSV
    write_csv(all_predictions(cells), predictions)

    shown = readable(table)
    written = ", ".join(str(path.relative_to(workspace.root)) for path in [*tables, predictions])
    out.print()
    print_table(shown.columns, shown.to_numpy())
    out.print(*notes, f"Wrote {written}", sep="\n")


def _checked_task(config: Config, study: Study) -> str:
    """Return the task that a study runs on, or raise if its settings do not fit the workspace."""
    task = study.task or ""
    if not task and len(config.tasks) == 1:
        [task] = config.tasks
    if task not in config.tasks:
        raise OcuflowError(f"name a task of params.yaml with --task; {suggest(task, config.tasks)}")
    other_datasets = config.datasets.keys() - set(config.datasets_of(task))
    if study.outside is not None and study.outside not in other_datasets:
        raise OcuflowError("name another dataset of params.yaml to score on, with --outside")
    if study.outside and study.folds:
        raise OcuflowError("a study scores either folds or an external dataset, not both")
    return task


def _notes(study: Study, task: str, cells: Sequence[Cell], overrides: dict[str, Any]) -> list[str]:
    """Return the sentences that go under the table."""
    first = cells[0]
    info = first.job.data.info
    scored_on = study.outside or "its test split"
    if study.folds:
        scored_on = f"{study.folds} folds by patient"
    settings = ", ".join(f"{key} {value}" for key, value in (study.base | overrides).items())
    notes = [
        study.description,
        f"Ours: {task}, scored on {scored_on}; mean ± standard deviation over {study.seeds} seeds; {settings}.",
    ]
    if any(is_compared(cell, first) for cell in cells):
        notes.append(f"Gain: in {info.metric} over {first.row}, with a 95% interval for seeds and patients together.")
    refused = first.test_predictions().refused
    if refused.any():
        notes.append(f"Refused images count as wrong answers: {refused.sum()} of {len(refused)} in the first run.")
    return [note.strip() for note in (*notes, *info.caveats, *confound_caveats(first.job.data.confounds)) if note]


def _find_or_create_run(registry: Registry, name: str, key: str, tags: dict[str, str] | None = None) -> str:
    """Return the ID of the MLflow run with this key, so that a resumed study goes on in the same one."""
    experiment = registry.experiment(EXPERIMENT)
    existing = registry.client.search_runs([experiment], f"tags.study_key = '{key}'")
    if existing:
        return existing[0].info.run_id
    return registry.client.create_run(experiment, tags={"study_key": key, **(tags or {})}, run_name=name).info.run_id


def _log_cell(registry: Registry, parent: str, cell: Cell) -> None:
    tags = {"mlflow.parentRunId": parent, "data_hash": cell.job.data.info.data_hash}
    run = _find_or_create_run(registry, cell.name, fingerprint(parent, cell.name), tags)
    if registry.client.get_run(run).info.status == "FINISHED":
        return
    points = [(f"test/{name}", value, 0) for name, value in estimate(cell.test_predictions()).items()]
    registry.client.log_batch(run, metrics_for(points), params_for(cell.job.parameters))
    registry.client.set_terminated(run)

"""Pick the images that answer a task's question, and stop if a split cannot teach or test it."""

import numpy as np
import pandas as pd

from ocuflow.core.console import out
from ocuflow.core.errors import OcuflowError, suggest
from ocuflow.core.storage import fingerprint, read_json, write_json
from ocuflow.data.manifest import SPLITS, indicators, usable
from ocuflow.data.store import store_version
from ocuflow.data.targets import ANY_DISEASE, select
from ocuflow.data.task import TaskData, TaskInfo
from ocuflow.pipeline.config import Task
from ocuflow.pipeline.workspace import Workspace


def run(workspace: Workspace, name: str) -> None:
    task = workspace.config.tasks[name]
    if not workspace.config.runs_of(name):
        raise OcuflowError(f"params.yaml: the task {name} has no run; add one or remove the task")
    data = task_data(workspace, name, task)
    require_two_classes(data, name)
    data.write(workspace.task(name))
    known, tested = workspace.dataset(task.dataset) / "marks.json", set(data.split("test").digest)
    marks = [m for m in read_json(known) if m["finding"] in task.findings and m["digest"] in tested]
    write_json(workspace.packaging_options(name), {"sensitivity": task.sensitivity, "int8": task.int8, "marks": marks})
    out.print(f"{name}: " + ", ".join(f"{len(data.split(split)):,} {split}" for split in SPLITS) + " images")
    _warn_of_few_patients(data, task.gates.min_patients)


def _warn_of_few_patients(data: TaskData, least: int) -> None:
    """Now, and not after an hour of training."""
    spec, targets, patients = data.info.spec, data.targets("test"), data.split("test").group
    counts = {spec.findings[i]: patients[targets[:, i] == 1].nunique() for i in spec.diseases}
    if few := ", ".join(f"{count} with {finding}" for finding, count in counts.items() if count < least):
        out.print(f"Warning: no model can be promoted yet. The gates want {least} test patients, and there are {few}.")


def task_data(workspace: Workspace, name: str, task: Task) -> TaskData:
    manifest = usable(pd.read_parquet(workspace.dataset(task.dataset) / "manifest.parquet"))
    labels = indicators(manifest.labels).columns
    for label in (*task.findings, *filter(None, [task.against])):
        if label not in labels and not (label == ANY_DISEASE and task.against):
            raise OcuflowError(f"tasks.{name}: no usable image is labelled {label!r}; {suggest(label, labels)}")

    facts = read_json(workspace.dataset(task.dataset) / "dataset.json")
    if facts["sample"] != name.startswith("sample"):
        raise OcuflowError(f"tasks.{name}: tasks on generated images, and only those, start with 'sample'")
    images = select(manifest, task.spec)
    preprocessing = workspace.config.datasets[task.dataset].preprocessing
    info = TaskInfo(
        dataset=task.dataset,
        spec=task.spec,
        metric=task.gates.metric_for(task.spec),
        preprocessing=preprocessing,
        store=store_version(preprocessing),
        data_hash=fingerprint(sorted(images[["digest", "split", "labels", "unknown"]].to_numpy().tolist())),
        **facts,
    )
    return TaskData(info, images)


def require_two_classes(data: TaskData, name: str) -> None:
    for split in SPLITS:
        targets = data.targets(split)
        if not np.any((targets == 1).any(axis=0) & (targets == 0).any(axis=0)):
            found = f"{len(targets)} images of one class" if len(targets) else "no images"
            raise OcuflowError(f"tasks.{name}: expected two classes in the {split} split, found {found}")

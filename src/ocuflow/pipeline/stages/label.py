"""Pick the images that are labelled for a task, and stop if a split cannot teach or test it."""

import numpy as np
import pandas as pd

from ocuflow.core.console import out
from ocuflow.core.errors import OcuflowError, suggest
from ocuflow.core.storage import fingerprint, read_json, write_json
from ocuflow.data.manifest import SPLITS, indicators, usable
from ocuflow.data.store import store_version
from ocuflow.data.targets import ANY_DISEASE, task_labels, task_rows
from ocuflow.data.task import TaskData, TaskInfo
from ocuflow.evaluation.calibration import uncalibrated
from ocuflow.evaluation.gates import enough_patients
from ocuflow.evaluation.predictions import Predictions
from ocuflow.pipeline.config import Task
from ocuflow.pipeline.workspace import Workspace


def run(workspace: Workspace, name: str) -> None:
    task = workspace.config.tasks[name]
    if not workspace.config.runs_of(name):
        raise OcuflowError(f"params.yaml: the task {name} has no run; add one or remove the task")
    data = task_data(workspace, name, task)
    require_two_classes(data, name)
    data.write(workspace.task(name))

    test_digests = set(data.split("test").digest)
    lesions = [
        lesion
        for lesion in read_json(workspace.dataset(task.dataset) / "marks.json")
        if lesion["finding"] in task.findings and lesion["digest"] in test_digests
    ]
    options = {
        "sensitivity": task.sensitivity,
        "max_false_alarms": task.max_false_alarms,
        "max_missed": task.max_missed,
        "int8": task.int8,
        "marks": lesions,
    }
    write_json(workspace.packaging_options(name), options)

    counts = ", ".join(f"{len(data.split(split)):,} {split}" for split in SPLITS)
    out.print(f"{name}: {counts} images")
    warn_of_few_patients(data, task.gates.min_patients)


def warn_of_few_patients(data: TaskData, min_patients: int) -> None:
    """Say now, and not after an hour of training, if the gates will find too few test patients."""
    spec = data.info.spec
    images = data.split("test")
    no_logits = np.zeros((len(images), spec.outputs))
    unanswered = Predictions.from_logits(spec, uncalibrated(spec), images, data.targets("test"), no_logits)
    failed = [check for check in enough_patients(unanswered, min_patients) if check.outcome == "fail"]
    if failed:
        found = ", ".join(f"{check.value:.0f} {check.name}" for check in failed)
        out.print(
            "Warning: no model can be promoted yet. "
            f"The gates want {min_patients} test patients, and there are {found}."
        )


def task_data(workspace: Workspace, name: str, task: Task) -> TaskData:
    """Return the usable images of a validated dataset that are labelled for a task."""
    folder = workspace.dataset(task.dataset)
    manifest = usable(pd.read_parquet(folder / "manifest.parquet"))
    known = read_json(folder / "labels.json")
    facts = read_json(folder / "dataset.json")
    if facts["sample"] != name.startswith("sample"):
        raise OcuflowError(f"tasks.{name}: tasks on generated images, and only those, start with 'sample'")

    images = task_rows(manifest, task.spec, task.auxiliary, known)
    _require_labels(images, known, name, task)
    preprocessing = workspace.config.datasets[task.dataset].preprocessing
    info = TaskInfo(
        dataset=task.dataset,
        spec=task.spec,
        metric=task.gates.metric_for(task.spec),
        preprocessing=preprocessing,
        store=store_version(preprocessing),
        data_hash=fingerprint(sorted(images[["digest", "split", "labels", "unknown"]].to_numpy().tolist())),
        auxiliary=task.auxiliary,
        **facts,
    )
    return TaskData(info, images)


def _require_labels(images: pd.DataFrame, known: list[str], name: str, task: Task) -> None:
    """Raise an error unless some image has each finding. An auxiliary label may be one that no image has yet."""
    for label in task_labels(task.spec, task.auxiliary):
        if label not in known and not (label == ANY_DISEASE and task.against):
            raise OcuflowError(f"tasks.{name}: no usable image is labelled {label!r}; {suggest(label, known)}")
    present = indicators(images.labels).columns
    for label in task_labels(task.spec):
        if label not in present:
            raise OcuflowError(f"tasks.{name}: no usable image is labelled {label!r}")


def require_two_classes(data: TaskData, name: str) -> None:
    """Raise unless each split has both a positive and a negative of some finding."""
    for split in SPLITS:
        y_true = data.targets(split)
        has_both = (y_true == 1).any(axis=0) & (y_true == 0).any(axis=0)
        if not has_both.any():
            found = f"{len(y_true)} images of one class" if len(y_true) else "no images"
            raise OcuflowError(f"tasks.{name}: expected two classes in the {split} split, found {found}")

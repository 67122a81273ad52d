"""Pick the images that are labelled for a task, and stop if a split cannot teach or test it."""

from typing import Any

import numpy as np
import pandas as pd

from ocuflow.core.console import out
from ocuflow.core.errors import OcuflowError, suggest
from ocuflow.core.spellings import counted
from ocuflow.core.storage import fingerprint, read_json, write_json
from ocuflow.data.combining import CROSSES_DATASETS, Part, labelled_rows
from ocuflow.data.confounds import describe_confounds
from ocuflow.data.lesions import LesionAnnotation
from ocuflow.data.manifest import SPLITS, indicators
from ocuflow.data.settings import SplitRule
from ocuflow.data.sources.messages import listed
from ocuflow.data.store import store_version
from ocuflow.data.targets import ANY_DISEASE, task_labels
from ocuflow.data.task import SourceInfo, TaskData, TaskInfo
from ocuflow.evaluation.calibration import uncalibrated
from ocuflow.evaluation.gates import enough_patients
from ocuflow.evaluation.predictions import Predictions
from ocuflow.evaluation.within_sources import within_sources
from ocuflow.pipeline.config import Task
from ocuflow.pipeline.datasets.parts import read_parts, task_manifest
from ocuflow.pipeline.workspace import Workspace


def run(workspace: Workspace, name: str) -> None:
    task = workspace.config.tasks[name]
    data = task_data(workspace, name, task)
    if workspace.config.runs_of(name):  # a task without runs only tests imported models
        require_two_classes(data, name)
    data.write(workspace.task(name))

    options = {
        "sensitivity": task.sensitivity,
        "max_false_alarms": task.max_false_alarms,
        "max_missed": task.max_missed,
        "int8": task.int8,
        "waive_confound": task.gates.waive_confound,
        "marks": _test_lesions(workspace, data),
    }
    write_json(workspace.packaging_options(name), options)

    out.print(f"{name}: {_count_by_split(data.images)} images")
    if data.info.sources:
        for dataset in data.info.datasets:
            images = data.images[data.images.dataset == dataset]
            is_unknown = indicators(images.unknown, task_labels(task.spec, task.auxiliary)).all()
            out.print(f"  {dataset}: {_count_by_split(images)}; gives {', '.join(is_unknown.index[~is_unknown])}")
    if data.training_confounds:
        named = describe_confounds(data.training_confounds)
        out.print(f"{named} in the training split, so labels are balanced within the sources that have both classes.")
    if data.confounds:
        out.print(f"{describe_confounds(data.confounds)}, so models are chosen and judged within sources.")
    warn_of_few_patients(data, task.gates.min_patients, is_waived=bool(task.gates.waive_confound))


def _count_by_split(images: pd.DataFrame) -> str:
    return ", ".join(f"{(images.split == split).sum():,} {split}" for split in SPLITS)


def _test_lesions(workspace: Workspace, data: TaskData) -> list[LesionAnnotation]:
    """Return the annotations of the task's findings in its test images."""
    test_digests = set(data.split("test").digest)
    lesions = []
    for dataset in data.info.datasets:
        for lesion in read_json(workspace.dataset(dataset) / "marks.json"):
            if lesion["finding"] in data.info.spec.findings and lesion["digest"] in test_digests:
                lesions.append(lesion)
    return lesions


def warn_of_few_patients(data: TaskData, min_patients: int, is_waived: bool = False) -> None:
    """Say now, and not after an hour of training, if the gates will find too few test patients."""
    spec = data.info.spec
    images = data.split("test")
    no_logits = np.zeros((len(images), spec.outputs))
    unanswered = Predictions.from_logits(spec, uncalibrated(spec), images, data.targets("test"), no_logits)
    confounds = () if is_waived else data.confounds
    unanswered = within_sources(unanswered, confounds)
    failed = [check for check in enough_patients(unanswered, min_patients) if check.outcome == "fail"]
    if failed:
        found = ", ".join(f"{check.value:.0f} {check.name}" for check in failed)
        where = " within sources" if confounds else ""
        out.print(
            "Warning: no model can be promoted yet. "
            f"The gates want {min_patients} test patients, and there are {found}{where}."
        )


def task_data(workspace: Workspace, name: str, task: Task) -> TaskData:
    """Return the usable images of a task's validated datasets that are labelled for it."""
    parts = read_parts(workspace, name)
    facts = {part.dataset: read_json(workspace.dataset(part.dataset) / "dataset.json") for part in parts}
    is_sample = name.startswith("sample")
    if any(one["sample"] != is_sample for one in facts.values()):
        raise OcuflowError(f"tasks.{name}: tasks on generated images, and only those, start with 'sample'")

    _require_known_labels(parts, name, task)
    manifest = task_manifest(workspace, parts)
    images = labelled_rows(manifest, parts, task.spec, task.auxiliary)
    _require_images(images, parts, name, task)
    crossing = int((manifest.status == CROSSES_DATASETS).sum())
    if crossing:
        out.print(f"Left out: {counted(crossing, 'image')} whose patients another dataset has nearer to training.")

    preprocessing = workspace.config.datasets[task.dataset].preprocessing
    splits = {dataset: SplitRule(**one["split"]) if one["split"] else None for dataset, one in facts.items()}
    info = TaskInfo(
        dataset=task.dataset,
        spec=task.spec,
        metric=task.gates.metric_for(task.spec),
        preprocessing=preprocessing,
        store=store_version(preprocessing),
        data_hash=fingerprint(sorted(images[["digest", "split", "labels", "unknown"]].to_numpy().tolist())),
        split=splits[task.dataset],
        traits=_common_traits(facts),
        caveats=_caveats(facts, parts),
        sample=is_sample,
        auxiliary=task.auxiliary,
        sources=tuple(SourceInfo(part.dataset, splits[part.dataset], part.train_only) for part in parts[1:]),
    )
    return TaskData(info, images)


def _common_traits(facts: dict[str, Any]) -> tuple[str, ...]:
    """Return the traits that every dataset has, since a model must not refuse the images that it learns from."""
    return tuple(sorted(set.intersection(*(set(one["traits"]) for one in facts.values()))))


def _caveats(facts: dict[str, Any], parts: list[Part]) -> tuple[str, ...]:
    """Return the caveats of the datasets that are scored. One that not all of them have names its dataset."""
    scored = {part.dataset: facts[part.dataset]["caveats"] for part in parts if not part.train_only}
    caveats = []
    for dataset, own in scored.items():
        for caveat in own:
            is_common = all(caveat in others for others in scored.values())
            caveats.append(caveat if is_common else f"{dataset}: {caveat}")
    return tuple(dict.fromkeys(caveats))


def _require_known_labels(parts: list[Part], name: str, task: Task) -> None:
    """Raise an error unless some dataset gives each label. An auxiliary one may be on no image yet."""
    known = sorted({label for part in parts for label in part.labels or ()})
    for label in task_labels(task.spec, task.auxiliary):
        if label not in known and not (label == ANY_DISEASE and task.against):
            raise OcuflowError(f"tasks.{name}: no usable image is labelled {label!r}; {suggest(label, known)}")


def _require_images(images: pd.DataFrame, parts: list[Part], name: str, task: Task) -> None:
    """Raise an error unless each dataset has something to say, and some image has each finding."""
    for part in parts:
        if not (images.dataset == part.dataset).any():
            raise OcuflowError(
                f"tasks.{name}: {part.dataset} has no image that is labelled for {listed(task.findings)}. Its labels "
                f"are {listed(part.labels or ())}; define the task's from those in datasets.{part.dataset}.derived"
            )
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

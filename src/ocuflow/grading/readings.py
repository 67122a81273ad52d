"""What a grader may say of a photograph, for each kind of task."""

from collections.abc import Collection
from dataclasses import dataclass

from ocuflow.core.errors import OcuflowError, suggest
from ocuflow.core.task_spec import TaskSpec
from ocuflow.data.manifest import join
from ocuflow.grading.rules import Reading
from ocuflow.reporting.clinical_names import clinical_names

NO_FINDING = "none"  # stands for a healthy eye in a task that has no label for one


@dataclass(frozen=True)
class Choice:
    label: str
    alone: bool  # it rules out every other choice


def choices(spec: TaskSpec) -> list[Choice]:
    """Return the labels to choose from. That of a healthy eye or the mildest grade is first, if there is one."""
    healthy = [label for label in spec.findings if label not in diseases(spec)]
    if not healthy and not spec.exclusive:
        healthy = [spec.against or NO_FINDING]
    abnormal = [Choice(label, spec.kind != "multilabel") for label in diseases(spec)]
    return [Choice(label, True) for label in healthy] + abnormal


def choice_names(spec: TaskSpec, task: str) -> dict[str, str]:
    """Return what each choice is called on a page."""
    names = clinical_names(spec, task)
    if spec.kind == "binary":  # whatever its label, the other choice only denies the finding
        return {spec.against or NO_FINDING: f"{names[spec.findings[0]]}: absent"} | names
    return {choice.label: names.get(choice.label, "No finding") for choice in choices(spec)}


def diseases(spec: TaskSpec) -> list[str]:
    return [spec.findings[column] for column in spec.abnormal]


def reading_of(spec: TaskSpec, chosen: Collection[str]) -> Reading:
    """Return the reading that some choices make, or raise an `OcuflowError` if they make none."""
    offered = {choice.label: choice for choice in choices(spec)}
    for label in chosen:
        if label not in offered:
            raise OcuflowError(f"the task has no label {label[:80]!r}; {suggest(label[:80], offered)}")
    labels = [label for label in offered if label in chosen]
    if not labels:
        raise OcuflowError(f"expected a label: {', '.join(offered)}")
    if len(labels) > 1 and any(offered[label].alone for label in labels):
        raise OcuflowError(f"the labels {', '.join(labels)} cannot all hold of one eye")
    return Reading(join(label for label in labels if label in (*spec.findings, spec.against)))


def chosen_in(spec: TaskSpec, labels: str) -> list[str]:
    """Return the choices that stand for joined labels. Labels that are not the task's are passed over."""
    offered = [choice.label for choice in choices(spec)]
    chosen = [label for label in offered if label in labels.split(";")]
    abnormal = [label for label in chosen if label in diseases(spec)]
    return abnormal or chosen or ([] if spec.exclusive else offered[:1])


def within_task(spec: TaskSpec, labels: str) -> str | None:
    """Return a model's or a dataset's labels as a grader would give them, or None if no grader could."""
    try:
        return reading_of(spec, chosen_in(spec, labels)).labels
    except OcuflowError:
        return None


def is_diseased(spec: TaskSpec, reading: Reading | None) -> bool | None:
    """Return whether a reading names a disease, or None if there is none or the photograph is ungradable."""
    if reading is None or not reading.gradable:
        return None
    return not set(reading.labels.split(";")).isdisjoint(diseases(spec))

"""The sentences that every reader uses. They may go to standard output, so they name no patient and no image."""

import shlex
from collections.abc import Iterable
from posixpath import commonpath, dirname

import pandas as pd

from ocuflow.core.spellings import counted
from ocuflow.core.task_spec import TaskSpec
from ocuflow.data.manifest import SPLITS

NONE = "-"  # as an option's value: there is no such column or class


def option(name: str, *items: str) -> str:
    """Return an option with a list of values, quoted so that it can be pasted into a shell."""
    quoted = ['"' + item.replace('"', '""') + '"' if "," in item or item.startswith('"') else item for item in items]
    return f"--{name} {shlex.quote(','.join(quoted))}"


def single_option(name: str, value: str) -> str:
    """Return an option with one value, quoted so that it can be pasted into a shell."""
    return f"--{name} {shlex.quote(value)}"


def listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))


def describe_task(name: str, spec: TaskSpec) -> str:
    """Return a task's kind, its findings in order, and its healthy class."""
    task = f"Task {name!r}" if name else "Task"
    if spec.kind == "binary":
        return f"{task}: binary, {spec.findings[0]} against {spec.against or 'its absence'}."
    findings = (" < " if spec.kind == "ordinal" else ", ").join(spec.findings)
    healthy = f"The healthy class is {spec.against}." if spec.against else "No class is healthy (--healthy)."
    return f"{task}: {spec.kind}, {findings}. {healthy}"


def describe_folder(images: Iterable[str]) -> list[str]:
    """Return where the images lie. Subfolders are only counted, since they may be named for patients."""
    folders = sorted({dirname(image) for image in images})
    if not folders:
        return []
    common = commonpath(folders)
    place = repr(common) if common else "the dataset's folder"
    if len(folders) > 1:
        place = f"{counted(len(folders), 'folder')} of {place}"
    return [f"Images: in {place}."]


def describe_splits(splits: pd.Series, basis: str) -> list[str]:
    """Return the sizes of the splits that a source gives, if it gives any."""
    counts = splits.value_counts()
    sizes = [f"{counts[split]:,} {split}" for split in SPLITS if split in counts]
    if sizes and "" in counts:
        sizes.append(f"{counts['']:,} without one")
    return [f"Splits, given by {basis}: {', '.join(sizes)}."] if sizes else []

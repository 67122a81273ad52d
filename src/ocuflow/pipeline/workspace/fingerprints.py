"""The small files through which stages depend on code, and on files that dvc.yaml cannot name.

They hold no path and no time, so the same code and the same files give the same hashes in dvc.lock on any machine.
"""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from ocuflow.core.behaviour import behaviour
from ocuflow.core.storage import file_digest, fingerprint, to_json, write_json
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.inputs import named_files, own_modules
from ocuflow.records.location import has_records

STAGES = (
    "generate",
    "annotate",
    "validate",
    "preprocess",
    "source",
    "label",
    "train",
    "evaluate",
    "members",
    "blend",
    "share",
    "promote",
    "report",
)


def write_fingerprints(workspace: Workspace) -> None:
    """Bring the fingerprints of all stages, datasets, tasks and runs up to date."""
    workspace.require_upgraded()
    for stage in STAGES:
        _write_code_fingerprint(workspace, stage)
    config = workspace.config
    for dataset in config.datasets:
        _write_stored_forms(workspace, dataset)
    _write_grades(workspace, config.datasets)
    for task in config.tasks:
        _renew_sources(workspace, task)
        _write_external_datasets(workspace, task)
    for run in config.runs:
        _write_input_digests(workspace, run)
    _remove_others(workspace.fingerprints / "grades", config.datasets)
    for folder, names in ("datasets", config.datasets), ("tasks", config.tasks), ("runs", config.runs):
        _remove_others(workspace.fingerprints / folder, names)


def write_fingerprints_of(workspace: Workspace, stage: str, name: str) -> None:
    """Bring one stage's fingerprints up to date, so that DVC records what it ran with even if `watch` was skipped."""
    if stage in STAGES:
        _write_code_fingerprint(workspace, stage)
    if stage == "annotate":
        _write_grades(workspace, [name])
    if stage == "preprocess":
        _write_stored_forms(workspace, name)
    if stage == "label":
        _renew_sources(workspace, name)
    if stage == "train":
        _write_input_digests(workspace, name)
    if stage == "promote":
        _write_external_datasets(workspace, name)


def write_package_digest(workspace: Workspace, run: str) -> None:
    """Write the digest of a run's package, through which blends depend on it."""
    package = workspace.model(run) / "package"
    files = sorted(path for path in package.rglob("*") if path.is_file())
    digests = {path.relative_to(package).as_posix(): file_digest(path) for path in files}
    write_json(workspace.package_digest(run), fingerprint(digests))


def _write_code_fingerprint(workspace: Workspace, stage: str) -> None:
    _write_if_different(workspace.fingerprints / f"{stage}.json", behaviour(f"ocuflow.pipeline.stages.{stage}:run"))


def _write_stored_forms(workspace: Workspace, name: str) -> None:
    config = workspace.config
    forms = {"modality": config.datasets[name].modality, "preprocess": config.stored_forms(name)}
    _write_if_different(workspace.fingerprints / "datasets" / f"{name}.json", forms)


def _write_grades(workspace: Workspace, datasets: Collection[str]) -> None:
    """Write how far the grading has got in each task that draws on a dataset."""
    states: dict[str, str] = {}
    if has_records(workspace.root):
        from ocuflow.pipeline.grading_states import grading_states  # SQLAlchemy is slow to import

        states = grading_states(workspace.root)
    config = workspace.config
    for name in datasets:
        own = {task: states[task] for task in config.tasks if task in states and name in config.datasets_of(task)}
        _write_if_different(workspace.fingerprints / "grades" / f"{name}.json", own)


def _renew_sources(workspace: Workspace, task: str) -> None:
    """Make the folder that a task depends on, even if it has no sources, and take out those that it has no longer."""
    names = sorted(name for name, source in workspace.config.sources.items() if source.task == task)
    _write_if_different(workspace.sources(task) / "names", names)  # DVC warns of an empty folder
    _remove_others(workspace.sources(task), names)


def _write_external_datasets(workspace: Workspace, task: str) -> None:
    """Write the settings and version of each dataset in a task's `gates.outside`."""
    config = workspace.config
    digests = {}
    for name in config.tasks[task].gates.outside:
        dataset = config.datasets[name]
        dvc_file = workspace.root / f"{Path(dataset.path)}.dvc"
        version = file_digest(dvc_file) if dvc_file.is_file() else config.samples.get(name)
        digests[name] = fingerprint(dataset.layout, dataset.derived, version)
    _write_if_different(workspace.fingerprints / "tasks" / f"{task}.json", digests)


def _remove_others(folder: Path, names: Collection[str]) -> None:
    for path in folder.glob("*.json"):
        if path.stem not in names:
            path.unlink(missing_ok=True)


def _write_input_digests(workspace: Workspace, name: str) -> None:
    config = workspace.config
    digests = _input_digests(workspace, name)
    teacher = config.recipe_of(name).teacher
    if teacher:  # which is trained within this run's stage
        digests["teacher"] = fingerprint(
            config.runs[teacher], config.recipe_of(teacher), _input_digests(workspace, teacher)
        )
    _write_if_different(workspace.fingerprints / "runs" / f"{name}.json", digests)


def _input_digests(workspace: Workspace, name: str) -> dict[str, Any]:
    run = workspace.config.runs[name]
    modules = {module.name: file_digest(module.path) for module in own_modules(workspace.root, run)}
    return {"files": _cached_digests(workspace, named_files(workspace.root, run)), "modules": modules}


def _cached_digests(workspace: Workspace, files: dict[str, Path]) -> dict[str, str]:
    """Return each file's digest by its key. Weights are large, so a file is read again only if it was touched."""
    if not files:
        return {}
    from ocuflow.data.digests import content_digests  # pandas is slow to import

    digests = content_digests(workspace.root, map(str, files.values()), workspace.cache / "inputs")
    return {key: digests[str(path)] for key, path in sorted(files.items())}


def _write_if_different(path: Path, value: Any) -> None:
    if not path.exists() or path.read_bytes() != to_json(value).encode():
        write_json(path, value)

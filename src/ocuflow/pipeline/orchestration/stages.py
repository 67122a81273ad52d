"""DVC's stages, one at a time. The graph is read from dvc.yaml and written nowhere else."""

import json
import os
import time
from collections.abc import Callable
from pathlib import Path

import psutil
from dvc.repo import Repo
from networkx import descendants, lexicographical_topological_sort

from ocuflow.pipeline.orchestration.processes import run_process, turn
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.dvc import COMMAND, dvc


def stage_graph(root: Path) -> dict[str, set[str]]:
    """Each stage with all that it needs, in an order that can be run."""
    with turn, Repo(str(root)) as repo:
        graph = repo.index.graph.subgraph(stage for stage in repo.index.stages if stage.cmd)  # not the .dvc files
        order = lexicographical_topological_sort(graph.reverse(), key=lambda stage: stage.name)
        return {stage.name: {s.name for s in descendants(graph, stage)} for stage in order}


def stale_stages(root: Path, *stages: str) -> set[str]:
    with turn:
        reasons = json.loads(dvc(root, "status", "--json", *stages))
    # `watch` counts only if the fingerprints, which a StageRunner writes first, are not those in dvc.lock.
    return {stage for stage in reasons if (stage, reasons[stage]) != ("watch", ["always changed"])}


def run_stage(root: Path, stage: str, log: Callable[[str], None], env: dict[str, str] | None = None) -> bool:
    """Return whether it had to run."""
    lines = run_process(root, stage, [*COMMAND, "repro", "--single-item", stage], log, env)
    return not any("didn't change, skipping" in line for line in lines)


def wait_for_dvc(root: Path, log: Callable[[str], None]) -> None:
    """Until nobody runs `dvc repro` or an experiment in a workspace. DVC's own lock cannot be waited on."""
    if _busy(root):
        log("Waiting for a DVC command in the workspace to finish")
    while _busy(root):
        time.sleep(1)


def _busy(root: Path) -> bool:
    for process in psutil.process_iter(["cmdline", "cwd"]):
        words, folder = process.info["cmdline"] or [], process.info["cwd"]
        is_dvc = "dvc" in map(os.path.basename, words[:3]) and ("repro" in words or {"exp", "run"} <= set(words))
        if is_dvc and folder and Workspace.find(Path(folder)) == Workspace(root):  # and not a worker's clone below it
            return True
    return False

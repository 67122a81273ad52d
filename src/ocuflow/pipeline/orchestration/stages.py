"""DVC's stages, one at a time. The graph is read from dvc.yaml and written nowhere else."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from dvc.repo import Repo
from networkx import descendants, lexicographical_topological_sort

from ocuflow.pipeline.datasets.transaction import exclusive
from ocuflow.pipeline.orchestration import repro
from ocuflow.pipeline.orchestration.processes import dvc_lock, run_dvc, run_process


@dataclass(frozen=True)
class Stage:
    upstream: frozenset[str]  # every stage that it depends on, directly or not
    always_changed: bool


def stage_graph(root: Path) -> dict[str, Stage]:
    """Return the stages by name, in an order in which they can run."""
    with dvc_lock, Repo(str(root)) as repo:
        with_command = [stage for stage in repo.index.stages if stage.cmd]  # the others are .dvc files
        graph = repo.index.graph.subgraph(with_command)  # its edges point upstream
        stages = {}
        for stage in lexicographical_topological_sort(graph.reverse(), key=lambda stage: stage.name):
            upstream = frozenset(other.name for other in descendants(graph, stage))
            stages[stage.name] = Stage(upstream, stage.always_changed)
        return stages


def split_name(stage: str) -> tuple[str, str]:
    """Return a stage's kind and key, as `train` and `cnn` for `train@cnn`."""
    kind, _, key = stage.partition("@")
    return kind, key


def stale_stages(root: Path, *stages: str) -> set[str]:
    """Return those of the given stages, or of all, whose own inputs or outputs have changed."""
    return set(json.loads(run_dvc(root, "status", "--json", *stages)))


def run_stage(root: Path, stage: str, log: Callable[[str], None], env: dict[str, str] | None = None) -> bool:
    """Bring one stage up to date, and return whether it had to run."""
    command = [sys.executable, "-P", "-m", repro.__name__, stage]  # -P: no file of the workspace may hide a library
    status = run_process(root, stage, command, log, env, success=(0, repro.UP_TO_DATE))
    return status != repro.UP_TO_DATE


def wait_for_dvc(root: Path, log: Callable[[str], None]) -> None:
    """Return once no DVC command or `data add` is running in a workspace."""
    with exclusive(root, log):
        pass

"""DVC's stages, one at a time. The graph is read from dvc.yaml and written nowhere else."""

import json
import os
import re
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil
from dvc.repo import Repo
from networkx import descendants, lexicographical_topological_sort

from ocuflow.errors import OcuflowError, PassingFault
from ocuflow.workspace import Workspace
from ocuflow.workspace.dvc import COMMAND, dvc, environment

# DVC allows one command at a time in a workspace, and a flow's tasks are threads.
turn = threading.RLock()


def stage_graph(root: Path) -> dict[str, set[str]]:
    """Each stage with all that it needs, in an order that can be run."""
    with turn, Repo(str(root)) as repo:
        graph = repo.index.graph.subgraph(stage for stage in repo.index.stages if stage.cmd)  # not the .dvc files
        order = lexicographical_topological_sort(graph.reverse(), key=lambda stage: stage.name)
        return {stage.name: {s.name for s in descendants(graph, stage)} for stage in order}


def stale_stages(root: Path, *stages: str) -> set[str]:
    with turn:
        return set(json.loads(dvc(root, "status", "--json", *stages)))


def run_stage(root: Path, stage: str, log: Callable[[str], None], env: dict[str, str] | None = None) -> bool:
    """Return whether it had to run."""
    lines = run_process(root, stage, [*COMMAND, "repro", "--single-item", stage], log, env)
    return not any("didn't change, skipping" in line for line in lines)


def run_process(
    root: Path, name: str, command: list[str], log: Callable[[str], None], env: dict[str, str] | None = None
) -> list[str]:
    """Return its standard output. Its standard error may name patients, and stays in a file on this machine."""
    errors, lines = Workspace(root).cache / "logs" / f"{name}.log", []
    errors.parent.mkdir(parents=True, exist_ok=True)
    variables = environment() | {"PYTHONUNBUFFERED": "1"} | (env or {})
    with turn, errors.open("w") as file:
        process = subprocess.Popen(command, cwd=root, env=variables, stdout=subprocess.PIPE, stderr=file, text=True)
        try:
            for line in filter(None, map(str.rstrip, process.stdout or ())):
                lines.append(line)
                if not re.match(r"To track|To enable|Use `dvc push`|Updating lock|\s+(git add|dvc config)", line):
                    log(line)
        except BaseException:
            stop_tree(process.pid)
            raise
        finally:
            process.wait()
    if status := process.returncode:
        if command[: len(COMMAND)] == list(COMMAND):  # DVC has a status of its own, and prints the stage's
            found = re.search(r"exited with (-?\d+)", errors.read_text(errors="replace"))
            status = int(found[1]) if found else 0
        reason = next((line for line in lines if line.startswith("Error: ")), f"see {errors} on the worker")
        # Status 1 is ocuflow's own verdict. Anything else is a kill, a fault that may pass, or DVC's trouble.
        raise (OcuflowError if status == 1 else PassingFault)(
            f"{name}: {reason.removeprefix('Error: ')}", private=False
        )
    return lines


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


def stop_tree(pid: int, grace: float = 15) -> None:
    """Ask a process and all that it started to end, and kill what does not."""
    with suppress(psutil.NoSuchProcess):
        family = [parent := psutil.Process(pid), *parent.children(recursive=True)]
        for signal in psutil.Process.terminate, psutil.Process.kill:
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    signal(process)
            _, family = psutil.wait_procs(family, grace)

"""Running and stopping the processes that flows start."""

import re
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from ocuflow.core.errors import OcuflowError, TransientError
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.dvc import COMMAND, environment

# DVC allows one command at a time in a workspace, and a flow's tasks are threads.
turn = threading.RLock()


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
        raise (OcuflowError if status == 1 else TransientError)(
            f"{name}: {reason.removeprefix('Error: ')}", private=False
        )
    return lines


def stop_tree(pid: int, grace: float = 15) -> None:
    """Ask a process and all that it started to end, and kill what does not."""
    with suppress(psutil.NoSuchProcess):
        family = [parent := psutil.Process(pid), *parent.children(recursive=True)]
        for signal in psutil.Process.terminate, psutil.Process.kill:
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    signal(process)
            _, family = psutil.wait_procs(family, grace)

"""Running and stopping the processes that flows start.

Their standard error may name patients, so it stays in a file on this machine. Errors give that file's path.
"""

import subprocess
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

import psutil

from ocuflow.core.errors import TransientError
from ocuflow.core.failures import FAILURE_FILE, read_failure
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.dvc import dvc, environment

# DVC allows one command at a time in a workspace, and a flow's tasks are threads.
dvc_lock = threading.RLock()


def run_process(
    root: Path,
    name: str,
    command: list[str],
    log: Callable[[str], None],
    env: dict[str, str] | None = None,
    success: Collection[int] = (0,),
) -> int:
    """Run a command, give `log` each line of its standard output, and return its exit status.

    A status that is not in `success` raises the failure that the command recorded.
    """
    error_log = _error_log(root, name)
    failure_file = error_log.with_suffix(".failure.json")
    variables = environment() | {"PYTHONUNBUFFERED": "1", FAILURE_FILE: str(failure_file)} | (env or {})
    with dvc_lock, error_log.open("w") as stderr:
        failure_file.unlink(missing_ok=True)
        process = subprocess.Popen(command, cwd=root, env=variables, stdout=subprocess.PIPE, stderr=stderr, text=True)
        try:
            for line in process.stdout or ():
                if line.strip():
                    log(line.rstrip())
        except BaseException:
            stop_tree(process.pid)
            raise
        finally:
            process.wait()
        if process.returncode in success:
            return process.returncode
        kind, message = read_failure(failure_file)
    reason = message or f"see {error_log} on the worker"
    raise kind(f"{name}: {reason}", private=False)


def run_dvc(root: Path, *arguments: str) -> str:
    """Run a DVC command in its turn, and return its standard output."""
    try:
        with dvc_lock:
            return dvc(root, *arguments)
    except TransientError as error:
        error_log = _error_log(root, f"dvc-{arguments[0]}")
        error_log.write_text(f"{error}\n", encoding="utf-8")
        raise TransientError(f"dvc {arguments[0]} failed; see {error_log} on the worker", private=False) from None


def _error_log(root: Path, name: str) -> Path:
    folder = Workspace(root).cache / "logs"
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{name}.log"


def stop_tree(pid: int, grace: float = 15) -> None:
    """Ask a process and all that it started to end, and kill what is left after `grace` seconds."""
    try:
        parent = psutil.Process(pid)
        alive = [parent, *parent.children(recursive=True)]
    except psutil.NoSuchProcess:
        return
    for stop in psutil.Process.terminate, psutil.Process.kill:
        for process in alive:
            with suppress(psutil.NoSuchProcess):
                stop(process)
        _, alive = psutil.wait_procs(alive, grace)

"""File locks on resources that one process at a time may use, such as GPUs and a worker's clones."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ocuflow.core.console import out


@contextmanager
def claim(folder: Path, names: Sequence[str], count: int = 1) -> Iterator[list[str]]:
    """Lock and yield `count` of `names`, once that many are free together. A killed process releases its locks."""
    folder.mkdir(parents=True, exist_ok=True)
    waited = False
    while True:
        with ExitStack() as locks:
            held: list[str] = []
            for name in names:
                with suppress(Timeout):
                    locks.enter_context(FileLock(folder / f"{name}.lock", timeout=0, thread_local=False))
                    held.append(name)
                if len(held) == count:
                    yield held
                    return
        if not waited:
            out.print(f"Waiting for {count} of {len(names)} to come free in {folder}")
        waited = True
        time.sleep(1)

"""Taking turns at things that one process at a time may use."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ocuflow.core.console import out


@contextmanager
def claim(folder: Path, names: Sequence[str], count: int = 1) -> Iterator[list[str]]:
    """Hold `count` of `names`, waiting until that many are free at once. A killed process lets go."""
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

"""Per-image work on every core. Pillow and OpenCV release the GIL, so threads are enough."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
MAX_PENDING = 8 * CORES


def parallel_map(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Yield the results in order. Unlike `Executor.map`, this works only a little ahead, so memory stays flat."""
    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(CORES) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > MAX_PENDING:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

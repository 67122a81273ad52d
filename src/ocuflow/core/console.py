"""The two output streams.

Standard output never names a patient or a file of the data, so flows forward it to Prefect.
Whatever may name one goes to standard error, which stays on the machine.
"""

import time
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import TypeVar

from rich.console import Console
from rich.progress import track

T = TypeVar("T")

out = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
private = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)

LOG_INTERVAL = 30  # seconds between progress lines where there is no terminal to draw a bar on


def progress(items: Iterable[T], description: str, total: int) -> Iterator[T]:
    if private.is_terminal:
        yield from track(items, description, total=total, console=private, transient=True)
        return
    start = reported = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if (now := time.monotonic()) - reported > LOG_INTERVAL:
            left = timedelta(seconds=round((now - start) / done * (total - done)))
            private.print(f"{description}: {done}/{total}, about {left} left")
            reported = now

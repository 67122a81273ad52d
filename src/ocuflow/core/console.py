"""The two output streams.

`out` is standard output. It never names a patient or a file of the data, so flows forward it to Prefect.
`private` is standard error. It may name them, and stays on the machine.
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
    """Yield the items, and show on standard error how many are done."""
    if private.is_terminal:
        yield from track(items, description, total=total, console=private, transient=True)
        return
    start = time.monotonic()
    last_report = start
    for done, item in enumerate(items, 1):
        yield item
        now = time.monotonic()
        if now - last_report > LOG_INTERVAL:
            remaining = timedelta(seconds=round((now - start) / done * (total - done)))
            private.print(f"{description}: {done}/{total}, about {remaining} left")
            last_report = now

"""How long the rest of a training will take."""

import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


class EpochTimer:
    """Times one epoch, with its optimiser steps apart from its other work.

    Only the steps take longer as images grow. Reading the stored images, scoring and saving a checkpoint cost much
    the same at any size, and the first step's warm-up is not paid again.
    """

    def __init__(self, image_size: int, clock: Callable[[], float] = time.monotonic) -> None:
        self.image_size = image_size
        self.clock = clock
        self.start = clock()
        self.step_seconds: list[float] = []

    def time_steps(self, batches: Iterable[T]) -> Iterator[T]:
        """Yield each batch, and record how long the caller works on it."""
        for batch in batches:
            start = self.clock()
            yield batch
            self.step_seconds.append(self.clock() - start)

    def elapsed(self) -> float:
        return self.clock() - self.start

    def seconds_for(self, image_sizes: Iterable[int]) -> float:
        """Return the expected time of further epochs, one at each of `image_sizes`."""
        overhead = self.elapsed() - sum(self.step_seconds)
        warm_steps = self.step_seconds[1:] or self.step_seconds
        all_steps = statistics.fmean(warm_steps) * len(self.step_seconds)
        return sum(overhead + all_steps * (size / self.image_size) ** 2 for size in image_sizes)

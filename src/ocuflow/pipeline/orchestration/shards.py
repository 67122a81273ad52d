"""Dividing work among a pool's workers.

The flow run that divides it takes a shard itself, and then every shard that is still queued or has failed. So it
never waits for a busy pool, whose places may all be held by runs that are waiting too.
"""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from uuid import UUID

from prefect import get_run_logger

from ocuflow.core.errors import OcuflowError
from ocuflow.pipeline.orchestration.pools import submit, wait_for_run, withdraw
from ocuflow.pipeline.orchestration.tasks import as_task

MIN_SHARD_SIZE = 1000  # images that are worth the half minute which another worker takes to start


def count_shards(images: int, workers: int, min_shard_size: int) -> int:
    """Return into how many shards to divide the images. One means that they are not divided."""
    return max(1, min(workers, images // max(1, min_shard_size)))


def run_shards(
    deployment: str, parameters: dict[str, Any], count: int, run_here: Callable[[int], None], patience: float
) -> None:
    """Return once each of `count` shards is done, by a run of `deployment` or by `run_here`.

    The runs get `index` and `count` besides `parameters`. `patience` is as for `wait_for_run`.
    """

    def take(index: int) -> None:
        as_task(f"shard {index + 1} of {count}", run_here, index)

    with ExitStack() as cleanup:
        sent: dict[int, UUID] = {}
        for index in range(1, count):
            sent[index] = submit(deployment, parameters | {"index": index, "count": count})
            cleanup.callback(withdraw, sent[index])
        take(0)
        for index in reversed(range(1, count)):  # workers start from the other end
            if withdraw(sent[index]):
                del sent[index]
                take(index)
        for index, run_id in sent.items():
            try:
                wait_for_run(run_id, patience)
            except OcuflowError as error:
                get_run_logger().warning("Shard %d of %d is done again here, since %s", index + 1, count, error)
                take(index)

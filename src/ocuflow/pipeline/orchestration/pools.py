"""Sending a flow run to a work pool, and never waiting for it in silence."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.deployments import run_deployment
from prefect.runtime import flow_run
from prefect.states import Cancelled, Crashed

from ocuflow.core.errors import OcuflowError, TransientError

POLL = 2  # seconds
BEAT = 5


def run_on_pool(deployment: str, parameters: dict[str, Any], patience: float) -> None:
    """Wait for the run to succeed. `patience` is how many seconds a pool may have no worker, or a run be silent."""
    run: Any = run_deployment(deployment, parameters=parameters, timeout=0)
    alive, sign = time.monotonic(), None
    with get_client(sync_client=True) as client:
        while not run.state.is_final():
            time.sleep(POLL)
            run = client.read_flow_run(run.id)
            queued = run.state.is_scheduled()
            if (run.tags, run.state.id) != sign or (queued and has_worker(client, run.work_pool_name, patience)):
                alive, sign = time.monotonic(), (run.tags, run.state.id)
            if time.monotonic() - alive > patience and queued:
                reason = f"the work pool {run.work_pool_name!r} has had no worker for {patience:g} s"
                client.set_flow_run_state(run.id, Cancelled(message=reason), force=True)
                raise OcuflowError(reason, private=False)
            if time.monotonic() - alive > patience:
                client.set_flow_run_state(run.id, Crashed(message="Its worker fell silent"), force=True)
    if not run.state.is_completed():
        # A run that failed has used its own retries. One that crashed may do better on another worker.
        kind = TransientError if run.state.is_crashed() else OcuflowError
        raise kind(f"{deployment} ended {run.state.name}: {run.state.message}", private=False)


def has_worker(client: SyncPrefectClient, pool: str, within: float) -> bool:
    beats = [worker.last_heartbeat_time for worker in client.read_workers_for_work_pool(pool)]
    return any(beat and (datetime.now(UTC) - beat).total_seconds() < within for beat in beats)


@contextmanager
def signs_of_life() -> Iterator[None]:
    """Prefect shows a run whose machine died as running for ever, so a live one keeps changing a tag."""
    run_id, finished = flow_run.id, threading.Event()

    def beat() -> None:
        with get_client(sync_client=True) as client:
            while not finished.wait(BEAT):
                with suppress(Exception):  # the server may be away for a moment
                    client.update_flow_run(run_id, tags=[f"alive at {datetime.now(UTC):%H:%M:%S}"])

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        finished.set()

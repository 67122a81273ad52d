"""Sending a flow run to a work pool, and noticing when the pool has no worker or the run's worker has died."""

import time
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import WorkerStatus
from prefect.deployments import run_deployment
from prefect.events.filters import EventFilter, EventNameFilter, EventOccurredFilter, EventResourceFilter
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run
from prefect.states import Cancelled, Crashed

from ocuflow.core.errors import OcuflowError, TransientError

POLL_SECONDS = 2
HEARTBEAT_SECONDS = 30  # the shortest interval that Prefect allows
MAX_CLOCK_SKEW = timedelta(days=1)


def submit(deployment: str, parameters: dict[str, Any]) -> UUID:
    """Ask for a run of a deployment, and return its id at once."""
    variables = {"env": {"PREFECT_FLOWS_HEARTBEAT_FREQUENCY": str(HEARTBEAT_SECONDS)}}
    try:
        run: Any = run_deployment(deployment, parameters=parameters, job_variables=variables, timeout=0)
    except ObjectNotFound:
        raise OcuflowError(f"Prefect has no deployment {deployment}; run `ocuflow deploy`", private=False) from None
    return run.id


def withdraw(run_id: UUID) -> bool:
    """Cancel a flow run that no worker has taken, and return whether it was such."""
    with get_client(sync_client=True) as client:
        run: Any = client.read_flow_run(run_id)
        if run.state.is_scheduled():
            client.set_flow_run_state(run_id, Cancelled(message="withdrawn by the run that sent it"), force=True)
        return run.state.is_scheduled()


def count_workers(deployment: str) -> int:
    """Return how many workers could share a job: this flow run's own, and the others in the deployment's pool."""
    with get_client(sync_client=True) as client:
        pool = _pool_of(client, deployment)
        if pool is None:
            return 1
        online = sum(worker.status == WorkerStatus.ONLINE for worker in client.read_workers_for_work_pool(pool))
        is_in_pool = client.read_flow_run(flow_run.id).work_pool_name == pool
    return max(online, 1) if is_in_pool else online + 1


def is_served(deployment: str, within: float) -> bool:
    """Return whether a worker of the deployment's pool has been heard from in the last `within` seconds."""
    with get_client(sync_client=True) as client:
        pool = _pool_of(client, deployment)
        return pool is not None and _has_worker(client, pool, within)


def wait_for_run(run_id: UUID, patience: float) -> None:
    """Return once a flow run has completed, and raise if it ends in any other way.

    `patience` is how many seconds its pool may have no worker, or the run send no heartbeat.
    """
    with get_client(sync_client=True) as client:
        state = _final_state(client, run_id, patience)
    if not state.is_completed():
        # A run that failed has used its own retries. One that crashed may do better on another worker.
        kind = TransientError if state.is_crashed() else OcuflowError
        raise kind(f"the flow run ended {state.name}: {state.message}", private=False)


def _final_state(client: SyncPrefectClient, run_id: UUID, patience: float) -> Any:
    """Return the state that a run ends in. Prefect would show one whose machine died as running for ever."""
    max_silence = max(patience, 2 * HEARTBEAT_SECONDS)  # a live run is silent between two heartbeats
    last_activity = None
    last_active_at = time.monotonic()
    while True:
        run: Any = client.read_flow_run(run_id)
        if run.state.is_final():
            return run.state
        is_queued = run.state.is_scheduled()
        activity = (run.state.id, _latest_heartbeat(client, run))
        if activity != last_activity or (is_queued and _has_worker(client, run.work_pool_name, patience)):
            last_activity = activity
            last_active_at = time.monotonic()

        silence = time.monotonic() - last_active_at
        if is_queued and silence > patience:
            reason = f"the work pool {run.work_pool_name!r} has had no worker for {patience:g} s"
            client.set_flow_run_state(run_id, Cancelled(message=reason), force=True)
            raise OcuflowError(reason, private=False)
        if not is_queued and silence > max_silence:
            reason = f"its worker has sent no heartbeat for {max_silence:g} s"
            client.set_flow_run_state(run_id, Crashed(message=reason), force=True)
        time.sleep(POLL_SECONDS)


def _latest_heartbeat(client: SyncPrefectClient, run: Any) -> UUID | None:
    """Return the id of a run's latest heartbeat. Its time would be by another machine's clock."""
    period: Any = {"since": run.created - MAX_CLOCK_SKEW, "until": datetime.now(UTC) + MAX_CLOCK_SKEW}
    heartbeats = EventFilter(
        occurred=EventOccurredFilter(**period),
        event=EventNameFilter(name=["prefect.flow-run.heartbeat"]),
        resource=EventResourceFilter(id=[f"prefect.flow-run.{run.id}"]),
    )
    events = client.read_events(heartbeats, limit=1).events  # newest first
    return events[0].id if events else None


def _pool_of(client: SyncPrefectClient, deployment: str) -> str | None:
    try:
        return client.read_deployment_by_name(deployment).work_pool_name
    except ObjectNotFound:
        return None


def _has_worker(client: SyncPrefectClient, pool: str, within: float) -> bool:
    """Return whether a worker of the pool has been heard from in the last `within` seconds."""
    since = datetime.now(UTC) - timedelta(seconds=within)
    workers = client.read_workers_for_work_pool(pool)
    return any(worker.last_heartbeat_time and worker.last_heartbeat_time > since for worker in workers)

"""A lock per task, for everyone who shares a registry.

MLflow cannot compare-and-set an alias, and a file lock would not reach other machines. But the names of
registered models are unique, so creating one is an atomic test-and-set.
"""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from mlflow.exceptions import MlflowException

from ocuflow.registry.store import Registry

LEASE = 30.0  # seconds; holders make a few small calls, so one that takes longer was killed


@contextmanager
def locked(registry: Registry, task: str) -> Iterator[None]:
    client, name, token = registry.client, f"{task}.lock", uuid.uuid4().hex
    holder, since, broken = None, time.monotonic(), []
    while holder != token:
        try:
            client.create_registered_model(name, description=token)
            break
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        if (found := registry.find(name)) and found.description != holder:
            holder, since = found.description, time.monotonic()
        elif found and time.monotonic() - since > LEASE:
            # Renamed after its holder, so that of two who break the same lock only one succeeds.
            with suppress(MlflowException):
                client.rename_registered_model(name, f"{name}.{holder}")
                broken.append(f"{name}.{holder}")
        time.sleep(0.1)
    try:
        yield
    finally:
        if (found := registry.find(name)) and found.description == token:
            client.delete_registered_model(name)
        for stale in broken:
            client.delete_registered_model(stale)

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

LEASE = 30.0  # seconds; a lock is held for a few small calls, so an owner that takes longer was killed


@contextmanager
def locked(registry: Registry, task: str) -> Iterator[None]:
    name = f"{task}.lock"
    token = uuid.uuid4().hex
    expired_locks = _acquire(registry, name, token)
    try:
        yield
    finally:
        lock = registry.find(name)
        if lock and lock.description == token:
            registry.client.delete_registered_model(name)
        for expired in expired_locks:
            registry.client.delete_registered_model(expired)


def _acquire(registry: Registry, name: str, token: str) -> list[str]:
    """Wait until the lock is ours, and return the new names of the expired locks that were moved out of the way."""
    owner = None
    owned_since = time.monotonic()
    expired_locks: list[str] = []
    while owner != token:  # a request that was retried may have made the lock, though it seemed to fail
        try:
            registry.client.create_registered_model(name, description=token)
            break
        except MlflowException as error:
            # MLflow looks up the model that was in the way, and reports it missing if it was released meanwhile.
            if error.error_code not in ("RESOURCE_ALREADY_EXISTS", "RESOURCE_DOES_NOT_EXIST"):
                raise
        lock = registry.find(name)
        if lock and lock.description != owner:
            owner = lock.description
            owned_since = time.monotonic()
        elif lock and time.monotonic() - owned_since > LEASE:
            # It is renamed after its owner, so that of two who break the same lock only one succeeds.
            with suppress(MlflowException):
                registry.client.rename_registered_model(name, f"{name}.{owner}")
                expired_locks.append(f"{name}.{owner}")
        time.sleep(0.1)
    return expired_locks

"""Keeping the server's model the one that its name stands for."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ocuflow.core.console import out
from ocuflow.core.errors import OcuflowError
from ocuflow.inference.model import Model
from ocuflow.pipeline.acceleration import accelerate
from ocuflow.pipeline.loading import find_package, open_package
from ocuflow.pipeline.workspace import Workspace
from ocuflow.registry.database import DATABASE
from ocuflow.server.service import Service

LOCAL_SECONDS = 0.5  # between looks at a registry's file
SERVER_SECONDS = 5  # between questions to an MLflow server, and between tries after a failure


class Follower:
    """It swaps in a model only once that has answered, and otherwise leaves the one in use."""

    def __init__(self, service: Service, workspace: Workspace, name: str) -> None:
        self._service = service
        self._workspace = workspace
        self._name = name
        self._is_remote = bool(workspace.server)
        self._seen: object = None  # the state of the registry's file when the name was last followed
        self._damaged: object = None  # the state of the package that last failed to open

    @contextmanager
    def running(self) -> Iterator[None]:
        stop = threading.Event()
        threading.Thread(target=self._run, args=(stop,), name="follower", daemon=True).start()
        try:
            yield
        finally:
            stop.set()

    def _run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            self.check()
            stop.wait(SERVER_SECONDS if self._is_remote or self._service.problem else LOCAL_SECONDS)

    def check(self) -> None:
        """Look the name up, if the registry may have changed. This never raises."""
        try:
            state = self._registry_state()
            if state is not None and state == self._seen:
                return
            self._seen = None
            if self._switch_to(*find_package(self._name)):
                self._seen = state
                self._service.problem = ""
        except Exception as error:  # MLflow and its stores raise many types
            self._report(f"{self._name} cannot be found in the registry", error)

    def _registry_state(self) -> object:
        """Return what changes whenever a local registry does, or None for a server."""
        if self._is_remote:
            return None
        database = self._workspace.registry / DATABASE
        if not database.exists():  # looking a name up would make an empty one
            raise OcuflowError(f"there is no {database}")
        return _state(database, database.with_name(f"{DATABASE}-wal"))

    def _switch_to(self, folder: Path, version: str) -> bool:
        """Return whether `version` is now in use."""
        current = self._service.model
        if current and current.name.split()[0] == version:  # without "(edited)"
            return True
        state = folder, _state(*folder.glob("*"))
        problem = f"the package of {version} is damaged"
        if state == self._damaged:
            self._service.problem = problem
            return False
        try:
            self._service.model = _open_whole(folder, version)
        except Exception as error:
            self._damaged = state if isinstance(error, OcuflowError) else None  # a lack of memory may pass
            self._report(problem, error)
            return False
        out.print(f"Now serving {version}")
        return True

    def _report(self, problem: str, cause: Exception) -> None:
        if problem != self._service.problem:
            model = self._service.model
            consequence = f"Still serving {model.name}" if model else "Waiting for a model"
            detail = cause if isinstance(cause, OcuflowError) else type(cause).__name__  # a URL may hold a password
            out.print(f"{consequence}, since {problem}: {detail}")
        self._service.problem = problem


def warm_up(model: Model) -> Model:
    """Return the model once it has answered, so that a network that cannot run is found before any request."""
    side = max(model.card.image_size, 64)
    model.table(["blank"], [model.read(np.zeros((side, side, 3), np.uint8))])
    return accelerate(model, now=True)  # so that no request waits for a GPU to start


def _open_whole(folder: Path, version: str) -> Model:
    model = open_package(folder, version)
    if model.name != version:  # damaged weights may still load
        raise OcuflowError(f"{folder} differs from what was registered")
    return warm_up(model)


def _state(*files: Path) -> list[tuple[int, int, int]]:
    found = [file.stat() for file in sorted(files) if file.exists()]
    return [(stat.st_ino, stat.st_size, stat.st_ctime_ns) for stat in found]

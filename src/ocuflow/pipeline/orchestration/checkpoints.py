"""Checkpoints that follow a run to another worker, through the DVC remote."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dvc.repo import Repo

from ocuflow.core.console import out
from ocuflow.core.errors import TransientError
from ocuflow.core.storage import atomic
from ocuflow.training.checkpoint import Checkpoint


@dataclass(frozen=True)
class SharedCheckpoint(Checkpoint):
    """A checkpoint with a copy under checkpoints/ on the DVC remote of the workspace in `root`."""

    root: Path

    def _remote(self) -> tuple[Any, str]:
        """Return the remote's file system, and the copy's path in it."""
        with Repo(str(self.root)) as repo:
            remote = repo.cloud.get_remote()
        remote.fs.fs.invalidate_cache()
        return remote.fs, remote.fs.join(remote.path, "checkpoints", self.path.name)

    def save(self, state: dict[str, Any]) -> None:
        super().save(state)
        try:
            filesystem, remote_path = self._remote()
            filesystem.put_file(str(self.path), remote_path)
        except Exception as error:  # each kind of remote has its own types, and none is worth a lost run
            out.print(f"The checkpoint is on this worker only, until the remote answers ({type(error).__name__})")

    def load(self) -> dict[str, Any] | None:
        """Return this worker's state or the remote's, whichever has more epochs."""
        downloaded = Checkpoint(self.path.with_suffix(f".{os.getpid()}"), self.fingerprint)
        try:
            filesystem, remote_path = self._remote()
            if filesystem.exists(remote_path):
                with atomic(downloaded.path) as partial:
                    filesystem.get_file(remote_path, str(partial))
        except Exception as error:
            raise TransientError(f"the DVC remote did not give the checkpoint ({type(error).__name__})") from None
        states = [state for state in (super().load(), downloaded.load()) if state]
        downloaded.path.unlink(missing_ok=True)
        return max(states, key=lambda state: len(state["history"]), default=None)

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
    root: Path

    def _remote(self) -> tuple[Any, str]:
        with Repo(str(self.root)) as repo:
            remote = repo.cloud.get_remote()
        remote.fs.fs.invalidate_cache()
        return remote.fs, remote.fs.join(remote.path, "checkpoints", self.path.name)

    def save(self, state: dict[str, Any]) -> None:
        super().save(state)
        try:
            files, place = self._remote()
            files.put_file(str(self.path), place)
        except Exception as error:  # each kind of remote has its own types, and none is worth a lost run
            out.print(f"The checkpoint is on this worker only, until the remote answers ({type(error).__name__})")

    def load(self) -> dict[str, Any] | None:
        """Whichever of this worker's and the remote's has come further."""
        theirs = Checkpoint(self.path.with_suffix(f".{os.getpid()}"), self.fingerprint)
        try:
            files, place = self._remote()
            if files.exists(place):
                with atomic(theirs.path) as partial:
                    files.get_file(place, str(partial))
        except Exception as error:
            raise TransientError(f"the DVC remote did not give the checkpoint ({type(error).__name__})") from None
        states = [state for state in (super().load(), theirs.load()) if state]
        theirs.path.unlink(missing_ok=True)
        return max(states, key=lambda state: len(state["history"]), default=None)

"""Checkpoints that follow a run to another worker, through the DVC remote."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ocuflow.core.console import out
from ocuflow.core.errors import TransientError
from ocuflow.pipeline.orchestration.remote import RemoteFolder
from ocuflow.training.checkpoint import Checkpoint

FOLDER = "checkpoints"


@dataclass(frozen=True)
class SharedCheckpoint(Checkpoint):
    """A checkpoint with a copy under checkpoints/ on the DVC remote of the workspace in `root`."""

    root: Path

    def save(self, state: dict[str, Any]) -> None:
        super().save(state)
        try:
            RemoteFolder(self.root, FOLDER).upload(self.path.parent, [self.path.name])
        except TransientError as error:  # which is not worth a lost run
            out.print(f"The checkpoint is on this worker only, since {error}")

    def load(self) -> dict[str, Any] | None:
        """Return this worker's state or the remote's, whichever has more epochs."""
        remote = RemoteFolder(self.root, FOLDER)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=self.path.parent) as scratch:
            remote.download(Path(scratch), remote.sizes().keys() & {self.path.name})
            downloaded = Checkpoint(Path(scratch) / self.path.name, self.fingerprint).load()
        states = [state for state in (super().load(), downloaded) if state]
        return max(states, key=lambda state: len(state["history"]), default=None)

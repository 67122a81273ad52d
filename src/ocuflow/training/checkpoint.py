"""What training needs to go on after a kill."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ocuflow.core.storage import atomic


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    fingerprint: str  # of the data, settings and code: the state of any other training is ignored

    def save(self, state: dict[str, Any]) -> None:
        # Through memory, because torch.save reports a full disk as an internal error.
        torch.save({"fingerprint": self.fingerprint, **state}, content := io.BytesIO())
        with atomic(self.path) as partial:
            partial.write_bytes(content.getbuffer())

    def load(self) -> dict[str, Any] | None:
        if not self.path.exists():
            return None
        state = torch.load(self.path, map_location="cpu", weights_only=True)
        return state if state["fingerprint"] == self.fingerprint else None

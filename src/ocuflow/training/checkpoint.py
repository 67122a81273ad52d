"""The state that lets an interrupted training resume."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ocuflow.core.storage import atomic


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    fingerprint: str  # of the data, the settings and the code

    def save(self, state: dict[str, Any]) -> None:
        # Serialised in memory first, because torch.save reports a full disk as an internal error.
        content = io.BytesIO()
        torch.save({"fingerprint": self.fingerprint, **state}, content)
        with atomic(self.path) as partial:
            partial.write_bytes(content.getbuffer())

    def load(self) -> dict[str, Any] | None:
        """Return the saved state, or None if there is none or it belongs to another training."""
        if not self.path.exists():
            return None
        state = torch.load(self.path, map_location="cpu", weights_only=True)
        return state if state["fingerprint"] == self.fingerprint else None

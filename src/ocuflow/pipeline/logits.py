"""An ONNX network's logits for a task's stored images."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ocuflow.core.console import progress
from ocuflow.core.frames import cached_rows
from ocuflow.core.parallel import parallel_map
from ocuflow.core.storage import file_digest, fingerprint
from ocuflow.data.store import open_store
from ocuflow.data.task import TaskData
from ocuflow.inference.network import Network
from ocuflow.pipeline.workspace import Workspace


def stored_logits(
    workspace: Workspace, data: TaskData, images: pd.DataFrame, network: Path, members: Sequence[Path] = ()
) -> np.ndarray:
    """Remembered by the network's content, so a blend of `members` and a shared model run nothing again."""

    def compute(new: pd.DataFrame) -> Iterable[dict[str, np.ndarray]]:
        found: Iterable[np.ndarray]
        if members:
            found = np.mean([stored_logits(workspace, data, new, member) for member in members], axis=0)
        else:
            run, stored = Network(network), open_store(workspace.images(data.info.dataset), data.info.store, new.digest)
            found = progress(parallel_map(lambda row: run(stored[row])[0], range(len(new))), "Scoring", len(new))
        return ({"logits": logits} for logits in found)

    memory = workspace.cache / "logits" / f"{fingerprint(file_digest(network), data.info.store)}.parquet"
    return np.array(cached_rows(memory, images, compute).logits.tolist())

"""One run per GPU."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from getpass import getuser
from pathlib import Path

import torch

from ocuflow.core.errors import OcuflowError
from ocuflow.core.locks import claim


@contextmanager
def claim_gpus(count: int, device: str) -> Iterator[None]:
    """Wait for free GPUs and hide the others. To be entered before anything touches CUDA."""
    present = torch.cuda.device_count() if device in ("auto", "cuda") else 0
    if not present:
        yield
        return
    if count > present:
        raise OcuflowError(f"the run needs {count} GPUs, but this machine has {present}")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",") if visible else [str(number) for number in range(present)]
    with claim(Path(tempfile.gettempdir()) / f"ocuflow-gpus-{getuser()}", names, count) as held:
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(held)
        try:
            yield
        finally:
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(names)

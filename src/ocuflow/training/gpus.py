"""Locks that give each GPU to one run at a time."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from getpass import getuser
from pathlib import Path

import torch

from ocuflow.core.devices import requested_device
from ocuflow.core.errors import OcuflowError
from ocuflow.core.locks import claim


@contextmanager
def claim_gpus(count: int, device: str) -> Iterator[None]:
    """Wait for `count` free GPUs and hide the others. Enter this before anything touches CUDA."""
    available = torch.cuda.device_count() if requested_device(device) in ("auto", "cuda") else 0
    if not available:
        yield
        return
    if count > available:
        raise OcuflowError(f"the run needs {count} GPUs, but this machine has {available}")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",") if visible else [str(number) for number in range(available)]
    lock_folder = Path(tempfile.gettempdir()) / f"ocuflow-gpus-{getuser()}"
    with claim(lock_folder, names, count) as claimed:
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(claimed)
        try:
            yield
        finally:
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(names)

"""Gathering single images from many threads into batches, which a GPU needs to be of use."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import torch
from torch import nn

BATCH_SIZE = 8


@contextmanager
def inference(device: torch.device, dtype: torch.dtype) -> Iterator[None]:
    """Run networks without gradients, in `dtype`, and with kernels that are chosen by rule and not by timing."""
    with (
        torch.no_grad(),
        torch.autocast(device.type, dtype, enabled=dtype != torch.float32),
        # TF32 would put fp32 results further from the packaged model's than the gate allows.
        torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False),
    ):
        yield


class BatchedModule:
    """A module as a function of one image, which any number of threads may call.

    No image waits for others to arrive. Batches are padded to one size, since kernels and their rounding go by it.
    """

    def __init__(self, module: nn.Module, device: torch.device, dtype: torch.dtype = torch.float32) -> None:
        # Each thread has a current GPU of its own, which is the first unless told otherwise.
        self.device = torch.empty(0, device=device).device
        self.dtype = dtype
        self.module = module.to(self.device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
        self._waiting: deque[tuple[np.ndarray, Future[np.ndarray]]] = deque()
        self._worker = ThreadPoolExecutor(1, "batches")  # cuDNN and cuBLAS keep their plans and memory by thread

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        output: Future[np.ndarray] = Future()
        self._waiting.append((pixels, output))
        self._worker.submit(self._run_waiting)
        return output.result()

    def _run_waiting(self) -> None:
        requests = [self._waiting.popleft() for _ in range(min(len(self._waiting), BATCH_SIZE))]
        if not requests:  # an earlier batch took this call's image along
            return
        try:
            rows = self._forward([pixels for pixels, _ in requests])
        except Exception as error:
            for _, output in requests:
                output.set_exception(error)
            return
        for (_, output), row in zip(requests, rows, strict=True):
            output.set_result(row)

    def _forward(self, images: list[np.ndarray]) -> np.ndarray:
        padding = [images[0]] * (BATCH_SIZE - len(images))
        batch = torch.from_numpy(np.stack(images + padding)).to(self.device)
        with inference(self.device, self.dtype):
            return self.module(batch)[: len(images)].cpu().numpy()

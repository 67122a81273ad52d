"""The processes that train one network together: one, or several under `torchrun`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel


@dataclass(frozen=True)
class DistributedContext:
    rank: int = 0
    size: int = 1

    @property
    def is_primary(self) -> bool:
        """The leader alone prints and writes."""
        return self.rank == 0

    def total(self, value: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(value := value.clone())
        return value

    def leaders(self, value: Tensor) -> Tensor:
        """So that all take the same decision from it."""
        if self.size > 1:
            dist.broadcast(value, src=0)
        return value

    def share(self, model: nn.Module, device: torch.device) -> nn.Module:
        if self.size == 1:
            return model
        if device.type == "cuda":  # PyTorch has no synchronised batch norm for CPUs
            model = nn.SyncBatchNorm.convert_sync_batchnorm(model)
        return DistributedDataParallel(model)


SINGLE_PROCESS = DistributedContext()


def launched() -> bool:
    return "LOCAL_RANK" in os.environ


@contextmanager
def init_distributed(device: torch.device) -> Iterator[DistributedContext]:
    if not launched():
        yield SINGLE_PROCESS
        return
    if device.type == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield DistributedContext(dist.get_rank(), dist.get_world_size())
    finally:
        dist.destroy_process_group()

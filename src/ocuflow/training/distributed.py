"""Data-parallel training: one process, or several under `torchrun`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
import torch.distributed as dist
from timm.layers import convert_sync_batchnorm
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ocuflow.core.console import out


@dataclass(frozen=True)
class DistributedContext:
    """This process's place among those that train one network. With one process, its methods change nothing."""

    rank: int = 0
    world_size: int = 1

    @property
    def is_primary(self) -> bool:
        """Only the primary process prints and writes files."""
        return self.rank == 0

    @property
    def shard(self) -> slice:
        """Return the slice of a batch that this process trains on."""
        return slice(self.rank, None, self.world_size)

    def log(self, message: str) -> None:
        if self.is_primary:
            out.print(message)

    def all_reduce_sum(self, value: Tensor) -> Tensor:
        """Return the sum of every process's `value`."""
        if self.world_size == 1:
            return value
        total = value.clone()
        dist.all_reduce(total)
        return total

    def broadcast(self, value: Tensor) -> Tensor:
        """Return the primary process's `value`, so that all take the same decision from it."""
        if self.world_size > 1:
            dist.broadcast(value, src=0)
        return value

    def wrap_model(self, model: nn.Module, device: torch.device) -> nn.Module:
        """Return `model` with its gradients averaged over the processes."""
        if self.world_size == 1:
            return model
        return DistributedDataParallel(sync_batch_norm(model, device))


SINGLE_PROCESS = DistributedContext()


def sync_batch_norm(model: nn.Module, device: torch.device) -> nn.Module:
    """Return `model` with batch statistics shared among the processes, which PyTorch can do only on GPUs."""
    if device.type != "cuda":
        return model
    # PyTorch's own converter drops the activations that timm keeps inside its norm layers.
    return convert_sync_batchnorm(model)


def is_under_torchrun() -> bool:
    return "LOCAL_RANK" in os.environ


@contextmanager
def init_distributed(device: torch.device) -> Iterator[DistributedContext]:
    """Join the process group that `torchrun` started, if any, and yield this process's place in it."""
    if not is_under_torchrun():
        yield SINGLE_PROCESS
        return
    if device.type == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield DistributedContext(dist.get_rank(), dist.get_world_size())
    finally:
        dist.destroy_process_group()

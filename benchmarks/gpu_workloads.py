"""What `gpu_check.py` times: training, encoding and prediction, each beside the usual PyTorch script.

Networks have random weights, which are as quick as any.
"""

import shutil
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from stock import StockDataset, create_loader
from timing import Workload
from torch import nn
from training import variants_of

from ocuflow.core.parallel import parallel_map
from ocuflow.features.cache import FeatureCache
from ocuflow.features.torch_encoder import TorchEncoder
from ocuflow.inference.preprocessing import Preprocessing
from ocuflow.models import create_model
from ocuflow.models.stand_in import TorchStandIn
from ocuflow.training.hardware import choose_device, choose_hardware


@dataclass(frozen=True)
class Scale:
    """How large the work is."""

    seconds: float  # for which each workload is repeated, once it has run once
    photographs: int  # in a round
    small_images: int  # in a round at 28 px
    training_sizes: tuple[int, ...]
    foundation_size: int
    foundation_blocks: int


FULL = Scale(5, 1024, 4096, (224, 28), 448, 6)
REHEARSAL = Scale(0, 4, 4, (66,), 28, 1)


@dataclass(frozen=True)
class Benchmark:
    images: int  # in a round
    variants: dict[str, Callable[[], Workload]]  # the first is stock


def benchmarks(scale: Scale, folder: Path) -> dict[str, Benchmark]:
    """Return the benchmarks by title, for the photographs in `folder`. This does not touch the device."""
    found = {}
    for size in scale.training_sizes:
        count = scale.small_images if size == 28 else scale.photographs
        variants = {
            name: partial(create, network, size, count, folder)
            for name, (create, network) in variants_of("pcrnet18").items()
        }
        found[f"training pcrnet18 at {size} px"] = Benchmark(count, variants)
    for work, stock, ours in ("encoding", stock_encoding, encoding), ("prediction", stock_prediction, prediction):
        variants = {"stock": partial(stock, scale, folder), "ocuflow": partial(ours, scale, folder)}
        found[f"{work} with foundation at {scale.foundation_size} px"] = Benchmark(scale.photographs, variants)
    return found


def encoding(scale: Scale, folder: Path) -> Workload:
    """Return a function that reads the photographs and fills an empty feature cache from them."""
    hardware = choose_hardware()
    encoder = TorchEncoder(_foundation(scale).get_submodule("frozen"), hardware.device, hardware.dtype)
    preprocess = Preprocessing("fundus", scale.foundation_size)
    paths = sorted(folder.iterdir())
    cache = folder.with_name("cache")

    def run() -> None:
        shutil.rmtree(cache, ignore_errors=True)
        features = FeatureCache(cache, encoder)
        deque(parallel_map(lambda row: features.features(_unique(preprocess(paths[row]), row)), range(len(paths))), 0)

    return run


def prediction(scale: Scale, folder: Path) -> Workload:
    """Return a function that reads the photographs and gets their logits, with no check against a package."""
    stand_in = TorchStandIn(_foundation(scale), scale.foundation_size, choose_device(), int8=True)
    preprocess = Preprocessing("fundus", scale.foundation_size)
    paths = sorted(folder.iterdir())
    return lambda: list(parallel_map(lambda path: stand_in(preprocess(path)), paths))


def stock_encoding(scale: Scale, folder: Path) -> Workload:
    """Return a function that brings each photograph's features to the CPU, and saves none."""
    return _stock(_foundation(scale).get_submodule("frozen"), scale, folder)


def stock_prediction(scale: Scale, folder: Path) -> Workload:
    return _stock(_foundation(scale), scale, folder)


def _stock(network: nn.Module, scale: Scale, folder: Path) -> Workload:
    device = choose_device()
    network.to(device)
    loader = create_loader(StockDataset(sorted(folder.iterdir()), scale.foundation_size))

    @torch.no_grad()
    def run() -> None:
        for images, _ in loader:
            network(images.to(device)).cpu()

    return run


def _foundation(scale: Scale) -> nn.Module:
    return create_model("foundation", 8, scale.foundation_size, blocks=scale.foundation_blocks, field="round").eval()


def _unique(pixels: np.ndarray, row: int) -> np.ndarray:
    """Return the picture with its number in a corner. The photographs repeat, and the cache would notice."""
    marked = pixels.copy()
    marked[0, 0, :2] = divmod(row, 256)
    return marked

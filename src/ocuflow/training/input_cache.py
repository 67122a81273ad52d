"""Caching a dataset's inputs, where preparing them again in every epoch would be the main cost of training."""

import math
import shutil
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from ocuflow.models.foundation import Foundation
from ocuflow.models.resnet import SMALL_IMAGE
from ocuflow.training.augmentation import Augmentation
from ocuflow.training.batches import ImageDataset
from ocuflow.training.cached_features import cache_features
from ocuflow.training.hardware import Hardware

MAX_FREE_SHARE = 0.4  # of a GPU's memory or a disk, that a cache may take
CHUNK_IMAGES = 256  # how many are copied into the cache at a time


@dataclass(frozen=True)
class StoredPixels:
    """Stands in for a cache that has no room. It reads the stored images as batches need them."""

    dataset: ImageDataset
    device = torch.device("cpu")

    def __getitem__(self, row: int) -> Tensor:
        return torch.tensor(self.dataset.pixels(row))

    def index_select(self, dim: int, rows: Tensor) -> Tensor:
        return torch.from_numpy(np.stack([self.dataset.pixels(row) for row in rows.tolist()], dim))


def cache_inputs(
    network: nn.Module, dataset: ImageDataset, augment: Augmentation | None, hardware: Hardware, scratch: Path | None
) -> ImageDataset:
    """Return `dataset` with its inputs cached, or unchanged if a cache would gain nothing.

    Cached inputs are augmented by the batch and do not grow, so free space may decide only where they are kept.
    """
    if isinstance(network, Foundation) and not augment and scratch:
        return cache_features(network.frozen, dataset, hardware, scratch)
    loading_is_bottleneck = hardware.device.type == "cuda" or dataset.image_size <= SMALL_IMAGE
    if loading_is_bottleneck and (augment is None or augment.supports_batches):
        return _cache_pixels(dataset, hardware.device, scratch)
    return dataset


def _cache_pixels(dataset: ImageDataset, device: torch.device, scratch: Path | None) -> ImageDataset:
    stored = StoredPixels(dataset)
    shape = (len(dataset), *dataset.pixels(0).shape)
    cache = _allocate_on_gpu(shape, device) if device.type == "cuda" else None
    if cache is None:
        cache = _allocate_on_disk(shape, scratch)
    if cache is None:
        return replace(dataset, cached_inputs=stored)
    for rows in torch.arange(len(dataset)).split(CHUNK_IMAGES):
        start = int(rows[0])
        cache[start : start + len(rows)] = stored.index_select(0, rows)
    return replace(dataset, cached_inputs=cache)


def _allocate_on_gpu(shape: tuple[int, ...], device: torch.device) -> Tensor | None:
    """Return empty bytes on the GPU, or None if there is no room for them."""
    free_bytes, _ = torch.cuda.mem_get_info(device)
    if math.prod(shape) > MAX_FREE_SHARE * free_bytes:
        return None
    return torch.empty(shape, dtype=torch.uint8, device=device)


def _allocate_on_disk(shape: tuple[int, ...], scratch: Path | None) -> Tensor | None:
    """Return empty bytes that are mapped from a file, or None if there is no room for them."""
    free_bytes = shutil.disk_usage(scratch or tempfile.gettempdir()).free
    if math.prod(shape) > MAX_FREE_SHARE * free_bytes:
        return None
    # The file has no name, so a killed run leaves nothing behind.
    with tempfile.TemporaryFile(dir=scratch) as file:
        return torch.from_numpy(np.memmap(file, np.uint8, "w+", shape=shape))

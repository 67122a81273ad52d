"""Caching a dataset's inputs, where preparing them again in every epoch would be the main cost of training."""

import math
import shutil
import tempfile
from dataclasses import replace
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


def cache_inputs(
    network: nn.Module, dataset: ImageDataset, augment: Augmentation | None, hardware: Hardware, scratch: Path | None
) -> ImageDataset:
    """Return `dataset` with its inputs cached, or unchanged if a cache would gain nothing or does not fit."""
    if isinstance(network, Foundation) and not augment and scratch:
        return cache_features(network.frozen, dataset, hardware, scratch)
    loading_is_bottleneck = hardware.device.type == "cuda" or dataset.image_size <= SMALL_IMAGE
    if loading_is_bottleneck and (augment is None or augment.supports_batches):
        return _cache_pixels(dataset, hardware.device, scratch)
    return dataset


def _cache_pixels(dataset: ImageDataset, device: torch.device, scratch: Path | None) -> ImageDataset:
    cache = _allocate((len(dataset), *dataset.pixels(0).shape), torch.uint8, device, scratch)
    if cache is None:
        return dataset
    for start in range(0, len(dataset), CHUNK_IMAGES):
        stop = min(start + CHUNK_IMAGES, len(dataset))
        pixels = np.stack([dataset.pixels(row) for row in range(start, stop)])
        cache[start:stop] = torch.from_numpy(pixels)
    return replace(dataset, cached_inputs=cache)


def _allocate(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device, scratch: Path | None) -> Tensor | None:
    """Return an empty tensor on the GPU or mapped from a file, or None if there is no room for it."""
    num_bytes = math.prod(shape) * dtype.itemsize
    if device.type == "cuda":
        free_bytes, _ = torch.cuda.mem_get_info(device)
        if num_bytes >= MAX_FREE_SHARE * free_bytes:
            return None
        return torch.empty(shape, dtype=dtype, device=device)
    free_bytes = shutil.disk_usage(scratch or tempfile.gettempdir()).free
    if num_bytes > MAX_FREE_SHARE * free_bytes:
        return None
    # The file has no name, so a killed run leaves nothing behind.
    with tempfile.TemporaryFile(dir=scratch) as file:
        mapped = np.memmap(file, np.uint8, "w+", shape=num_bytes)
        return torch.from_numpy(mapped).view(dtype).view(shape)

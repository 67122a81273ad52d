"""Keeping a training's inputs at hand, where preparing them again for every epoch would be the main cost."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from ocuflow.core.console import progress
from ocuflow.models.foundation import Foundation
from ocuflow.models.resnet import SMALL_IMAGE
from ocuflow.training.augmentation import Augmentation
from ocuflow.training.batches import ImageDataset
from ocuflow.training.hardware import DTYPES, Hardware
from ocuflow.training.trainer import outputs

ROOM = 0.4  # of a GPU's or a disk's free space


def cache_inputs(
    network: nn.Module, examples: ImageDataset, augment: Augmentation | None, hardware: Hardware, scratch: Path | None
) -> ImageDataset:
    """`examples` as they are, if holding them would gain nothing or they do not fit."""
    if isinstance(network, Foundation) and not augment:
        return _encoded(network.frozen, examples, hardware, scratch)
    starved = hardware.device.type == "cuda" or examples.image_size <= SMALL_IMAGE
    if not starved or (augment and not augment.by_batch):
        return examples
    held = _allocate((len(examples), *examples.pixels(0).shape), torch.uint8, hardware.device, scratch)
    if held is None:
        return examples
    for start in range(0, len(examples), 256):
        rows = range(start, min(start + 256, len(examples)))
        held[start : rows.stop] = torch.from_numpy(np.stack([examples.pixels(row) for row in rows]))
    return replace(examples, held=held)


def _encoded(frozen: nn.Module, examples: ImageDataset, hardware: Hardware, scratch: Path | None) -> ImageDataset:
    rows = (row for batch in outputs(frozen, examples, hardware) for row in batch)
    first = next(rows)
    held = _allocate((len(examples), *first.shape), DTYPES[hardware.precision], hardware.device, scratch)
    if held is None:
        return examples
    held[0] = first
    for place, row in enumerate(progress(rows, "Running the frozen layers", len(examples) - 1), 1):
        held[place] = row
    return replace(examples, held=held, encoded=True)


def _allocate(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device, scratch: Path | None) -> Tensor | None:
    """On the GPU, or mapped from a file that has no name, so that a kill leaves nothing behind."""
    size = int(np.prod(shape)) * dtype.itemsize
    if device.type == "cuda" and size < ROOM * torch.cuda.mem_get_info(device)[0]:
        return torch.empty(shape, dtype=dtype, device=device)
    if device.type == "cuda" or size > ROOM * shutil.disk_usage(scratch or tempfile.gettempdir()).free:
        return None
    with tempfile.TemporaryFile(dir=scratch) as file:
        return torch.from_numpy(np.memmap(file, np.uint8, "w+", shape=size)).view(dtype).view(shape)

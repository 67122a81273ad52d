"""Which images an epoch sees, and how they reach the device."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from ocuflow.core.parallel import CORES
from ocuflow.inference.preprocessing import resize
from ocuflow.training.distributed import SINGLE_PROCESS, DistributedContext

if TYPE_CHECKING:
    from ocuflow.training.augmentation import Augmentation

CHUNK_VALUES = 1_200_000  # how many values of cached inputs are looked up and augmented in one call
GPU_CHUNK_VALUES = 20_000_000  # the same on a GPU, where a call costs more still; it takes 80 MB as floats
MAX_LOADER_WORKERS = 12

Batch = tuple[Tensor, Tensor]  # inputs and targets


class Images(Protocol):
    def __getitem__(self, index: int, /) -> np.ndarray: ...


class CachedInputs(Protocol):
    """Every input in one tensor, or in something that acts like one, so that a batch is one lookup."""

    @property
    def device(self) -> torch.device: ...

    def __getitem__(self, index: int, /) -> Tensor: ...

    def index_select(self, dim: int, index: Tensor, /) -> Tensor: ...


@dataclass(frozen=True)
class RowView:
    """Some rows of stored images or of cached inputs. It copies none of them."""

    source: Any
    rows: np.ndarray

    def __getitem__(self, index: int) -> Any:
        return self.source[int(self.rows[index])]

    @property
    def device(self) -> torch.device:
        return self.source.device

    def index_select(self, dim: int, index: Tensor) -> Tensor:
        return self.source.index_select(dim, self._rows_on_device[index])

    @cached_property
    def _rows_on_device(self) -> Tensor:
        return torch.from_numpy(self.rows).to(self.device)


@dataclass(frozen=True)
class ImageDataset:
    """Preprocessed images with their targets, and the size at which a network gets them."""

    images: Images
    targets: np.ndarray
    image_size: int
    cached_inputs: CachedInputs | None = None
    is_encoded: bool = False  # the cached inputs are a frozen encoder's features, and not pixels
    auxiliary_targets: np.ndarray | None = None  # which the loss learns too, and which nothing else looks at
    teacher_logits: np.ndarray | None = None
    weights: np.ndarray | None = None  # of each target and auxiliary target, where sources must be balanced

    def __len__(self) -> int:
        return len(self.targets)

    @cached_property
    def loss_targets(self) -> np.ndarray:
        """Return all that the loss reads of each image: targets, auxiliary targets, weights and a teacher's logits."""
        parts = [self.targets, self.auxiliary_targets, self.weights, self.teacher_logits]
        return np.hstack([part for part in parts if part is not None])

    def subset(self, rows: np.ndarray) -> "ImageDataset":
        """Return the dataset of the images at these positions, which shares this one's cache."""
        return replace(
            self,
            images=RowView(self.images, rows),
            targets=self.targets[rows],
            cached_inputs=None if self.cached_inputs is None else RowView(self.cached_inputs, rows),
            auxiliary_targets=None if self.auxiliary_targets is None else self.auxiliary_targets[rows],
            teacher_logits=None if self.teacher_logits is None else self.teacher_logits[rows],
            weights=None if self.weights is None else self.weights[rows],
        )

    def pixels(self, index: int) -> np.ndarray:
        return resize(self.images[index], self.image_size)


def epoch_order(targets: np.ndarray, seed: int, epoch: int, balance: bool) -> np.ndarray:
    """Return the rows that an epoch trains on, in order.

    This is a shuffle. With `balance` it is as many draws with replacement, each image weighted by the inverse
    frequency of its rarest label. Having no label counts as a label.
    """
    rng = np.random.default_rng([seed, epoch])
    if not balance:
        return rng.permutation(len(targets))
    positive = targets == 1
    labels = np.column_stack([positive, ~positive.any(axis=1)])
    label_counts = labels.sum(axis=0).clip(min=1)
    weights = (labels / label_counts).max(axis=1)
    return rng.choice(len(targets), len(targets), p=weights / weights.sum())


@dataclass(frozen=True)
class Batches(Dataset[Batch]):
    """Batches of nearly equal size, so that none is too small for batch norm and no image is dropped.

    In distributed training, each rank gets its shard of every batch.
    """

    dataset: ImageDataset
    order: np.ndarray
    batch_size: int
    augment: "Augmentation | None" = None
    key: tuple[int, ...] = ()  # seeds the augmentation
    distributed: DistributedContext = SINGLE_PROCESS

    def __len__(self) -> int:
        return max(1, len(self.order) // self.batch_size)

    def __getitem__(self, index: int) -> Batch:
        positions = self._positions(index)[self.distributed.shard]
        rows = self.order[positions]
        images = []
        for position, row in zip(positions, rows, strict=True):
            image = self.dataset.pixels(row)
            if self.augment:
                # Seeded by position, so that an image drawn twice is augmented in two ways.
                image = self.augment(image, (*self.key, position))
            images.append(image)
        return torch.from_numpy(np.stack(images)), torch.from_numpy(self.dataset.loss_targets[rows])

    def on(self, device: torch.device) -> Iterator[Batch]:
        """Yield each batch on `device`."""
        if self.dataset.cached_inputs is None:
            return self._from_loader(device)
        return self._from_cache(self.dataset.cached_inputs, device)

    def _positions(self, index: int) -> range:
        """Return the positions in `order` that a batch covers."""
        start = len(self.order) * index // len(self)
        stop = len(self.order) * (index + 1) // len(self)
        return range(start, stop)

    def _from_cache(self, cache: CachedInputs, device: torch.device) -> Iterator[Batch]:
        order = torch.from_numpy(self.order).to(cache.device)
        all_targets = torch.from_numpy(self.dataset.loss_targets).to(cache.device)
        shard = self.distributed.shard
        # Small images are looked up and augmented many batches at a time, as each call costs more than its work.
        chunk_values = GPU_CHUNK_VALUES if device.type == "cuda" else CHUNK_VALUES
        batches_per_chunk = max(1, chunk_values // (self.batch_size * cache[0].numel()))
        for first in range(0, len(self), batches_per_chunk):
            stop = min(first + batches_per_chunk, len(self))
            spans = [self._positions(index) for index in range(first, stop)]
            rows = order[spans[0].start : spans[-1].stop]
            inputs = cache.index_select(0, rows).to(device)
            targets = all_targets[rows].to(device)
            if self.augment:
                # Every rank augments the whole chunk, so that the draws do not depend on the world size.
                inputs = self.augment.apply_to_batch(inputs, (*self.key, first))
            sizes = [len(span) for span in spans]
            for batch_inputs, batch_targets in zip(inputs.split(sizes), targets.split(sizes), strict=True):
                yield batch_inputs[shard], batch_targets[shard]

    def _from_loader(self, device: torch.device) -> Iterator[Batch]:
        on_gpu = device.type == "cuda"
        num_workers = 0  # on a CPU, workers would only compete with the network for its cores
        if on_gpu:
            spare_cores = max(0, CORES // self.distributed.world_size - 1)
            num_workers = min(spare_cores, MAX_LOADER_WORKERS, len(self))
        loader = DataLoader(self, batch_size=None, num_workers=num_workers, pin_memory=on_gpu)
        for pixels, targets in loader:
            # Only pinned memory stays as it is until a copy that does not block has read it.
            yield pixels.to(device, non_blocking=on_gpu), targets.to(device, non_blocking=on_gpu)

"""Which images an epoch sees, and how they reach the device."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from ocuflow.core.parallel import CORES
from ocuflow.inference.preprocessing import resize
from ocuflow.training.distributed import SINGLE_PROCESS, DistributedContext

if TYPE_CHECKING:
    from ocuflow.training.augmentation import Augmentation

TOGETHER = 1_200_000  # values


class Images(Protocol):
    def __getitem__(self, index: int, /) -> np.ndarray: ...


@dataclass(frozen=True)
class ImageDataset:
    images: Images
    targets: np.ndarray
    image_size: int
    held: Tensor | None = None  # every input in one tensor, so that a batch is one lookup
    encoded: bool = False  # `held` has passed through the network's frozen part

    def __len__(self) -> int:
        return len(self.targets)

    def pixels(self, index: int) -> np.ndarray:
        return resize(self.images[index], self.image_size)


def epoch_order(targets: np.ndarray, seed: int, epoch: int, balance: bool) -> np.ndarray:
    """A shuffle; or, to balance, as many draws with each image as likely as its rarest label is rare."""
    rng = np.random.default_rng([seed, epoch])
    if not balance:
        return rng.permutation(len(targets))
    classes = np.column_stack([targets == 1, ~(targets == 1).any(axis=1)])
    weights = (classes / classes.sum(axis=0).clip(min=1)).max(axis=1)
    return rng.choice(len(targets), len(targets), p=weights / weights.sum())


@dataclass(frozen=True)
class Batches(Dataset[tuple[Tensor, Tensor]]):
    """Batches of nearly equal size, so that none is too small for batch norm and no image is dropped."""

    examples: ImageDataset
    order: np.ndarray
    batch_size: int
    augment: "Augmentation | None" = None
    key: tuple[int, ...] = ()
    distributed: DistributedContext = SINGLE_PROCESS  # each member gets its part of every batch

    def __len__(self) -> int:
        return max(1, len(self.order) // self.batch_size)

    def _positions(self, batch: int) -> range:
        return range(len(self.order) * batch // len(self), len(self.order) * (batch + 1) // len(self))

    def __getitem__(self, batch: int) -> tuple[Tensor, Tensor]:
        positions = self._positions(batch)[self.distributed.rank :: self.distributed.size]
        rows = self.order[positions]
        images = [self.examples.pixels(row) for row in rows]
        if self.augment:  # keyed by position, so that an image drawn twice is augmented two ways
            images = [self.augment(image, (*self.key, at)) for at, image in zip(positions, images, strict=True)]
        return torch.from_numpy(np.stack(images)), torch.from_numpy(self.examples.targets[rows])

    def on(self, device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
        return self._loaded(device) if self.examples.held is None else self._held(self.examples.held, device)

    def _held(self, held: Tensor, device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
        order, targets = (torch.from_numpy(part).to(held.device) for part in (self.order, self.examples.targets))
        mine = slice(self.distributed.rank, None, self.distributed.size)
        # Small images are looked up and augmented many batches at a time, as each call costs more than its work.
        together = max(1, TOGETHER // (self.batch_size * held[0].numel()))
        for first in range(0, len(self), together):
            spans = [self._positions(batch) for batch in range(first, min(first + together, len(self)))]
            rows, sizes = order[spans[0].start : spans[-1].stop], [len(span) for span in spans]
            inputs = held.index_select(0, rows).to(device)
            if self.augment:  # all of it, so that the draws do not depend on the size of the distributed
                inputs = self.augment.batch(inputs, (*self.key, first))
            for x, y in zip(inputs.split(sizes), targets[rows].to(device).split(sizes), strict=True):
                yield x[mine], y[mine]

    def _loaded(self, device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
        # On a CPU, loader processes would only compete with the network for its cores.
        workers = min(CORES // self.distributed.size - 1, 12, len(self)) if device.type == "cuda" else 0
        loader = DataLoader(self, batch_size=None, num_workers=max(workers, 0), pin_memory=device.type == "cuda")
        for pixels, targets in loader:
            yield pixels.to(device, non_blocking=True), targets.to(device, non_blocking=True)

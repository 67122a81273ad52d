"""Everything that a recipe needs before its first step. The loop, the estimate of a study and benchmarks share it."""

import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from torch import nn

from ocuflow.core.task_spec import TaskSpec
from ocuflow.training.augmentation import Augmentation
from ocuflow.training.batches import Batches, ImageDataset, epoch_order
from ocuflow.training.distributed import SINGLE_PROCESS, DistributedContext
from ocuflow.training.hardware import Hardware
from ocuflow.training.input_cache import cache_inputs
from ocuflow.training.objective import Objective
from ocuflow.training.recipe import Recipe
from ocuflow.training.trainer import Trainer


@dataclass(frozen=True)
class TrainingSetup:
    recipe: Recipe
    dataset: ImageDataset  # with its inputs cached, where that pays
    augment: Augmentation | None
    trainer: Trainer
    caching_seconds: float

    def batches(self, epoch: int, image_size: int | None = None) -> Batches:
        """Return an epoch's augmented batches. Only inputs that are not cached can take another `image_size`."""
        recipe = self.recipe
        dataset = replace(self.dataset, image_size=image_size or self.dataset.image_size)
        order = epoch_order(dataset.targets, recipe.seed, epoch, recipe.balance)
        return Batches(dataset, order, recipe.batch_size, self.augment, (recipe.seed, epoch), self.trainer.distributed)


def set_up_training(
    network: nn.Module,
    spec: TaskSpec,
    dataset: ImageDataset,
    recipe: Recipe,
    hardware: Hardware,
    distributed: DistributedContext = SINGLE_PROCESS,
    scratch: Path | None = None,
) -> TrainingSetup:
    """Return the augmentation, cached inputs and trainer with which `recipe` trains `network` on `dataset`."""
    augment = create_augmentation(recipe)
    start = time.perf_counter()
    dataset = with_cached_inputs(network, dataset, augment, hardware, scratch)
    caching_seconds = time.perf_counter() - start
    criterion = Objective(spec, dataset, recipe)
    steps_per_epoch = len(Batches(dataset, np.arange(len(dataset)), recipe.batch_size))
    trainer = Trainer(network, criterion, recipe, hardware, steps_per_epoch, distributed, dataset.is_encoded)
    return TrainingSetup(recipe, dataset, augment, trainer, caching_seconds)


def with_cached_inputs(
    network: nn.Module, dataset: ImageDataset, augment: Augmentation | None, hardware: Hardware, scratch: Path | None
) -> ImageDataset:
    """Return `dataset` with its inputs cached where that pays. Folds come with the cache that they share."""
    if dataset.cached_inputs is not None:
        return dataset
    return cache_inputs(network, dataset, augment, hardware, scratch)


def create_augmentation(recipe: Recipe) -> Augmentation | None:
    return Augmentation(recipe.augment) if recipe.augment else None

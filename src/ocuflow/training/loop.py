"""The one training loop, for every kind of task."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

from ocuflow.core.console import out, progress
from ocuflow.core.errors import OcuflowError
from ocuflow.core.task_spec import TaskSpec
from ocuflow.models.classical import Classical
from ocuflow.training.augmentation import Augmentation
from ocuflow.training.batches import Batches, ImageDataset, epoch_order
from ocuflow.training.checkpoint import Checkpoint
from ocuflow.training.distributed import SINGLE_PROCESS, DistributedContext
from ocuflow.training.hardware import choose_hardware
from ocuflow.training.input_cache import cache_inputs
from ocuflow.training.losses import Loss
from ocuflow.training.recipe import Recipe
from ocuflow.training.schedules import GROWTH, grown_size
from ocuflow.training.trainer import Trainer, predict_logits

EpochMetrics = dict[str, float]


def fit(
    network: nn.Module,
    spec: TaskSpec,
    train: ImageDataset,
    val: ImageDataset,
    recipe: Recipe,
    score: Callable[[np.ndarray], float],
    checkpoint: Checkpoint,
    distributed: DistributedContext = SINGLE_PROCESS,
    scratch: Path | None = None,
) -> list[EpochMetrics]:
    """Train `network`, leave it with the weights whose validation logits `score` best, and return the curves."""
    hardware = choose_hardware(recipe.device, recipe.precision)
    augment = Augmentation(recipe.augment) if recipe.augment else None
    say = out.print if distributed.is_primary else lambda text: None

    def grown(examples: ImageDataset, epoch: int) -> ImageDataset:
        start = recipe.start_size if train.held is None and val.held is None else None
        return replace(examples, image_size=grown_size(start, examples.image_size, epoch, recipe.epochs))

    def batches(epoch: int) -> Batches:
        order = epoch_order(train.targets, recipe.seed, epoch, recipe.balance)
        return Batches(grown(train, epoch), order, recipe.batch_size, augment, (recipe.seed, epoch), distributed)

    first = batches(0)
    criterion = Loss(spec, torch.from_numpy(train.targets[first.order]), recipe.loss, recipe.loss_lambda)
    if isinstance(network, Classical):
        return [_fit_classical(network, spec, train, val, criterion, score)]
    say(f"Training on {len(train):,} images at {train.image_size} px ({hardware})")
    train, val = (
        cache_inputs(network, train, augment, hardware, scratch),
        cache_inputs(network, val, None, hardware, scratch),
    )
    trainer = Trainer(network, recipe, hardware, recipe.epochs * len(first), distributed, train.encoded)
    criterion.to(hardware.device)
    history: list[EpochMetrics] = []
    best: dict[str, torch.Tensor] = {}
    if saved := checkpoint.load():
        trainer.load_state_dict(saved)
        history, best = saved["history"], saved["best"]
        say(f"Resuming after epoch {len(history)}")

    while not _finished(history, recipe):
        epoch, start = len(history), time.monotonic()
        title, stream = f"Epoch {epoch + 1}/{recipe.epochs}", batches(epoch).on(hardware.device)
        # Seeded by the epoch, so that a resumed run drops the same units.
        torch.manual_seed((recipe.seed * 100_003 + epoch) * distributed.size + distributed.rank)
        loss = trainer.train_on(progress(stream, title, len(first)) if distributed.is_primary else stream, criterion)
        sized = grown(val, epoch)
        logits = distributed.leaders(torch.from_numpy(predict_logits(network, sized, hardware)).to(hardware.device))
        val_loss = criterion(logits, torch.from_numpy(val.targets).to(hardware.device)).item()
        if not math.isfinite(loss + val_loss):
            raise OcuflowError(f"{title}: the loss is not finite, so training stopped. Lower lr (now {recipe.lr})")
        val_score = score(logits.cpu().numpy())
        figures = {"train_loss": loss, "val_loss": val_loss, "val_score": val_score}
        history.append({"epoch": epoch + 1, **figures, "image_size": sized.image_size})
        if best_epoch(history) is history[-1]:
            best = {name: value.to("cpu", copy=True) for name, value in network.state_dict().items()}
        if distributed.is_primary:
            checkpoint.save({**trainer.state_dict(), "history": history, "best": best})
        seconds = time.monotonic() - start
        left = sum(grown(val, later).image_size ** 2 for later in range(epoch + 1, recipe.epochs))
        say(
            f"{title}: loss {loss:.4f}, validation loss {val_loss:.4f}, score {val_score:.4f} "
            f"({seconds:.0f} s; at most {seconds * left / sized.image_size**2 / 60:.1f} min left)"
        )
    network.load_state_dict(best)
    return history


def _fit_classical(
    network: Classical,
    spec: TaskSpec,
    train: ImageDataset,
    val: ImageDataset,
    criterion: Loss,
    score: Callable[[np.ndarray], float],
) -> EpochMetrics:
    """In one go, on the images as they are."""
    hardware = choose_hardware("cpu", "fp32")
    targets = np.hstack([1 - train.targets, train.targets]) if spec.kind == "binary" else train.targets
    if not ((targets == 1).any(axis=0) & (targets == 0).any(axis=0)).all():
        raise OcuflowError("a classical learner needs training images with and without every finding")
    network.fit(predict_logits(network.features, train, hardware), targets)
    logits = [predict_logits(network, examples, hardware) for examples in (train, val)]
    losses = [
        criterion(torch.from_numpy(z), torch.from_numpy(e.targets)).item()
        for z, e in zip(logits, (train, val), strict=True)
    ]
    return {"epoch": 1, "train_loss": losses[0], "val_loss": losses[1], "val_score": score(logits[1])}


def best_epoch(history: list[EpochMetrics]) -> EpochMetrics:
    """Among those at the size that the images have grown to."""
    grown = [epoch for epoch in history if epoch.get("image_size") == history[-1].get("image_size")]
    return max(grown, key=lambda epoch: (np.nan_to_num(epoch["val_score"], nan=-np.inf), -epoch["val_loss"]))


def _finished(history: list[EpochMetrics], recipe: Recipe) -> bool:
    grown = history and len(history) > GROWTH * recipe.epochs * bool(recipe.start_size)
    stale = len(history) - best_epoch(history)["epoch"] if grown else 0
    return len(history) >= recipe.epochs or stale >= recipe.patience

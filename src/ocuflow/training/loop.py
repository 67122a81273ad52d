"""The one training loop, for every kind of task."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from ocuflow.core.console import progress
from ocuflow.core.errors import OcuflowError
from ocuflow.core.task_spec import UNKNOWN, TaskSpec
from ocuflow.models.classical import Classical
from ocuflow.training.batches import Batch, Batches, ImageDataset
from ocuflow.training.checkpoint import Checkpoint
from ocuflow.training.distributed import SINGLE_PROCESS, DistributedContext
from ocuflow.training.hardware import choose_hardware
from ocuflow.training.objective import Objective
from ocuflow.training.recipe import Recipe
from ocuflow.training.schedules import GROWTH_SHARE, image_size_schedule
from ocuflow.training.setup import set_up_training, with_cached_inputs
from ocuflow.training.timing import EpochTimer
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
    """Train `network`, leave it with the weights whose validation logits `score` best, and return the history.

    `score` is given the logits of the task's own findings, and none of the auxiliary labels.
    """
    hardware = choose_hardware(recipe.device, recipe.precision)
    if isinstance(network, Classical):
        return [_fit_classical(network, spec, train, val, recipe, score)]

    distributed.log(f"Training on {len(train):,} images at {train.image_size} px ({hardware})")
    setup = set_up_training(network, spec, train, recipe, hardware, distributed, scratch)
    trainer = setup.trainer
    val = with_cached_inputs(network, val, None, hardware, scratch)
    # Cached inputs have one size, so they cannot grow.
    can_grow = setup.dataset.cached_inputs is None and val.cached_inputs is None
    image_sizes = image_size_schedule(recipe.start_size if can_grow else None, train.image_size, recipe.epochs)

    history: list[EpochMetrics] = []
    best_weights: dict[str, Tensor] = {}
    saved = checkpoint.load()
    if saved:
        trainer.load_state_dict(saved)
        history = saved["history"]
        best_weights = saved["best"]
        distributed.log(f"Resuming after epoch {len(history)}")

    while not _should_stop(history, recipe):
        epoch = len(history)
        image_size = image_sizes[epoch]
        title = f"Epoch {epoch + 1}/{recipe.epochs}"
        timer = EpochTimer(image_size)
        # Seeded by the epoch, so that a resumed run drops the same units.
        torch.manual_seed((recipe.seed * 100_003 + epoch) * distributed.world_size + distributed.rank)
        train_loss = _train_one_epoch(trainer, setup.batches(epoch, image_size), timer, title)
        val_logits, val_loss = _validate(trainer, replace(val, image_size=image_size), recipe.batch_size)
        if not math.isfinite(train_loss + val_loss):
            raise OcuflowError(f"{title}: the loss is not finite, so training stopped. Lower lr (now {recipe.lr})")
        val_score = score(val_logits[:, : spec.outputs])

        metrics = {
            "epoch": epoch + 1,
            "train_loss": train_loss,
            "val_loss": val_loss,
            "val_score": val_score,
            "image_size": image_size,
        }
        history.append(metrics)
        if best_epoch(history) is metrics:
            best_weights = {
                name: value.to("cpu", copy=True) for name, value in trainer.trained_part.state_dict().items()
            }
        if distributed.is_primary:
            checkpoint.save({**trainer.state_dict(), "history": history, "best": best_weights})

        minutes_left = timer.seconds_for(image_sizes[epoch + 1 :]) / 60
        distributed.log(
            f"{title}: loss {train_loss:.4f}, validation loss {val_loss:.4f}, score {val_score:.4f} "
            f"({timer.elapsed():.0f} s; about {minutes_left:.1f} min left)"
        )
    trainer.trained_part.load_state_dict(best_weights)
    return history


def best_epoch(history: list[EpochMetrics]) -> EpochMetrics:
    """Return the epoch with the best validation score, among those at the latest image size. Loss breaks ties."""

    def merit(metrics: EpochMetrics) -> tuple[float, float]:
        return np.nan_to_num(metrics["val_score"], nan=-np.inf), -metrics["val_loss"]

    latest_size = history[-1].get("image_size")
    return max((metrics for metrics in history if metrics.get("image_size") == latest_size), key=merit)


def _should_stop(history: list[EpochMetrics], recipe: Recipe) -> bool:
    """Return whether all epochs are done or patience has run out. No run stops early while its images grow."""
    if len(history) >= recipe.epochs:
        return True
    growing_epochs = GROWTH_SHARE * recipe.epochs if recipe.start_size else 0
    if len(history) <= growing_epochs:
        return False
    epochs_since_best = len(history) - best_epoch(history)["epoch"]
    return epochs_since_best >= recipe.patience


def _train_one_epoch(trainer: Trainer, batches: Batches, timer: EpochTimer, title: str) -> float:
    """Return the mean training loss."""
    on_device: Iterable[Batch] = batches.on(trainer.hardware.device)
    if trainer.distributed.is_primary:
        on_device = progress(on_device, title, len(batches))
    return trainer.train_on(timer.time_steps(on_device))


def _validate(trainer: Trainer, val: ImageDataset, batch_size: int) -> tuple[np.ndarray, float]:
    """Return the validation logits and their loss, which are the same in every process."""
    device = trainer.hardware.device
    logits = torch.from_numpy(predict_logits(trainer.network, val, trainer.hardware, batch_size)).to(device)
    logits = trainer.distributed.broadcast(logits)
    loss = trainer.criterion.on_findings(logits, torch.from_numpy(val.targets).to(device))
    return logits.cpu().numpy(), loss.item()


def _fit_classical(
    network: Classical,
    spec: TaskSpec,
    train: ImageDataset,
    val: ImageDataset,
    recipe: Recipe,
    score: Callable[[np.ndarray], float],
) -> EpochMetrics:
    """Fit a classical learner to the unaugmented images, and return its metrics as those of one epoch."""
    hardware = choose_hardware("cpu", "fp32")
    targets = train.targets
    if spec.kind == "binary":
        targets = np.hstack([1 - targets, targets])
    has_both_classes = (targets == 1).any(axis=0) & (targets == 0).any(axis=0)
    if not has_both_classes.all():
        raise OcuflowError("a classical learner needs training images with and without every finding")
    if train.auxiliary_targets is not None:
        targets = np.hstack([targets, train.auxiliary_targets])
    if train.weights is not None:  # these learners take no weights, so each label is kept with a chance to match
        weights = np.hstack([train.weights[:, :1], train.weights]) if spec.kind == "binary" else train.weights
        draws = np.random.default_rng(recipe.seed).random((len(train), 1))
        largest = np.where(targets == 1, (weights * (targets == 1)).max(axis=0), (weights * (targets == 0)).max(axis=0))
        targets = np.where(draws * largest < weights, targets, UNKNOWN)
    network.fit(predict_logits(network.features, train, hardware), targets)

    criterion = Objective(spec, train, recipe).on_findings
    train_logits = predict_logits(network, train, hardware)
    val_logits = predict_logits(network, val, hardware)
    return {
        "epoch": 1,
        "train_loss": criterion(torch.from_numpy(train_logits), torch.from_numpy(train.targets)).item(),
        "val_loss": criterion(torch.from_numpy(val_logits), torch.from_numpy(val.targets)).item(),
        "val_score": score(val_logits[:, : spec.outputs]),
    }

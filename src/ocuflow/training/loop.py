"""The one training loop, for every kind of task."""

import math
import time
from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from ocuflow.errors import OcuflowError
from ocuflow.runtime.question import Question
from ocuflow.terminal import out, progress
from ocuflow.training.augmentation import Augmentation
from ocuflow.training.batches import Batches, Examples, epoch_order
from ocuflow.training.checkpoint import Checkpoint
from ocuflow.training.hardware import choose_hardware
from ocuflow.training.losses import IntegratedLoss
from ocuflow.training.recipe import Recipe
from ocuflow.training.trainer import Trainer, predict_logits

Epoch = dict[str, float]


def fit(
    network: nn.Module,
    question: Question,
    train: Examples,
    val: Examples,
    recipe: Recipe,
    score: Callable[[np.ndarray], float],
    checkpoint: Checkpoint,
) -> list[Epoch]:
    """Train `network`, leave it with the weights whose validation logits `score` best, and return the curves."""
    hardware = choose_hardware(recipe.device, recipe.precision)
    augment = Augmentation(recipe.augment) if recipe.augment else None

    def batches(epoch: int) -> Batches:
        order = epoch_order(train.targets, recipe.seed, epoch, recipe.balance)
        return Batches(train, order, recipe.batch_size, augment, key=(recipe.seed, epoch))

    first = batches(0)
    trainer = Trainer(network, recipe, hardware, steps=recipe.epochs * len(first))
    criterion = IntegratedLoss(question, torch.from_numpy(train.targets[first.order]), recipe.loss_lambda)
    criterion.to(hardware.device)
    history: list[Epoch] = []
    best: dict[str, torch.Tensor] = {}
    out.print(f"Training on {len(train):,} images at {train.image_size} px ({hardware})")
    if saved := checkpoint.load():
        trainer.load_state_dict(saved)
        history, best = saved["history"], saved["best"]
        out.print(f"Resuming after epoch {len(history)}")

    while not _finished(history, recipe):
        epoch, start = len(history), time.monotonic()
        title = f"Epoch {epoch + 1}/{recipe.epochs}"
        torch.manual_seed(recipe.seed * 100_003 + epoch)  # so that a resumed run drops the same units
        loss = trainer.train_on(progress(batches(epoch).on(hardware.device), title, len(first)), criterion)
        if not math.isfinite(loss) or not np.isfinite(logits := predict_logits(network, val, hardware)).all():
            raise OcuflowError(f"{title}: the loss is not finite, so training stopped. Lower lr (now {recipe.lr})")
        val_loss = criterion(*(torch.from_numpy(array).to(hardware.device) for array in (logits, val.targets))).item()
        history.append({"epoch": epoch + 1, "train_loss": loss, "val_loss": val_loss, "val_score": score(logits)})
        if best_epoch(history) is history[-1]:
            best = {name: value.to("cpu", copy=True) for name, value in network.state_dict().items()}
        checkpoint.save({**trainer.state_dict(), "history": history, "best": best})
        seconds = time.monotonic() - start
        out.print(
            f"{title}: loss {loss:.4f}, validation loss {val_loss:.4f}, score {history[-1]['val_score']:.4f} "
            f"({seconds:.0f} s; at most {seconds * (recipe.epochs - epoch - 1) / 60:.1f} min left)"
        )
    network.load_state_dict(best)
    return history


def best_epoch(history: list[Epoch]) -> Epoch:
    return max(history, key=lambda epoch: (np.nan_to_num(epoch["val_score"], nan=-np.inf), -epoch["val_loss"]))


def _finished(history: list[Epoch], recipe: Recipe) -> bool:
    stale = len(history) - best_epoch(history)["epoch"] if history else 0
    return len(history) >= recipe.epochs or stale >= recipe.patience

"""Running a network on batches, to train it or to predict, on the fastest path that the hardware has."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ocuflow.core.errors import OcuflowError, suggest
from ocuflow.models.batching import inference
from ocuflow.models.foundation import Foundation
from ocuflow.models.inputs import on_pixels
from ocuflow.training.batches import Batch, Batches, ImageDataset
from ocuflow.training.distributed import DistributedContext
from ocuflow.training.hardware import Hardware
from ocuflow.training.objective import Objective
from ocuflow.training.recipe import Recipe
from ocuflow.training.schedules import lr_factor

FINITE_CHECK_STEPS = 20  # each check waits for the GPU
SGD_MOMENTUM = 0.9
CPU_PREDICTION_PIXELS = 500_000  # in a batch, so that its feature maps stay in the processor's cache


class Trainer:
    """A network with its loss, optimiser, learning rate scheduler and gradient scaler."""

    def __init__(
        self,
        network: nn.Module,
        criterion: Objective,
        recipe: Recipe,
        hardware: Hardware,
        steps_per_epoch: int,
        distributed: DistributedContext,
        inputs_are_encoded: bool,
    ) -> None:
        self.network = network
        # A frozen encoder is far larger than its head, and would be most of the work of saving an epoch.
        self.trained_part = network.tuned if isinstance(network, Foundation) else network
        self.criterion = criterion.to(hardware.device)
        self.hardware = hardware
        self.distributed = distributed
        self.frozen_names = recipe.freeze
        for name in self.frozen_names:
            _submodule(network, name).requires_grad_(False)
        model = _prepare_model(network, hardware, inputs_are_encoded)
        self.model = distributed.wrap_model(model, hardware.device)
        self.optimizer = _create_optimizer(network, recipe, hardware.precision)
        self.scheduler = _create_scheduler(self.optimizer, recipe, steps_per_epoch)
        self.scaler = torch.amp.GradScaler(hardware.device.type, enabled=hardware.precision == "fp16")

    def train_on(self, batches: Iterable[Batch]) -> float:
        """Take a step on each batch, and return the mean loss. It stops soon after a loss that is not finite."""
        self.model.train()
        for name in self.frozen_names:
            _submodule(self.network, name).eval()
        loss_sum = torch.zeros((), device=self.hardware.device)
        steps = 0
        for inputs, targets in batches:
            loss_sum += self._step(inputs, targets)
            steps += 1
            if steps % FINITE_CHECK_STEPS == 0 and not self.distributed.all_reduce_sum(loss_sum).isfinite():
                break
        return self.distributed.all_reduce_sum(loss_sum).item() / self.distributed.world_size / steps

    def _step(self, inputs: Tensor, targets: Tensor) -> Tensor:
        with self.hardware.autocast():
            logits = self.model(inputs)
        loss = self.criterion(logits, targets)
        if self.distributed.world_size > 1:
            # Gradients are averaged over processes, whose shards may differ in size by an image.
            shard_size = len(targets)
            batch_size = self.distributed.all_reduce_sum(torch.full_like(loss, shard_size))
            loss = loss * shard_size * self.distributed.world_size / batch_size
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        self.scheduler.step()
        return loss.detach()

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._stateful_parts().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._stateful_parts().items():
            if state[name]:  # a scaler that was off has no state
                part.load_state_dict(state[name])

    def _stateful_parts(self) -> dict[str, Any]:
        return {
            "network": self.trained_part,
            "optimizer": self.optimizer,
            "schedule": self.scheduler,
            "scaler": self.scaler,
        }


def predict_logits(network: nn.Module, dataset: ImageDataset, hardware: Hardware, batch_size: int = 32) -> np.ndarray:
    """Return the network's output for every image, in order."""
    batches = list(predict_batches(network, dataset, hardware, batch_size))
    return torch.cat(batches).float().cpu().numpy()


def predict_batches(
    network: nn.Module, dataset: ImageDataset, hardware: Hardware, batch_size: int = 32
) -> Iterator[Tensor]:
    """Yield the network's output batch by batch, in order and on the device.

    `batch_size` is that of training, and so says how much a GPU holds.
    """
    model = _prepare_model(network, hardware, dataset.is_encoded).eval()
    if hardware.device.type == "cpu":
        batch_size = max(2, CPU_PREDICTION_PIXELS // dataset.image_size**2)
    for inputs, _ in Batches(dataset, np.arange(len(dataset)), batch_size).on(hardware.device):
        with inference(hardware.device, hardware.dtype):
            output = model(inputs)
        yield output


def _prepare_model(network: nn.Module, hardware: Hardware, inputs_are_encoded: bool) -> nn.Module:
    """Move `network` to the device, and return the module that takes pixels, or else a frozen encoder's features."""
    model = on_pixels(network).to(hardware.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return network.get_submodule("tuned") if inputs_are_encoded else model


def _submodule(network: nn.Module, name: str) -> nn.Module:
    modules = dict(network.named_modules())
    if name not in modules:
        raise OcuflowError(f"freeze: the network has no module {name!r}; {suggest(name, modules)}")
    return modules[name]


def _create_optimizer(network: nn.Module, recipe: Recipe, precision: str) -> torch.optim.Optimizer:
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    settings: dict[str, Any] = {"lr": recipe.lr, "weight_decay": recipe.weight_decay, "fused": True}
    if recipe.optimizer == "sgd":
        # Fused SGD leaves its momentum uninitialised if a gradient scaler skips the first step.
        settings["fused"] = precision != "fp16"
        return torch.optim.SGD(parameters, momentum=SGD_MOMENTUM, **settings)
    if recipe.optimizer == "adam":
        return torch.optim.Adam(parameters, **settings)
    return torch.optim.AdamW(parameters, **settings)


def _create_scheduler(
    optimizer: torch.optim.Optimizer, recipe: Recipe, steps_per_epoch: int
) -> torch.optim.lr_scheduler.LRScheduler:
    total_steps = recipe.epochs * steps_per_epoch

    def factor(step: int) -> float:
        # Taken at the middle of the step, so that neither the first nor the last has a rate of zero.
        epoch = (step + 0.5) / total_steps * recipe.epochs
        return lr_factor(recipe.schedule, epoch, recipe.epochs)

    return torch.optim.lr_scheduler.LambdaLR(optimizer, factor)

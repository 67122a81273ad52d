"""A network with its optimiser, on the tuned path for the hardware."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ocuflow.core.errors import OcuflowError, suggest
from ocuflow.models.inputs import on_pixels
from ocuflow.training.batches import Batches, ImageDataset
from ocuflow.training.distributed import SINGLE_PROCESS, DistributedContext
from ocuflow.training.hardware import Hardware
from ocuflow.training.recipe import Recipe
from ocuflow.training.schedules import lr_factor

FINITE_CHECK_STEPS = 20  # each check waits for the GPU
CPU_PIXELS = 500_000  # in a batch to be predicted


class Trainer:
    def __init__(
        self,
        network: nn.Module,
        recipe: Recipe,
        hardware: Hardware,
        steps: int,
        distributed: DistributedContext = SINGLE_PROCESS,
        encoded: bool = False,
    ) -> None:
        self.network, self.hardware, self.distributed, self.frozen = network, hardware, distributed, recipe.freeze
        for name in self.frozen:
            _submodule(network, name).requires_grad_(False)
        self.model = distributed.share(_placed(network, hardware, encoded), hardware.device)
        self.optimizer = _optimizer(network, recipe)
        self.schedule = torch.optim.lr_scheduler.LambdaLR(
            self.optimizer, lambda step: lr_factor(recipe.schedule, (step + 0.5) / steps * recipe.epochs, recipe.epochs)
        )
        self.scaler = torch.amp.GradScaler(hardware.device.type, enabled=hardware.precision == "fp16")

    def train_on(self, batches: Iterable[tuple[Tensor, Tensor]], criterion: nn.Module) -> float:
        """Take a step on each batch, and return the mean loss."""
        self.model.train()
        for name in self.frozen:
            _submodule(self.network, name).eval()
        total, step = torch.zeros((), device=self.hardware.device), 0
        for step, (pixels, targets) in enumerate(batches, 1):
            with self.hardware.autocast():
                logits = self.model(pixels)
            loss = criterion(logits, targets)
            if self.distributed.size > 1:  # members' gradients are averaged, and their parts may differ by an image
                loss = (
                    loss
                    * len(targets)
                    * self.distributed.size
                    / self.distributed.total(torch.full_like(total, len(targets)))
                )
            self.scaler.scale(loss).backward()
            self.scaler.step(self.optimizer)
            self.scaler.update()
            self.optimizer.zero_grad()
            self.schedule.step()
            total += loss.detach()
            if step % FINITE_CHECK_STEPS == 0 and not self.distributed.total(total).isfinite():
                break
        return self.distributed.total(total).item() / self.distributed.size / step

    @property
    def _stateful(self) -> dict[str, Any]:
        return {"network": self.network, "optimizer": self.optimizer, "schedule": self.schedule, "scaler": self.scaler}

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._stateful.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._stateful.items():
            if state[name]:  # a scaler that was off has no state
                part.load_state_dict(state[name])


def predict_logits(network: nn.Module, examples: ImageDataset, hardware: Hardware) -> np.ndarray:
    return torch.cat(list(outputs(network, examples, hardware))).float().cpu().numpy()


def outputs(network: nn.Module, examples: ImageDataset, hardware: Hardware) -> Iterator[Tensor]:
    """Batch by batch, in order."""
    model = _placed(network, hardware, examples.encoded).eval()
    # On a CPU, batches whose feature maps stay in the cache are the quickest.
    size = max(2, CPU_PIXELS // examples.image_size**2) if hardware.device.type == "cpu" else 128
    for inputs, _ in Batches(examples, np.arange(len(examples)), size).on(hardware.device):
        # TF32 would put fp32 results further from the packaged model's than the gate allows.
        with torch.no_grad(), hardware.autocast(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            found = model(inputs)
        yield found


def _placed(network: nn.Module, hardware: Hardware, encoded: bool) -> nn.Module:
    whole = on_pixels(network).to(hardware.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return network.get_submodule("tuned") if encoded else whole


def _submodule(network: nn.Module, name: str) -> nn.Module:
    modules = dict(network.named_modules())
    if name not in modules:
        raise OcuflowError(f"freeze: the network has no module {name!r}; {suggest(name, modules)}")
    return modules[name]


def _optimizer(network: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    settings: dict[str, Any] = {"lr": recipe.lr, "weight_decay": recipe.weight_decay, "fused": True}
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(parameters, momentum=0.9, **settings)
    return (torch.optim.AdamW if recipe.optimizer == "adamw" else torch.optim.Adam)(parameters, **settings)

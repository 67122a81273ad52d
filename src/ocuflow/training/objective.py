"""All that a training minimises: the losses on findings, on auxiliary labels and on a teacher's answers."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ocuflow.core.task_spec import TaskSpec
from ocuflow.training.batches import ImageDataset, epoch_order
from ocuflow.training.losses import Loss, distillation_loss
from ocuflow.training.recipe import Recipe

AUXILIARY = TaskSpec("multilabel", ())  # auxiliary labels exclude nothing, whatever the task's kind


class Weights(NamedTuple):
    """A batch's weights, which balance labels within sources."""

    findings: Tensor | None
    auxiliary: Tensor | None


class Objective(nn.Module):
    """A recipe's loss, from a network's logits and rows of the dataset's `loss_targets`.

    Class frequencies are those that the first epoch samples.
    """

    def __init__(self, spec: TaskSpec, dataset: ImageDataset, recipe: Recipe) -> None:
        super().__init__()
        order = epoch_order(dataset.targets, recipe.seed, 0, recipe.balance)
        self.spec = spec
        self.recipe = recipe
        self.has_teacher = dataset.teacher_logits is not None
        self.has_weights = dataset.weights is not None
        self.findings = _create_loss(spec, dataset.targets[order], recipe)
        self.auxiliary = None
        if dataset.auxiliary_targets is not None:
            self.auxiliary = _create_loss(AUXILIARY, dataset.auxiliary_targets[order], recipe)

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        weights = self._weights(logits, targets)
        loss = self.on_findings(logits, targets, weights.findings)
        if self.auxiliary is not None:
            auxiliary_logits = logits[:, self.spec.outputs :]
            auxiliary_targets = targets.narrow(1, len(self.spec.findings), auxiliary_logits.shape[1])
            auxiliary_loss = self.auxiliary(auxiliary_logits, auxiliary_targets, weights.auxiliary)
            loss = loss + self.recipe.auxiliary_weight * auxiliary_loss
        if self.has_teacher:
            teacher_logits = targets[:, -logits.shape[1] :]
            loss = loss + self.recipe.teacher_weight * self._on_teacher(logits, teacher_logits, weights)
        return loss

    def on_findings(self, logits: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        """Return the loss on the task's own findings alone."""
        return self.findings(logits[:, : self.spec.outputs], targets[:, : len(self.spec.findings)], weights)

    def _weights(self, logits: Tensor, targets: Tensor) -> Weights:
        if not self.has_weights:
            return Weights(None, None)
        findings = len(self.spec.findings)
        labels = findings + logits.shape[1] - self.spec.outputs
        weights = targets.narrow(1, labels, labels)
        return Weights(weights[:, :findings], weights[:, findings:])

    def _on_teacher(self, logits: Tensor, teacher_logits: Tensor, weights: Weights) -> Tensor:
        """Return the loss on every answer of the teacher's, also where the label is unknown."""
        own = self.spec.outputs
        temperature = self.recipe.teacher_temperature
        loss = distillation_loss(
            logits[:, :own], teacher_logits[:, :own], self.spec.kind, temperature, weights.findings
        )
        if self.auxiliary is None:
            return loss
        auxiliary_loss = distillation_loss(
            logits[:, own:], teacher_logits[:, own:], AUXILIARY.kind, temperature, weights.auxiliary
        )
        return loss + self.recipe.auxiliary_weight * auxiliary_loss


def _create_loss(spec: TaskSpec, sampled_targets: np.ndarray, recipe: Recipe) -> Loss:
    return Loss(spec, torch.from_numpy(sampled_targets), recipe.loss, recipe.loss_lambda, recipe.ordinal_weight)

"""The Integrated Loss of PCRNet (arXiv 2512.24066, equations 5 to 7), and the losses of its Table 8.

The paper defines them for one class per image. We extend them to multi-label tasks by treating each finding as a
two-class problem of its own. LDAM works on plain logits, without its normalised classifier and scale.

An ordinal task adds the all-threshold loss (Rennie and Srebro, 2005): a binary cross-entropy at each cut between two
grades. They cut one score; we take each side's probability from the softmax, so a network keeps one logit a grade.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ocuflow.core.task_spec import UNKNOWN, Kind, TaskSpec

FOCAL_GAMMA = 2
LDAM_MAX_MARGIN = 0.5  # for the rarest class
# These two losses are the ends of the Integrated Loss.
FIXED_BALANCED_WEIGHTS = {"cross_entropy": 0.0, "balanced_softmax": 1.0}


class Loss(nn.Module):
    """The mean loss over images and problems. An unknown label adds nothing.

    Class frequencies come from `sampled_targets`, which are the targets as an epoch draws them. `balanced_weight`
    is the paper's lambda: the share of balanced softmax in the Integrated Loss. `ordinal_weight` is that of the
    all-threshold loss, which only an ordinal task has.
    """

    class_counts: Tensor  # problems x classes

    def __init__(
        self,
        spec: TaskSpec,
        sampled_targets: Tensor,
        name: str = "integrated",
        balanced_weight: float = 0.5,
        ordinal_weight: float = 1.0,
    ) -> None:
        super().__init__()
        self.kind = spec.kind
        self.name = name
        self.balanced_weight = FIXED_BALANCED_WEIGHTS.get(name, balanced_weight)
        self.ordinal_weight = ordinal_weight if spec.kind == "ordinal" else 0
        positives = (sampled_targets == 1).sum(dim=0)
        negatives = (sampled_targets == 0).sum(dim=0)
        counts = positives[None] if spec.exclusive else torch.stack([negatives, positives], dim=1)
        self.register_buffer("class_counts", counts.clamp(min=1).float())

    def forward(self, logits: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        logits = as_problems(logits, self.kind)
        classes = self._true_classes(targets)
        one_hot = F.one_hot(classes.clamp(min=0), logits.shape[2])
        if self.name == "focal":
            losses = self._focal(logits, one_hot)
        elif self.name == "ldam":
            losses = self._ldam(logits, one_hot)
        else:
            losses = self._integrated(logits, one_hot)
        return _weighted_mean(losses * (classes != UNKNOWN), weights)

    def _true_classes(self, targets: Tensor) -> Tensor:
        """Return the true classes as images x problems."""
        if self.kind in ("multilabel", "binary"):
            return targets.long()
        highest, classes = targets.max(dim=1, keepdim=True)
        return torch.where(highest == 1, classes, UNKNOWN)

    def _integrated(self, logits: Tensor, one_hot: Tensor) -> Tensor:
        plain = self._log_loss(logits, one_hot)
        if self.balanced_weight == 0:
            return plain
        balanced = self._log_loss(logits + self.class_counts.log(), one_hot)
        return (1 - self.balanced_weight) * plain + self.balanced_weight * balanced

    def _ldam(self, logits: Tensor, one_hot: Tensor) -> Tensor:
        rarity = self.class_counts.amin(dim=1, keepdim=True) / self.class_counts
        margins = LDAM_MAX_MARGIN * rarity**0.25
        return self._log_loss(logits - one_hot * margins, one_hot)

    def _focal(self, logits: Tensor, one_hot: Tensor) -> Tensor:
        true_class_probability = (-_cross_entropy(logits, one_hot)).exp()
        return (1 - true_class_probability) ** FOCAL_GAMMA * self._log_loss(logits, one_hot)

    def _log_loss(self, logits: Tensor, one_hot: Tensor) -> Tensor:
        loss = _cross_entropy(logits, one_hot)
        if self.ordinal_weight == 0:
            return loss
        return loss + self.ordinal_weight * _all_threshold(logits, one_hot)


def as_problems(logits: Tensor, kind: Kind) -> Tensor:
    """Return logits as images x problems x classes."""
    logits = logits.float()[:, None]
    if kind == "multilabel":
        # A sigmoid is a softmax against zero.
        return F.pad(logits.mT, (1, 0))
    return logits


def distillation_loss(
    logits: Tensor, teacher_logits: Tensor, kind: Kind, temperature: float, weights: Tensor | None = None
) -> Tensor:
    """Return the mean divergence from a teacher's softened answers, scaled as by Hinton et al. (arXiv 1503.02531)."""
    student = (as_problems(logits, kind) / temperature).log_softmax(dim=2)
    teacher = (as_problems(teacher_logits, kind) / temperature).log_softmax(dim=2)
    divergence = F.kl_div(student, teacher, reduction="none", log_target=True).sum(dim=2)
    return temperature**2 * _weighted_mean(divergence, weights)


def _weighted_mean(losses: Tensor, weights: Tensor | None) -> Tensor:
    """Return the mean over images and problems. `weights` has a column per finding, and exclusive ones share theirs."""
    if weights is not None:
        losses = losses * weights[:, : losses.shape[1]]
    return losses.mean()


def _cross_entropy(logits: Tensor, one_hot: Tensor) -> Tensor:
    return -(logits.log_softmax(dim=2) * one_hot).sum(dim=2)


def _all_threshold(logits: Tensor, one_hot: Tensor) -> Tensor:
    """Return the negative log-probability of the true grade's side of a cut, summed over the cuts."""
    grades = torch.arange(logits.shape[2], device=logits.device)
    is_above = grades > grades[:-1, None]  # cuts x grades
    truth_is_above = one_hot.cumsum(dim=2)[..., :-1] == 0  # images x problems x cuts
    on_true_side = is_above == truth_is_above[..., None]
    log_probabilities = logits.log_softmax(dim=2)[:, :, None]
    return -torch.where(on_true_side, log_probabilities, -torch.inf).logsumexp(dim=3).sum(dim=2)

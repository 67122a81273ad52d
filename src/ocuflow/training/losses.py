"""The Integrated Loss of PCRNet (arXiv 2512.24066, equations 5 to 7).

The paper defines it for one class per image. For multi-label tasks each finding is its own
two-class problem, with the same mix.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ocuflow.runtime.question import UNKNOWN, Question


class IntegratedLoss(nn.Module):
    """(1 - mix) * cross-entropy + mix * balanced softmax, with priors from the targets as sampled."""

    log_prior: Tensor

    def __init__(self, question: Question, sampled: Tensor, mix: float) -> None:
        super().__init__()
        self.kind, self.mix = question.kind, mix
        present, absent = (sampled == 1).sum(0).clamp(min=1), (sampled == 0).sum(0).clamp(min=1)
        # Softmax ignores a common factor, so counts serve as priors; a sigmoid needs the odds.
        counts = {"binary": torch.cat([absent, present]), "multilabel": present / absent}.get(self.kind, present)
        self.register_buffer("log_prior", counts.float().log())

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        logits = logits.float()
        plain, balanced = self._entropy(logits, targets), self._entropy(logits + self.log_prior, targets)
        return (1 - self.mix) * plain + self.mix * balanced

    def _entropy(self, logits: Tensor, targets: Tensor) -> Tensor:
        if self.kind != "multilabel":
            return F.cross_entropy(logits, targets[:, 0].long() if self.kind == "binary" else targets.argmax(1))
        known = (targets != UNKNOWN).float()
        return F.binary_cross_entropy_with_logits(logits, targets.float(), weight=known)

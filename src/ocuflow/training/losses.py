"""The Integrated Loss of PCRNet (arXiv 2512.24066, equations 5 to 7), and the losses of its Table 8.

They are defined for one class per image. In a multi-label task each finding is a two-class problem of its own.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ocuflow.core.task_spec import UNKNOWN, TaskSpec

FOCAL_GAMMA = 2
LARGEST_MARGIN = 0.5  # LDAM's, for the rarest class


class Loss(nn.Module):
    """Class frequencies are those of the targets as they are sampled."""

    counts: Tensor

    def __init__(self, spec: TaskSpec, sampled: Tensor, name: str = "integrated", mix: float = 0.5) -> None:
        super().__init__()
        self.kind, self.name = spec.kind, name
        self.mix = {"cross_entropy": 0.0, "balanced_softmax": 1.0}.get(name, mix)
        present, absent = (sampled == 1).sum(0), (sampled == 0).sum(0)
        counts = present[None] if spec.exclusive else torch.stack([absent, present], dim=1)
        self.register_buffer("counts", counts.clamp(min=1).float())  # by problem, then by class

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        z, classes = logits.float()[:, None], targets.long()  # by image, problem and class
        if self.kind == "multilabel":
            z = F.pad(z.mT, (1, 0))  # a sigmoid is a softmax against zero
        elif self.kind != "binary":
            classes = targets.argmax(dim=1, keepdim=True)
        truth = F.one_hot(classes.clamp(min=0), z.shape[2])

        def entropy(shifted: Tensor) -> Tensor:
            return -(shifted.log_softmax(dim=2) * truth).sum(dim=2)

        if self.name == "focal":
            losses = (1 - (-entropy(z)).exp()) ** FOCAL_GAMMA * entropy(z)
        elif self.name == "ldam":  # on plain logits: there is no normalised classifier, and so no scale
            losses = entropy(z - truth * LARGEST_MARGIN * (self.counts.amin(1, keepdim=True) / self.counts) ** 0.25)
        elif not self.mix:
            losses = entropy(z)
        else:
            losses = (1 - self.mix) * entropy(z) + self.mix * entropy(z + self.counts.log())
        return (losses * (classes != UNKNOWN)).mean()

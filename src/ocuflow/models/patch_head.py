"""Heads that read every patch token of a frozen encoder, and say what each patch adds to their logits."""

from collections.abc import Sequence
from typing import Any

import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from ocuflow.core.schema import Section

TOP_K_DIVISOR = 128  # a finding's local logit is the mean of its top one in this many patches
STATISTICS_STRIDE = 16  # one token in this many updates the running mean and variance
BRANCH_DROPOUT = 0.5
INT8_SCALE = 12  # eight-bit tokens count in steps of one over this, and so reach ten standard deviations


class HeadOptions(Section):
    width: PositiveInt = 192
    attention: NonNegativeInt = 2  # the number of attention-weighted means of the patches
    dropout: float = Field(0.3, ge=0, lt=1)
    patch_dropout: float = Field(0.6, ge=0, lt=1)


class ToInt8(nn.Module):
    """Rounds normalised tokens to the eight bits in which they are cached. Heads take either form."""

    def forward(self, tokens: Tensor) -> Tensor:
        return (tokens * INT8_SCALE).round().clamp(-127, 127).to(torch.int8)


class AttentionPooling(nn.Module):
    """A linear layer over weighted means of the patches, as in attention-based MIL (arXiv 1802.04712), but ungated.

    Each mean learns where to look, such as at the optic disc or the macula.
    """

    def __init__(self, num_classes: int, options: HeadOptions) -> None:
        super().__init__()
        self.scores = nn.Linear(options.width, options.attention)
        self.linear = nn.Linear(options.attention * options.width, num_classes)
        self.dropout = nn.Dropout(options.dropout)
        nn.init.zeros_(self.linear.weight)

    def forward(self, features: Tensor) -> Tensor:
        means = self._weights(features).mT @ features
        logits = self.linear(self.dropout(means.flatten(1) / 2))
        # Half of the training images get nothing from here, so that the head also learns lesions, which other
        # cameras show too.
        return logits * F.dropout(torch.ones_like(logits[:, :1]), BRANCH_DROPOUT, self.training)

    def contributions(self, features: Tensor) -> Tensor:
        weight = self.linear.weight.view(-1, features.shape[2])
        by_mean = F.linear(features / 2, weight).unflatten(2, (self.linear.out_features, -1))
        return (by_mean * self._weights(features)[:, :, None]).sum(dim=3)

    def _weights(self, features: Tensor) -> Tensor:
        weights = self.scores(features).softmax(dim=1)
        # Held constant for heatmaps, so that gradient times activation adds up to the logit.
        return weights if self.training else weights.detach()


class PatchHead(nn.Module):
    """Adds the mean of the top patches' logits to linear layers over the features' maxima and means."""

    def __init__(self, channels: int, num_classes: int, options: HeadOptions) -> None:
        super().__init__()
        self.statistics = nn.BatchNorm1d(channels, affine=False)  # only its running mean and variance are used
        self.hidden = nn.Linear(channels, options.width)
        self.activation = nn.ReLU()
        self.local = nn.Linear(options.width, num_classes)
        self.pooled = nn.Linear(2 * options.width, num_classes)
        self.attended = AttentionPooling(num_classes, options) if options.attention else None
        self.dropout = nn.Dropout(options.dropout)
        self.patch_keep_rate = 1 - options.patch_dropout
        nn.init.normal_(self.local.weight, std=0.01)
        nn.init.normal_(self.pooled.weight, std=0.01)

    def forward(self, tokens: Tensor) -> Tensor:
        if self.training:
            tokens = self._drop_patches(tokens)
        return self.classify(self.activation(self.project(tokens)))

    def project(self, tokens: Tensor) -> Tensor:
        """Return the hidden layer's output for each patch, before its activation."""
        scale = INT8_SCALE if tokens.dtype == torch.int8 else 1
        if self.training:
            self.statistics(tokens[:, ::STATISTICS_STRIDE].flatten(0, 1).float() / scale)
        weight, bias = self._standardised_hidden()
        return F.linear(tokens.float(), weight / scale, bias)

    def classify(self, features: Tensor) -> Tensor:
        """Return an image's logits from its patches' hidden features."""
        logits = self._top_k_logits(features) + self._pooled_logits(features)
        return logits + self.attended(features) if self.attended else logits

    def contributions(self, features: Tensor) -> Tensor:
        """Return N x patches x outputs: what each patch adds to each logit, biases apart. This is HiResCAM."""
        local = F.linear(features, self.local.weight)
        k = _top_k(features)
        is_top = local >= local.topk(k, dim=1).values[:, -1:]
        is_maximum = features == features.amax(dim=1, keepdim=True)
        max_weight, mean_weight = self.pooled.weight.chunk(2, dim=1)

        total = local * is_top / k
        total = total + F.linear(features * is_maximum, max_weight / 2)
        total = total + F.linear(features, mean_weight / features.shape[1])
        return total + self.attended.contributions(features) if self.attended else total

    def _drop_patches(self, tokens: Tensor) -> Tensor:
        num_patches = tokens.shape[1]
        num_kept = int(num_patches * self.patch_keep_rate) + 2
        return tokens.index_select(1, torch.randperm(num_patches, device=tokens.device)[:num_kept])

    def _standardised_hidden(self) -> tuple[Tensor, Tensor]:
        """Return the hidden layer's weight and bias with the standardisation of its input folded in.

        A few of a transformer's channels dwarf the others. Evening them out here spares a pass over the tokens.
        """
        mean = self.statistics.get_buffer("running_mean")
        variance = self.statistics.get_buffer("running_var")
        weight = self.hidden.weight * (variance + 1e-6).rsqrt()
        bias = self.hidden.bias - (weight * mean).sum(dim=1)
        return weight, bias

    def _top_k_logits(self, features: Tensor) -> Tensor:
        if self.training:
            # A feature is dropped in all of an image's patches at once.
            features = features * self.dropout(torch.ones_like(features[:, :1]))
        return self.local(features).float().topk(_top_k(features), dim=1).values.mean(dim=1)

    def _pooled_logits(self, features: Tensor) -> Tensor:
        pooled = torch.cat([features.max(dim=1).values / 2, features.mean(dim=1)], dim=1)
        return self.pooled(self.dropout(pooled))


def _top_k(features: Tensor) -> int:
    return max(1, round(features.shape[1] / TOP_K_DIVISOR))


class HeadEnsemble(nn.Module):
    """The mean of several heads' logits. They share one activation, so that heatmaps are read at one layer."""

    def __init__(self, heads: Sequence[PatchHead]) -> None:
        super().__init__()
        self.heads: Any = nn.ModuleList(heads)
        self.activation = nn.ReLU()

    def forward(self, tokens: Tensor) -> Tensor:
        if self.training:  # each head leaves out other patches
            return torch.stack([head(tokens) for head in self.heads]).mean(dim=0)
        return self.classify(self.activation(self.project(tokens)))

    def project(self, tokens: Tensor) -> Tensor:
        return torch.cat([head.project(tokens) for head in self.heads], dim=2)

    def classify(self, features: Tensor) -> Tensor:
        return torch.stack([head.classify(own) for head, own in self._by_head(features)]).mean(dim=0)

    def contributions(self, features: Tensor) -> Tensor:
        return torch.stack([head.contributions(own) for head, own in self._by_head(features)]).mean(dim=0)

    def _by_head(self, features: Tensor) -> list[tuple[PatchHead, Tensor]]:
        return list(zip(self.heads, features.chunk(len(self.heads), dim=2), strict=True))

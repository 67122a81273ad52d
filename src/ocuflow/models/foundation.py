"""A frozen vision transformer, such as DINOv2 (arXiv 2304.07193), under a small head that reads every patch.

The usual linear probe reads the last block's class token. We keep only the first blocks, since the middle of such a
model describes lesions better than its end, and we pool patch tokens in a way that keeps small lesions.
"""

from typing import Any, Literal

import timm
import torch
from pydantic import Field, PositiveInt
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn
from torch.nn import functional as F

from ocuflow.core.errors import OcuflowError
from ocuflow.core.schema import Section, parse

TOP_K_DIVISOR = 128  # a finding's local logit is the mean of its top one in this many patches
STATISTICS_STRIDE = 16  # one token in this many updates the running mean and variance


class FoundationOptions(Section):
    backbone: str = "vit_small_patch14_dinov2"  # timm's name for the architecture
    blocks: PositiveInt = 6
    field: Literal["round", "square"] = "square"  # `round` skips the corners of a fundus photograph
    width: PositiveInt = 192  # of the head
    dropout: float = Field(0.3, ge=0, lt=1)
    patch_dropout: float = Field(0.6, ge=0, lt=1)


class SelectTokens(nn.Module):
    indices: Tensor

    def __init__(self, indices: Tensor) -> None:
        super().__init__()
        self.register_buffer("indices", indices, persistent=False)

    def forward(self, tokens: Tensor) -> Tensor:
        return tokens.index_select(1, self.indices)


class Encoder(nn.Module):
    """Maps images to the normalised tokens of the patches in the field of view."""

    def __init__(self, image_size: int, options: FoundationOptions) -> None:
        super().__init__()
        self.vit = _create_vit(options, image_size)
        self.grid_side = self.vit.patch_embed.grid_size[0]
        self.in_field = _patches_in_field(self.grid_side, options.field)
        num_prefix = self.vit.num_prefix_tokens
        patch_indices = num_prefix + self.in_field.nonzero()[:, 0]
        # timm applies `patch_drop` after the position embedding, so the patches kept still know their places.
        self.vit.patch_drop = SelectTokens(torch.cat([torch.arange(num_prefix), patch_indices]))
        # The pretrained final norm was learned for the last block, which may not be kept.
        self.vit.norm = nn.LayerNorm(self.vit.embed_dim, elementwise_affine=False)

    def forward(self, x: Tensor) -> Tensor:
        input_size = self.grid_side * self.vit.patch_embed.patch_size[0]
        if x.shape[-1] != input_size:
            x = F.interpolate(x, input_size, mode="bilinear")
        return self.vit.forward_features(x)[:, self.vit.num_prefix_tokens :]


class PatchHead(nn.Module):
    """Adds the mean of the top patches' logits to a linear layer over each feature's maximum and mean."""

    def __init__(self, channels: int, num_classes: int, options: FoundationOptions) -> None:
        super().__init__()
        self.statistics = nn.BatchNorm1d(channels, affine=False)  # only its running mean and variance are used
        self.hidden = nn.Linear(channels, options.width)
        self.activation = nn.ReLU()
        self.local = nn.Linear(options.width, num_classes)
        self.pooled = nn.Linear(2 * options.width, num_classes)
        self.dropout = nn.Dropout(options.dropout)
        self.patch_keep_rate = 1 - options.patch_dropout
        nn.init.normal_(self.local.weight, std=0.01)
        nn.init.normal_(self.pooled.weight, std=0.01)

    def forward(self, tokens: Tensor) -> Tensor:
        if self.training:
            tokens = self._drop_patches(tokens)
            self.statistics(tokens[:, ::STATISTICS_STRIDE].flatten(0, 1).float())
        weight, bias = self._standardised_hidden()
        features = self.activation(F.linear(tokens, weight, bias))
        return self._top_k_logits(features) + self._pooled_logits(features)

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
        k = max(1, round(features.shape[1] / TOP_K_DIVISOR))
        return self.local(features).float().topk(k, dim=1).values.mean(dim=1)

    def _pooled_logits(self, features: Tensor) -> Tensor:
        pooled = torch.cat([features.max(dim=1).values / 2, features.mean(dim=1)], dim=1)
        return self.pooled(self.dropout(pooled))


class Foundation(nn.Module):
    def __init__(self, num_classes: int, image_size: int, **given: Any) -> None:
        super().__init__()
        options = parse(FoundationOptions, given, "options: ")
        self.frozen = Encoder(image_size, options).requires_grad_(False)
        self.tuned = PatchHead(self.frozen.vit.embed_dim, num_classes, options)
        # Each cell's token, counted from 1. A cell outside the field of view gets token 0.
        in_field = self.frozen.in_field
        self.token_of_cell = SelectTokens(in_field.cumsum(0) * in_field)

    def forward(self, x: Tensor) -> Tensor:
        return self.tuned(self.frozen(x))

    def tokens_to_grid(self, tokens: Tensor) -> Tensor:
        """Return patch tokens as N x C x side x side, with zeros outside the field of view."""
        with_zero_token = F.pad(tokens, (0, 0, 1, 0))
        side = self.frozen.grid_side
        return self.token_of_cell(with_zero_token).mT.unflatten(2, (side, side))


def _patches_in_field(grid_side: int, field: str) -> Tensor:
    """Return whether each patch, row by row, has its centre in the field of view."""
    if field == "square":
        return torch.ones(grid_side**2, dtype=torch.bool)
    centres = (torch.arange(grid_side) + 0.5) / grid_side * 2 - 1
    return (torch.hypot(centres[:, None], centres) <= 1).flatten()


def _create_vit(options: FoundationOptions, image_size: int) -> Any:
    """Return the backbone's first blocks, for the whole number of patches nearest to `image_size`."""
    vit: Any = None
    if timm.is_model(options.backbone) and options.backbone.startswith("vit_"):
        vit = timm.create_model(options.backbone, num_classes=0, depth=options.blocks)
    if type(vit) is not VisionTransformer:
        raise OcuflowError(
            f"options.backbone: expected a plain vision transformer of timm's, found {options.backbone!r}"
        )
    patch_size = vit.patch_embed.patch_size[0]
    input_size = max(2, round(image_size / patch_size)) * patch_size
    vit.set_input_size((input_size, input_size))
    return vit

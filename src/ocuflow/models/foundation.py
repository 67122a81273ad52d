"""A frozen vision transformer, such as DINOv2 (arXiv 2304.07193), under a small head that reads every patch.

The usual linear probe reads the last block's class token. We keep only the first blocks, since the middle of such a
model describes lesions better than its end, and we pool patch tokens in a way that keeps small lesions. Attention
may be confined to windows, as in ViTDet (arXiv 2203.16527), but with no global block: the head sees all windows.
"""

import math
from collections.abc import Sequence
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
INT8_SCALE = 12  # eight-bit tokens count in steps of one over this, and so reach ten standard deviations


class FoundationOptions(Section):
    backbone: str = "vit_small_patch14_dinov2"  # timm's name for the architecture
    blocks: PositiveInt = 6
    field: Literal["round", "square"] = "square"  # `round` skips the corners of a fundus photograph
    windows: Literal[1, 4] = 1  # with four, a patch attends only to its own quadrant of the image
    heads: PositiveInt = 1  # whose logits are averaged
    width: PositiveInt = 192  # of each head
    dropout: float = Field(0.3, ge=0, lt=1)
    patch_dropout: float = Field(0.6, ge=0, lt=1)


class SplitIntoWindows(nn.Module):
    """Makes a sequence of each window's patches, with its own copy of the class and register tokens."""

    indices: Tensor  # windows x tokens

    def __init__(self, cells: Tensor, num_prefix: int) -> None:
        super().__init__()
        prefix = torch.arange(num_prefix).expand(len(cells), -1)
        self.register_buffer("indices", torch.cat([prefix, num_prefix + cells], dim=1), persistent=False)

    def forward(self, tokens: Tensor) -> Tensor:
        selected = tokens.index_select(1, self.indices.flatten())
        return selected.reshape(-1, self.indices.shape[1], tokens.shape[2])


class Encoder(nn.Module):
    """Maps images to the normalised tokens of the patches in the field of view, window by window."""

    cells: Tensor  # windows x patches; each patch's place in the grid, counted row by row

    def __init__(self, image_size: int, options: FoundationOptions) -> None:
        super().__init__()
        self.image_size = image_size
        self.vit = _create_vit(options, image_size)
        self.grid_side = self.vit.patch_embed.grid_size[0]
        self.register_buffer("cells", _cells_by_window(self.grid_side, options), persistent=False)
        # timm applies `patch_drop` after the position embedding, so the patches kept still know their places.
        self.vit.patch_drop = SplitIntoWindows(self.cells, self.vit.num_prefix_tokens)
        # The pretrained final norm was learned for the last block, which may not be kept.
        self.vit.norm = nn.LayerNorm(self.vit.embed_dim, elementwise_affine=False)

    def forward(self, x: Tensor) -> Tensor:
        input_size = self.grid_side * self.vit.patch_embed.patch_size[0]
        if x.shape[-1] != input_size:
            x = F.interpolate(x, input_size, mode="bilinear")
        tokens = self.vit.forward_features(x)[:, self.vit.num_prefix_tokens :]
        return tokens.reshape(-1, self.cells.numel(), self.vit.embed_dim)


class ToInt8(nn.Module):
    """Rounds normalised tokens to the eight bits in which they are cached. Heads take either form."""

    def forward(self, tokens: Tensor) -> Tensor:
        return (tokens * INT8_SCALE).round().clamp(-127, 127).to(torch.int8)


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


class HeadEnsemble(nn.Module):
    """The mean of several heads' logits. They share one activation, so that heatmaps are read at one layer."""

    def __init__(self, heads: Sequence[PatchHead]) -> None:
        super().__init__()
        self.heads: Any = nn.ModuleList(heads)
        self.activation = nn.ReLU()

    def forward(self, tokens: Tensor) -> Tensor:
        if self.training:  # each head leaves out other patches
            return torch.stack([head(tokens) for head in self.heads]).mean(dim=0)
        features = self.activation(torch.cat([head.project(tokens) for head in self.heads], dim=2))
        by_head = zip(self.heads, features.chunk(len(self.heads), dim=2), strict=True)
        return torch.stack([head.classify(own_features) for head, own_features in by_head]).mean(dim=0)


class Foundation(nn.Module):
    token_of_cell: Tensor  # counted from 1; a cell outside the field of view has 0

    def __init__(self, num_classes: int, image_size: int, **given: Any) -> None:
        super().__init__()
        options = parse(FoundationOptions, given, "options: ")
        self.frozen = Encoder(image_size, options).requires_grad_(False)
        heads = [PatchHead(self.frozen.vit.embed_dim, num_classes, options) for _ in range(options.heads)]
        self.tuned: PatchHead | HeadEnsemble = HeadEnsemble(heads) if options.heads > 1 else heads[0]

        cells = self.frozen.cells.flatten()
        token_of_cell = torch.zeros(self.frozen.grid_side**2, dtype=torch.long)
        token_of_cell[cells] = torch.arange(len(cells)) + 1
        self.register_buffer("token_of_cell", token_of_cell, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.tuned(self.frozen(x))

    def tokens_to_grid(self, tokens: Tensor) -> Tensor:
        """Return patch tokens as N x C x side x side, with zeros outside the field of view."""
        with_zero_token = F.pad(tokens, (0, 0, 1, 0))
        side = self.frozen.grid_side
        return with_zero_token.index_select(1, self.token_of_cell).mT.unflatten(2, (side, side))


def _cells_by_window(grid_side: int, options: FoundationOptions) -> Tensor:
    """Return the cells whose centres are in the field of view, with a row for each window."""
    centres = (torch.arange(grid_side) + 0.5) / grid_side * 2 - 1
    y, x = torch.cartesian_prod(centres, centres).T
    in_field = (torch.hypot(x, y) <= 1) | (options.field == "square")
    windows = [in_field]
    if options.windows == 4:
        windows = [in_field & rows & columns for rows in (y < 0, y > 0) for columns in (x < 0, x > 0)]
    return torch.stack([window.nonzero()[:, 0] for window in windows])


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
    step = patch_size * math.isqrt(options.windows)  # every window has as many patches
    input_size = max(2 * patch_size, round(image_size / step) * step)
    vit.set_input_size((input_size, input_size))
    return vit

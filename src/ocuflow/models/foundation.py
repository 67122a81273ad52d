"""A frozen vision transformer, such as DINOv2 (arXiv 2304.07193), under a small head that reads every patch.

The usual linear probe reads the last block's class token. We keep only the first blocks, since the middle of such a
model describes lesions better than its end, and we pool patch tokens in a way that keeps small lesions. Attention
may be confined to windows, as in ViTDet (arXiv 2203.16527), but with no global block: the head sees all windows.
"""

import math
from typing import Any, Literal

import timm
import torch
from pydantic import PositiveInt
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn
from torch.nn import functional as F

from ocuflow.core.errors import OcuflowError
from ocuflow.core.schema import parse
from ocuflow.models.patch_head import HeadEnsemble, HeadOptions, PatchHead


class FoundationOptions(HeadOptions):
    backbone: str = "vit_small_patch14_dinov2"  # timm's name for the architecture
    blocks: PositiveInt = 6
    field: Literal["round", "square"] = "square"  # `round` skips the corners of a fundus photograph
    windows: Literal[1, 4] = 4  # with four, a patch attends only to its own quadrant of the image
    heads: PositiveInt = 1  # whose logits are averaged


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

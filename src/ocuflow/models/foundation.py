"""A frozen vision transformer, such as DINOv2 (arXiv 2304.07193), under a small head that reads every patch.

The middle blocks of such a model describe lesions better than its last, so the rest are left out.
"""

from collections.abc import Callable
from typing import Any, Literal

import timm
import torch
from pydantic import Field, PositiveInt
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn
from torch.nn import functional as F

from ocuflow.core.errors import OcuflowError
from ocuflow.core.schema import Section, parse

STRONGEST = 128  # one patch in this many speaks for a finding


class Options(Section):
    backbone: str = "vit_small_patch14_dinov2"  # timm's name for the architecture
    blocks: PositiveInt = 6
    field: Literal["round", "square"] = "square"  # `round` skips the corners of a fundus photograph
    width: PositiveInt = 192  # of the head
    dropout: float = Field(0.3, ge=0, lt=1)
    patch_dropout: float = Field(0.6, ge=0, lt=1)


class Keep(nn.Module):
    def __init__(self, tokens: Tensor) -> None:
        super().__init__()
        self.register_buffer("tokens", tokens, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return x.index_select(1, self.get_buffer("tokens"))


class Encoder(nn.Module):
    """From images to the normalised tokens of the patches in the field of view."""

    def __init__(self, image_size: int, options: Options) -> None:
        super().__init__()
        self.vit = _transformer(options, image_size)
        self.side, prefix = self.vit.patch_embed.grid_size[0], self.vit.num_prefix_tokens
        centres = (torch.arange(self.side) + 0.5) / self.side * 2 - 1
        self.seen = (torch.hypot(centres[:, None], centres) <= (1 if options.field == "round" else 2)).flatten()
        self.vit.patch_drop = Keep(torch.cat([torch.arange(prefix), prefix + self.seen.nonzero()[:, 0]]))
        self.vit.norm = nn.LayerNorm(self.vit.embed_dim, elementwise_affine=False)

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[-1] != (size := self.side * self.vit.patch_embed.patch_size[0]):
            x = F.interpolate(x, size, mode="bilinear")
        return self.vit.forward_features(x)[:, self.vit.num_prefix_tokens :]


class PatchHead(nn.Module):
    """Adds three views: the strongest patches, which keep small lesions; each feature's maximum; and its mean."""

    def __init__(self, channels: int, num_classes: int, options: Options) -> None:
        super().__init__()
        self.statistics = nn.BatchNorm1d(channels, affine=False)
        self.hidden, self.features = nn.Linear(channels, options.width), nn.ReLU()
        self.local, self.pooled = nn.Linear(options.width, num_classes), nn.Linear(2 * options.width, num_classes)
        self.dropout, self.kept = nn.Dropout(options.dropout), 1 - options.patch_dropout
        for layer in self.local, self.pooled:
            nn.init.normal_(layer.weight, std=0.01)

    def forward(self, tokens: Tensor) -> Tensor:
        if self.training:
            count = tokens.shape[1]
            tokens = tokens.index_select(1, torch.randperm(count, device=tokens.device)[: int(count * self.kept) + 2])
            self.statistics(tokens[:, ::16].flatten(0, 1).float())
        tokens = self.features(F.linear(tokens, *self._standardised()))
        local = self.local(tokens * self.dropout(torch.ones_like(tokens[:, :1])) if self.training else tokens)
        strongest = local.float().topk(max(1, round(tokens.shape[1] / STRONGEST)), dim=1).values.mean(dim=1)
        return strongest + self.pooled(self.dropout(torch.cat([tokens.max(dim=1).values / 2, tokens.mean(dim=1)], 1)))

    def _standardised(self) -> tuple[Tensor, Tensor]:
        """A few channels dwarf the others. Evening them out in the weights spares a pass over the tokens."""
        weight = self.hidden.weight * (self.statistics.get_buffer("running_var") + 1e-6).rsqrt()
        return weight, self.hidden.bias - (weight * self.statistics.get_buffer("running_mean")).sum(dim=1)


class Foundation(nn.Module):
    def __init__(self, num_classes: int, image_size: int, **given: Any) -> None:
        super().__init__()
        options = parse(Options, given, "options: ")
        self.frozen = Encoder(image_size, options).requires_grad_(False)
        self.tuned = PatchHead(self.frozen.vit.embed_dim, num_classes, options)
        seen = self.frozen.seen
        self.spread = Keep(seen.cumsum(0) * seen)  # each cell's token, counted from 1

    def forward(self, x: Tensor) -> Tensor:
        return self.tuned(self.frozen(x))

    @property
    def explained_at(self) -> tuple[nn.Module, Callable[[Tensor], Tensor]]:
        side = self.frozen.side
        return self.tuned.features, lambda tokens: self.spread(F.pad(tokens, (0, 0, 1, 0))).mT.unflatten(
            2, (side, side)
        )


def _transformer(options: Options, image_size: int) -> Any:
    known = timm.is_model(options.backbone) and options.backbone.startswith("vit_")
    settings: dict[str, Any] = {"num_classes": 0, "depth": options.blocks}
    if not known or type(vit := timm.create_model(options.backbone, **settings)) is not VisionTransformer:
        raise OcuflowError(
            f"options.backbone: expected a plain vision transformer of timm's, found {options.backbone!r}"
        )
    patch = vit.patch_embed.patch_size[0]
    vit.set_input_size((max(2, round(image_size / patch)) * patch,) * 2)
    return vit

"""Starting a network from pretrained weights."""

from functools import cache, reduce
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from timm.models import load_state_dict
from timm.models.vision_transformer import checkpoint_filter_fn
from torch import Tensor, nn

from ocuflow.core.errors import OcuflowError, TransientError
from ocuflow.models import create_model, is_timms
from ocuflow.models.foundation import Foundation

MIN_GAIN = 0.1
FILE_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin")
REPLACEABLE = (
    "fc.",
    "conv1.",
    "head.",
    "classifier.6.",
)  # the classifier follows the task, and the stem the image size
# From the names in Hugging Face's transformers to timm's, in this order.
RENAMED = {
    "vit.": "",
    "dinov2.": "",
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.": "",
    "encoder.layer": "blocks",
    "attention.attention": "attn",
    "attention.output.dense": "attn.proj",
    "intermediate.dense": "mlp.fc1",
    "output.dense": "mlp.fc2",
    "layernorm_before": "norm1",
    "layernorm_after": "norm2",
    "layer_scale": "ls",
    "lambda1": "gamma",
}


@cache
def weights_file(weights: str) -> Path:
    """A local file or folder, or a model on Hugging Face (downloaded once)."""
    if Path(weights).is_dir():
        weights = str(Path(weights) / "model.safetensors")
    if weights.endswith(FILE_SUFFIXES):
        if not Path(weights).is_file():
            raise OcuflowError(f"weights: no file {weights}")
        return Path(weights)
    repository = weights if "/" in weights else f"timm/{weights}"
    try:
        return Path(hf_hub_download(repository, "model.safetensors"))
    except Exception as error:  # the hub's client has a different type for each way of being unreachable
        raise TransientError(
            f"could not fetch {repository} ({type(error).__name__}). Download https://huggingface.co/{repository}"
            "/resolve/main/model.safetensors, put it in the workspace and give its path as the run's `weights`"
        ) from None


def create_pretrained(name: str, num_classes: int, image_size: int, options: dict[str, Any], path: Path) -> nn.Module:
    if is_timms(name):  # timm knows how to fit its own weights to another size and other classes
        try:
            return create_model(
                name, num_classes, image_size, **options, pretrained=True, pretrained_cfg_overlay={"file": str(path)}
            )
        except RuntimeError as error:
            raise OcuflowError(f"{path} does not fit {name}: {' '.join(str(error).split())[:200]}") from None
    network = create_model(name, num_classes, image_size, **options)
    if isinstance(network, Foundation):
        _load_transformer(network.frozen.vit, path)
    else:
        load_pretrained(network, path)
    return network


def _read(path: Path) -> dict[str, Tensor]:
    try:
        return load_state_dict(str(path), weights_only=True)
    except Exception as error:
        raise OcuflowError(f"{path}: expected a state dict, but reading failed: {type(error).__name__}") from None


def _load_transformer(vit: Any, path: Path) -> None:
    given = {reduce(lambda key, pair: key.replace(*pair), RENAMED.items(), key): v for key, v in _read(path).items()}
    for key in [key for key in given if ".query." in key]:
        parts = [given[key.replace("query", part)] for part in ("query", "key", "value")]
        given[key.replace("query", "qkv")] = torch.cat(parts)
    own, probe = vit.state_dict(), "blocks.0.attn.qkv.weight"
    if probe in given and given[probe].shape == own[probe].shape:
        given = checkpoint_filter_fn(given, vit)  # fits the positions to the image size
    if foreign := [key for key, value in own.items() if key not in given or given[key].shape != value.shape]:
        raise OcuflowError(f"{path} does not fit options.backbone and options.blocks: {foreign[0]} differs")
    vit.load_state_dict({key: given[key] for key in own})


def load_pretrained(network: nn.Module, path: Path) -> None:
    """Load a backbone so that `network` starts out computing what it computed."""
    given = _read(path)
    own = network.state_dict()
    usable = {key: value for key, value in given.items() if key in own and value.shape == own[key].shape}
    blocks: dict[str, Any] = {f"{name}.se.": block for name, block in network.named_modules() if hasattr(block, "gain")}
    lacking = [key for key, _ in network.named_parameters() if not key.startswith(tuple(blocks))]
    if foreign := [key for key in (*lacking, *given) if key not in usable and not key.startswith(REPLACEABLE)]:
        raise OcuflowError(f"{path} holds another architecture: {len(set(foreign))} tensors differ, first {foreign[0]}")
    network.load_state_dict(usable, strict=False)
    for slot, block in blocks.items():
        if block.gain > MIN_GAIN and not any(key.startswith(slot) for key in usable):
            for parameter in block.bn2.parameters():  # a new gate of 0.5 would halve the branch
                parameter.data /= block.gain

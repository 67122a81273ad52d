"""Starting a network from pretrained weights."""

from functools import cache
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from safetensors import SafetensorError, safe_open
from timm.models import load_state_dict
from timm.models.vision_transformer import checkpoint_filter_fn
from torch import Tensor, nn

from ocuflow.core.errors import OcuflowError, TransientError
from ocuflow.models import create_model, is_timm_model
from ocuflow.models.foundation import Foundation

MIN_GAIN = 0.1  # a block that passes less than this is shut, and is not compensated for
FILE_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin")
HUB_WEIGHTS = "model.safetensors"
# These layers need not match: the classifier follows the task, and the stem follows the image size.
REPLACEABLE_PREFIXES = ("fc.", "conv1.", "head.", "classifier.6.")
# From the names in Hugging Face's transformers to timm's, applied in this order.
TRANSFORMERS_TO_TIMM = {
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

TRAINED_MARK = {"trained_by": "ocuflow"}  # the metadata of a run's weights
ENCODER_PREFIX = "frozen.vit."  # in a foundation model's own weights
# The revisions of the backbones that `data add` names, so that a change on the hub changes no model.
PINNED_REVISIONS = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
}

StateDict = dict[str, Tensor]


@cache
def weights_file(weights: str) -> Path:
    """Return the path of `weights`: a local file or folder, or a model on Hugging Face, which is downloaded once.

    A model's name may end in `@REVISION`.
    """
    if is_local(weights):
        path = Path(weights) / HUB_WEIGHTS if Path(weights).is_dir() else Path(weights)
        if not path.is_file():
            raise OcuflowError(f"weights: no file {path}")
        return path
    repository, revision = hub_address(weights)
    try:
        return Path(hf_hub_download(repository, HUB_WEIGHTS, revision=revision))
    except Exception as error:  # the hub's client has a different type for each way of being unreachable
        raise TransientError(
            f"could not fetch {repository} ({type(error).__name__}). Download https://huggingface.co/{repository}"
            f"/resolve/{revision}/{HUB_WEIGHTS}, put it in the workspace and give its path as the run's `weights`"
        ) from None


def is_local(weights: str) -> bool:
    return Path(weights).is_dir() or weights.endswith(FILE_SUFFIXES)


def hub_address(weights: str) -> tuple[str, str]:
    """Return the repository and the revision that a model's name stands for."""
    name, _, revision = weights.partition("@")
    repository = name if "/" in name else f"timm/{name}"
    return repository, revision or PINNED_REVISIONS.get(repository, "main")


def create_pretrained(name: str, num_classes: int, image_size: int, options: dict[str, Any], path: Path) -> nn.Module:
    """Return the network that `create_model` would, with its backbone's weights read from `path`."""
    if name != "foundation" and _is_trained_run(path):  # a foundation model would take only the frozen encoder
        raise OcuflowError(
            f"weights: {path} is a trained run's, and only its package says which patients it has seen; "
            "give the package's folder, or TASK@alias"
        )
    if is_timm_model(name):
        # timm knows how to adapt its own weights to another size and other classes.
        try:
            return create_model(
                name, num_classes, image_size, **options, pretrained=True, pretrained_cfg_overlay={"file": str(path)}
            )
        except RuntimeError as error:
            reason = " ".join(str(error).split())[:200]
            raise OcuflowError(f"{path} does not fit {name}: {reason}") from None
    network = create_model(name, num_classes, image_size, **options)
    if isinstance(network, Foundation):
        state = read_state_dict(path)
        load_vit(network.frozen.vit, under(state, ENCODER_PREFIX) or state, str(path))
    else:
        load_pretrained(network, path)
    return network


def _is_trained_run(path: Path) -> bool:
    try:
        with safe_open(path, "pt") as file:
            return file.metadata() == TRAINED_MARK
    except SafetensorError:  # a file of another kind
        return False


def load_pretrained(network: nn.Module, path: Path) -> None:
    """Load a backbone's weights, so that `network` starts out computing what the backbone computed."""
    load_weights(network, read_state_dict(path), str(path), REPLACEABLE_PREFIXES)


def load_weights(network: nn.Module, given: StateDict, source: str, replaceable: tuple[str, ...]) -> None:
    """Load `given`, which may lack attention blocks, and may differ in the layers that `replaceable` names."""
    own = network.state_dict()
    usable = {key: value for key, value in given.items() if key in own and value.shape == own[key].shape}
    # Residual blocks that were given attention, by the prefix of its keys. A plain backbone lacks those keys.
    blocks: dict[str, Any] = {f"{name}.se.": block for name, block in network.named_modules() if hasattr(block, "gain")}
    required = [key for key, _ in network.named_parameters() if not key.startswith(tuple(blocks))]
    mismatched = [key for key in (*required, *given) if key not in usable and not key.startswith(replaceable)]
    if mismatched:
        raise OcuflowError(
            f"{source} holds another architecture: {len(set(mismatched))} tensors differ, first {mismatched[0]}"
        )
    network.load_state_dict(usable, strict=False)
    for prefix, block in blocks.items():
        attention_is_new = not any(key.startswith(prefix) for key in usable)
        if attention_is_new and block.gain > MIN_GAIN:
            # A new gate of 0.5 would halve the branch, so the batch norm before it is doubled.
            for parameter in block.bn2.parameters():
                parameter.data /= block.gain


def read_state_dict(path: Path) -> StateDict:
    try:
        return load_state_dict(str(path), weights_only=True)
    except Exception as error:
        raise OcuflowError(f"{path}: expected a state dict, but reading failed: {type(error).__name__}") from None


def under(state: StateDict, prefix: str) -> StateDict:
    """Return the state of the submodule whose keys start with `prefix`."""
    return {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}


def load_vit(vit: Any, state: StateDict, source: str) -> None:
    """Load as many of a vision transformer's blocks as `vit` has."""
    given = _to_timm_layout(state)
    own = vit.state_dict()

    def matches(key: str) -> bool:
        return key in given and given[key].shape == own[key].shape

    # timm's filter resamples the position embedding to the image size, but fails on a model of another width.
    if matches("blocks.0.attn.qkv.weight"):
        given = checkpoint_filter_fn(given, vit)
    for key in own:
        if not matches(key):
            raise OcuflowError(f"{source} does not fit options.backbone and options.blocks: {key} differs")
    vit.load_state_dict({key: given[key] for key in own})


def _to_timm_layout(state: StateDict) -> StateDict:
    """Return a transformers state dict under timm's names, with query, key and value fused. timm's own pass as is."""
    renamed = {}
    for key, value in state.items():
        for old, new in TRANSFORMERS_TO_TIMM.items():
            key = key.replace(old, new)
        renamed[key] = value
    query_keys = [key for key in renamed if ".query." in key]
    for key in query_keys:
        projections = [renamed[key.replace("query", name)] for name in ("query", "key", "value")]
        renamed[key.replace("query", "qkv")] = torch.cat(projections)
    return renamed

"""Starting a network from pretrained weights."""

from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from timm.models import load_state_dict
from torch import Tensor, nn

from ocuflow.errors import OcuflowError, PassingFault
from ocuflow.models.pcr import PCRUnit

FILE_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin")
REPLACEABLE = ("fc.", "conv1.", "head.")  # the classifier follows the task, and the stem the image size


def weights_file(weights: str) -> Path:
    """A local file as it is, or a timm model's file from Hugging Face (downloaded once)."""
    if weights.endswith(FILE_SUFFIXES):
        if not Path(weights).is_file():
            raise OcuflowError(f"weights: no file {weights}")
        return Path(weights)
    repository = weights if "/" in weights else f"timm/{weights}"
    try:
        return Path(hf_hub_download(repository, "model.safetensors"))
    except Exception as error:  # the hub's client has a different type for each way of being unreachable
        raise PassingFault(
            f"could not fetch {repository} ({type(error).__name__}). Download https://huggingface.co/{repository}"
            "/resolve/main/model.safetensors, put it in the workspace and give its path as the run's `weights`"
        ) from None


def load_pretrained(network: nn.Module, path: Path) -> None:
    """Load a backbone so that `network` starts out computing what the backbone computed."""
    try:
        given = load_state_dict(str(path), weights_only=True)
    except Exception as error:
        raise OcuflowError(f"{path}: expected a state dict, but reading failed: {type(error).__name__}") from None
    own = network.state_dict()
    usable: dict[str, Tensor] = {k: v for k, v in given.items() if k in own and v.shape == own[k].shape}
    units = tuple(f"{name}." for name, module in network.named_modules() if isinstance(module, PCRUnit))
    lacking = [k for k, _ in network.named_parameters() if k not in usable and not k.startswith(REPLACEABLE + units)]
    if foreign := lacking + [k for k in given if k not in usable and not k.startswith(REPLACEABLE)]:
        raise OcuflowError(f"{path} holds another architecture: {len(foreign)} tensors differ, first {foreign[0]}")
    network.load_state_dict(usable, strict=False)
    with torch.no_grad():
        for unit in units:
            if f"{unit}prm.pathology" not in usable:  # a new gate is 0.5 everywhere: double what it halves
                for parameter in network.get_submodule(unit.removesuffix("se.") + "bn2").parameters():
                    parameter.mul_(2)

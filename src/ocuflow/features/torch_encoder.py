"""A foundation model's frozen layers in PyTorch, from pixels to eight-bit features. Nothing here needs ONNX."""

import hashlib

import torch
from torch import nn

from ocuflow.core.behaviour import behaviour
from ocuflow.core.storage import fingerprint
from ocuflow.models.batching import BatchedModule
from ocuflow.models.foundation import Encoder
from ocuflow.models.inputs import on_pixels
from ocuflow.models.patch_head import ToInt8


class TorchEncoder(BatchedModule):
    """The encoder on an accelerator. Its features differ from a package's by rounding, so they are kept apart."""

    def __init__(self, encoder: Encoder, device: torch.device, dtype: torch.dtype) -> None:
        self.key = fingerprint(encoder_digest(encoder), str(dtype), behaviour(TorchEncoder, Encoder))
        super().__init__(pixels_to_features(encoder), device, dtype)


def pixels_to_features(encoder: Encoder) -> nn.Module:
    return on_pixels(nn.Sequential(encoder, ToInt8()))


def encoder_digest(encoder: Encoder) -> str:
    """Return a digest of the encoder's layers, weights, image size, windows and input statistics."""
    digest = hashlib.sha256(f"{encoder} {encoder.image_size} {encoder.cells.tolist()}".encode())
    for tensor in (*encoder.parameters(), *encoder.buffers()):
        digest.update(tensor.detach().cpu().contiguous().numpy().data)
    return digest.hexdigest()

"""A foundation model's frozen layers as a function from pixels to eight-bit features."""

import hashlib
import logging
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import nn

from ocuflow.core.behaviour import behaviour
from ocuflow.core.storage import atomic, fingerprint
from ocuflow.features.graphs import FEATURES, PIXELS, GraphEncoder
from ocuflow.models.foundation import Encoder
from ocuflow.models.inputs import on_pixels
from ocuflow.models.onnx_export import to_onnx
from ocuflow.models.patch_head import ToInt8


def packaged_encoder(encoder: Encoder, cache: Path, int8: bool = True) -> GraphEncoder:
    """Return the encoder as a package holds it. Exporting takes seconds, so `cache` keeps the graph."""
    key = fingerprint(_weights_digest(encoder), int8, behaviour(encoder_graph, Encoder))
    path = cache / "encoders" / f"{key}.onnx"
    if not path.exists():
        with atomic(path) as partial:
            onnx.save(encoder_graph(encoder), partial, format="protobuf")
            if int8:
                _quantise(partial)
    return GraphEncoder(onnx.load(path), path)


def encoder_graph(encoder: Encoder) -> onnx.ModelProto:
    """Return a graph of one image at a time, since int8 takes its ranges from all that it is given."""
    example = torch.zeros(1, encoder.image_size, encoder.image_size, 3, dtype=torch.uint8)
    module = _on_pixels(encoder).to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    return to_onnx(module, example, PIXELS, [FEATURES])


def _quantise(path: Path) -> None:
    """Give the matrix products eight-bit inputs, whose ranges come from each image and so need no training data."""
    from onnxruntime.quantization import quantize_dynamic  # slow to import

    graph = onnx.load(path, format="protobuf")
    del graph.graph.value_info[:]  # the quantiser infers shapes anew
    logging.disable(logging.WARNING)  # its advice is on steps that the exporter has taken
    try:
        # With eight-bit weights, sums overflow on processors without VNNI.
        quantize_dynamic(graph, path, op_types_to_quantize=["MatMul"], per_channel=True, reduce_range=True)
    finally:
        logging.disable(logging.NOTSET)


class TorchEncoder:
    """The encoder on an accelerator. Its features differ from a package's by rounding, so they are kept apart."""

    def __init__(self, encoder: Encoder, device: torch.device, dtype: torch.dtype) -> None:
        self.key = fingerprint(_weights_digest(encoder), str(dtype), behaviour(TorchEncoder, Encoder))
        self.module = _on_pixels(encoder).to(device).eval()
        self.device = device
        self.dtype = dtype

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        batch = torch.tensor(pixels[None], device=self.device)
        with torch.no_grad(), torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
            return self.module(batch)[0].cpu().numpy()


def _on_pixels(encoder: Encoder) -> nn.Module:
    return on_pixels(nn.Sequential(encoder, ToInt8()))


def _weights_digest(encoder: Encoder) -> str:
    """Return a digest of the encoder's layers, weights, image size and windows."""
    digest = hashlib.sha256(f"{encoder} {encoder.image_size} {encoder.cells.tolist()}".encode())
    for tensor in encoder.state_dict().values():
        digest.update(tensor.cpu().contiguous().numpy())
    return digest.hexdigest()

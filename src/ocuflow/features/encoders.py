"""A foundation model's frozen layers as a package holds them: an ONNX graph from pixels to eight-bit features."""

import logging
from pathlib import Path

import onnx
import torch

from ocuflow.core.behaviour import behaviour
from ocuflow.core.storage import atomic, fingerprint
from ocuflow.features.graphs import FEATURES, PIXELS, GraphEncoder
from ocuflow.features.torch_encoder import encoder_digest, pixels_to_features
from ocuflow.models.foundation import Encoder
from ocuflow.models.onnx_export import to_onnx


def packaged_encoder(encoder: Encoder, cache: Path, int8: bool = True) -> GraphEncoder:
    """Return the encoder as a package holds it. Exporting takes seconds, so `cache` keeps the graph."""
    key = fingerprint(encoder_digest(encoder), int8, behaviour(encoder_graph, Encoder))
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
    module = pixels_to_features(encoder)
    module.to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]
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

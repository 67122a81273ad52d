"""A network's eight-bit forms, which are quicker on a CPU."""

import contextlib
import io
import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnxruntime.quantization import CalibrationDataReader, CalibrationMethod, QuantType, quantize_static
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

from ocuflow.packaging.rounding import round_convolutions

logging.getLogger().setLevel(logging.WARNING)  # importing the quantiser turns on every library's chatter

WIDE = 256  # smaller matrices belong to a head, where rounding costs more than it saves
FIRST_BLOCK = 10  # operators in a ResNet's stem and first block, where faint lesions are most easily rounded away
PERCENTILE = 99.999  # of activations, beyond which they are clipped


class CalibrationImages(CalibrationDataReader):
    def __init__(self, images: list[np.ndarray]) -> None:
        self.feeds = ({"pixels": pixels[None]} for pixels in images)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.feeds, None)


def quantised(source: Path, target: Path, images: list[np.ndarray]) -> Iterator[Path]:
    """Write each form to `target` in turn, the quickest first. `images` are from the training split."""
    model = onnx.load(source)
    del model.graph.value_info[:]  # the quantiser infers shapes anew
    shapes = {tensor.name: list(tensor.dims) for tensor in model.graph.initializer}
    wide_matmuls = [node.name for node in model.graph.node if _is_wide_matmul(node, shapes)]
    if wide_matmuls:
        _quantise_matmuls(model, wide_matmuls, target)
        yield target
        return
    round_convolutions(model, images)
    rounded = model.SerializeToString()
    backbone = _backbone_nodes(model.graph, shapes)
    for nodes in backbone, backbone[FIRST_BLOCK:]:
        if nodes:
            _quantise_statically(onnx.load_from_string(rounded), nodes, images, target)
            yield target


def _is_wide_matmul(node: onnx.NodeProto, shapes: dict[str, list[int]]) -> bool:
    return node.op_type == "MatMul" and min(shapes.get(node.input[1], [0])) >= WIDE


def _quantise_matmuls(model: onnx.ModelProto, nodes: list[str], target: Path) -> None:
    """Quantise a transformer. Its activations have outliers, so each part of a token gets its own range."""
    rest = [node.name for node in model.graph.node if node.name not in nodes]
    with _silence():
        quantiser = MatMulNBitsQuantizer(model, bits=8, is_symmetric=True, accuracy_level=4, nodes_to_exclude=rest)
        quantiser.process()
    onnx.save(quantiser.model.model, target)


def _quantise_statically(model: onnx.ModelProto, nodes: list[str], images: list[np.ndarray], target: Path) -> None:
    with _silence():
        quantize_static(
            model,
            target,
            CalibrationImages(images),
            nodes_to_quantize=nodes,
            activation_type=QuantType.QUInt8,
            per_channel=True,
            reduce_range=True,  # with eight-bit weights, sums overflow on processors without VNNI
            calibrate_method=CalibrationMethod.Percentile,
            extra_options={"CalibPercentile": PERCENTILE},
        )


def _backbone_nodes(graph: onnx.GraphProto, shapes: dict[str, list[int]]) -> list[str]:
    """Return the convolutions and what joins them. The input's scaling, attention gates and the head stay in fp32."""
    feature_maps: set[str] = set()
    names = []
    for node in graph.node:
        if node.op_type == "Conv":
            names.append(node.name)
            channels = shapes.get(node.input[1], [1])[0]
            if channels > 1:  # a single channel is an attention gate
                feature_maps.update(node.output)
        elif node.op_type in ("Relu", "MaxPool", "Add", "Mul") and feature_maps.intersection(node.input):
            names.append(node.name)
            feature_maps.update(node.output)
    return names


@contextlib.contextmanager
def _silence() -> Iterator[None]:
    """Hide the quantisers' progress, and their advice on steps that the exporter has taken."""
    logging.disable(logging.WARNING)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            yield
    finally:
        logging.disable(logging.NOTSET)

"""A network's eight-bit form, which is quicker on a CPU."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_static
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

WIDE = 256  # smaller matrices belong to a head, where rounding costs more than it saves


class Feed(CalibrationDataReader):
    def __init__(self, images: Iterable[np.ndarray]) -> None:
        self.feeds = ({"pixels": pixels[None]} for pixels in images)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.feeds, None)


def quantise(source: Path, target: Path, images: Iterable[np.ndarray]) -> None:
    """`images`, from the training split, set the ranges of a convolutional network's activations."""
    model = onnx.load(source)
    del model.graph.value_info[:]  # the quantiser infers shapes anew
    shapes = {tensor.name: tensor.dims for tensor in model.graph.initializer}
    wide = [n.name for n in model.graph.node if n.op_type == "MatMul" and min(shapes.get(n.input[1], [0])) >= WIDE]
    logging.disable(logging.WARNING)  # advice, through the root logger, on steps that the exporter has taken
    try:
        if wide:  # a transformer's activations have outliers, so their ranges are taken anew for each part of a token
            rest = [node.name for node in model.graph.node if node.name not in wide]
            quantiser = MatMulNBitsQuantizer(model, bits=8, is_symmetric=True, accuracy_level=4, nodes_to_exclude=rest)
            quantiser.process()
            onnx.save(quantiser.model.model, target)
        else:
            quantize_static(
                model,
                target,
                Feed(images),
                QuantFormat.QDQ,
                nodes_to_quantize=_trunk(model.graph, shapes),
                activation_type=QuantType.QUInt8,
                per_channel=True,
                reduce_range=True,  # with eight-bit weights, sums overflow on processors without VNNI
            )
    finally:
        logging.disable(logging.NOTSET)


def _trunk(graph: onnx.GraphProto, shapes: dict[str, Any]) -> list[str]:
    """The convolutions and what joins them. The input's scaling, the gates' own arithmetic and the head stay exact."""
    made: set[str] = set()
    names = []
    for node in graph.node:
        if node.op_type == "Conv" or (node.op_type in ("Relu", "MaxPool", "Add", "Mul") and made & set(node.input)):
            names.append(node.name)
            if node.op_type != "Conv" or shapes.get(node.input[1], [1])[0] > 1:
                made.update(node.output)
    return names

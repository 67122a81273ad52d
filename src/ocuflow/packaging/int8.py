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
RANGE = 99.999  # the percentile of activations that is kept


class Feed(CalibrationDataReader):
    def __init__(self, images: list[np.ndarray]) -> None:
        self.feeds = ({"pixels": pixels[None]} for pixels in images)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.feeds, None)


def quantised(source: Path, target: Path, images: list[np.ndarray]) -> Iterator[Path]:
    """Write each form to `target` in turn, the quickest first. `images` are from the training split."""
    model = onnx.load(source)
    del model.graph.value_info[:]  # the quantiser infers shapes anew
    shapes = {tensor.name: list(tensor.dims) for tensor in model.graph.initializer}
    nodes = model.graph.node
    if wide := [
        node.name for node in nodes if node.op_type == "MatMul" and min(shapes.get(node.input[1], [0])) >= WIDE
    ]:
        # A transformer's activations have outliers, so their ranges are taken anew for each part of a token.
        rest = [node.name for node in nodes if node.name not in wide]
        with _silence():
            quantiser = MatMulNBitsQuantizer(model, bits=8, is_symmetric=True, accuracy_level=4, nodes_to_exclude=rest)
            quantiser.process()
        onnx.save(quantiser.model.model, target)
        yield target
        return
    round_convolutions(model, images)
    trunk, rounded = _trunk(model.graph, shapes), model.SerializeToString()
    for chosen in filter(None, (trunk, trunk[FIRST_BLOCK:])):
        with _silence():
            quantize_static(
                onnx.load_from_string(rounded),
                target,
                Feed(images),
                nodes_to_quantize=chosen,
                activation_type=QuantType.QUInt8,
                per_channel=True,
                reduce_range=True,  # with eight-bit weights, sums overflow on processors without VNNI
                calibrate_method=CalibrationMethod.Percentile,
                extra_options={"CalibPercentile": RANGE},
            )
        yield target


def _trunk(graph: onnx.GraphProto, shapes: dict[str, list[int]]) -> list[str]:
    """The convolutions and what joins them. The input's scaling, the gates' own arithmetic and the head stay exact."""
    made: set[str] = set()
    names = []
    for node in graph.node:
        if node.op_type == "Conv" or (node.op_type in ("Relu", "MaxPool", "Add", "Mul") and made & set(node.input)):
            names.append(node.name)
            if node.op_type != "Conv" or shapes.get(node.input[1], [1])[0] > 1:
                made.update(node.output)
    return names


@contextlib.contextmanager
def _silence() -> Iterator[None]:
    """The quantisers print their progress, and log advice on steps that the exporter has taken."""
    logging.disable(logging.WARNING)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            yield
    finally:
        logging.disable(logging.NOTSET)

"""Rounding convolutions' weights so that their errors cancel.

Fundus photographs are smooth and bright, so plain rounding adds up to a shift in every channel. It cost PCRNet18
four points of AUC.
"""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

LEVELS = 64  # on either side of zero, as ONNX Runtime has them in seven bits


def round_convolutions(model: onnx.ModelProto, images: list[np.ndarray]) -> None:
    """Put the weights on the quantiser's grid, in place. Each bias takes up the mean error that is left on `images`."""
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    nodes = [n for n in model.graph.node if n.op_type == "Conv" and len(n.input) == 3 and {*n.input[1:]} <= {*tensors}]
    for node, means in zip(nodes, _channel_means(model, [node.input[0] for node in nodes], images), strict=True):
        weight, bias = (numpy_helper.to_array(tensors[name]) for name in node.input[1:])
        if weight.ndim == 4 and weight.shape[1] == len(means):  # not in groups
            rounded = _rounded(weight)
            corrected = bias - (rounded - weight).sum(axis=(2, 3)) @ means
            for name, values in zip(node.input[1:], (rounded, corrected), strict=True):
                tensors[name].CopyFrom(numpy_helper.from_array(values.astype(np.float32), name))


def _rounded(weight: np.ndarray) -> np.ndarray:
    """By largest remainder, so that each kernel keeps its sum."""
    step = np.abs(weight).max(axis=(1, 2, 3), keepdims=True).clip(min=1e-12) / LEVELS
    remainders, whole = (part.reshape(*weight.shape[:2], -1) for part in np.divmod(weight / step, 1)[::-1])
    raised = np.argsort(np.argsort(-remainders)) < remainders.sum(axis=2, keepdims=True).round()
    return (whole + raised).clip(-LEVELS, LEVELS).reshape(weight.shape) * step


def _channel_means(model: onnx.ModelProto, names: list[str], images: list[np.ndarray]) -> list[np.ndarray]:
    if not names:
        return []
    (probe := onnx.ModelProto()).CopyFrom(model)
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names))
    session = onnxruntime.InferenceSession(probe.SerializeToString())
    means = [
        [x[0].reshape(len(x[0]), -1).mean(axis=1) for x in session.run(names, {"pixels": i[None]})] for i in images
    ]
    return [np.mean(layer, axis=0) for layer in zip(*means, strict=True)]

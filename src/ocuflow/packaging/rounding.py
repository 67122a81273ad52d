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
    nodes = [node for node in model.graph.node if _is_convolution_with_bias(node, tensors)]
    input_means = _channel_means(model, [node.input[0] for node in nodes], images)
    for node, means in zip(nodes, input_means, strict=True):
        _, weight_name, bias_name = node.input
        weight = numpy_helper.to_array(tensors[weight_name])
        if weight.ndim != 4 or weight.shape[1] != len(means):  # it is not two-dimensional, or it has groups
            continue
        rounded = _rounded(weight)
        bias = numpy_helper.to_array(tensors[bias_name]) - (rounded - weight).sum(axis=(2, 3)) @ means
        tensors[weight_name].CopyFrom(numpy_helper.from_array(rounded.astype(np.float32), weight_name))
        tensors[bias_name].CopyFrom(numpy_helper.from_array(bias.astype(np.float32), bias_name))


def _is_convolution_with_bias(node: onnx.NodeProto, tensors: dict[str, onnx.TensorProto]) -> bool:
    return node.op_type == "Conv" and len(node.input) == 3 and all(name in tensors for name in node.input[1:])


def _rounded(weight: np.ndarray) -> np.ndarray:
    """Return the weights rounded by the largest remainder method, so that each kernel keeps its sum."""
    step = np.abs(weight).max(axis=(1, 2, 3), keepdims=True).clip(min=1e-12) / LEVELS
    kernels = (weight / step).reshape(*weight.shape[:2], -1)
    floors, remainders = np.divmod(kernels, 1)
    ranks = np.argsort(np.argsort(-remainders))
    round_up = ranks < remainders.sum(axis=2, keepdims=True).round()
    return (floors + round_up).clip(-LEVELS, LEVELS).reshape(weight.shape) * step


def _channel_means(model: onnx.ModelProto, names: list[str], images: list[np.ndarray]) -> list[np.ndarray]:
    """Return the mean of each channel of each named tensor, over `images`."""
    if not names:
        return []
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names))
    session = onnxruntime.InferenceSession(probe.SerializeToString())
    means_by_image = []
    for pixels in images:
        batches = session.run(names, {"pixels": pixels[None]})
        means_by_image.append([features.reshape(len(features), -1).mean(axis=1) for [features] in batches])
    return [np.mean(means, axis=0) for means in zip(*means_by_image, strict=True)]

"""A network as an ONNX file."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import onnx
import torch
from onnx import compose, helper
from torch import Tensor, nn

from ocuflow.explain.layers import TargetLayer, constant_cam_weights
from ocuflow.features.graphs import FEATURES, PIXELS, GraphEncoder
from ocuflow.inference.package import CONTRIBUTIONS
from ocuflow.models.foundation import Foundation
from ocuflow.models.inputs import on_pixels
from ocuflow.models.onnx_export import to_onnx

MAPS_OUTPUT = "evidence"  # the documented name of the class activation maps


class WithActivationMaps(nn.Module):
    """Behind a linear head, Grad-CAM's weights are constants, and its maps cost the network one small product."""

    def __init__(self, model: nn.Module, cam_weights: list[tuple[TargetLayer, Tensor]]) -> None:
        super().__init__()
        self.model = model
        self.cam_weights = cam_weights

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        maps: list[Tensor] = []

        def keep_map(target: TargetLayer, weights: Tensor, layer: nn.Module, inputs: object, output: Tensor) -> None:
            maps.append(target.weighted(output, weights))

        with ExitStack() as hooks:
            for target, weights in self.cam_weights:
                hooks.callback(target.layer.register_forward_hook(partial(keep_map, target, weights)).remove)
            logits = self.model(pixels)
        return logits, *maps


class HeadWithMaps(nn.Module):
    """A foundation model's head, from features to logits and to their HiResCAM maps."""

    def __init__(self, network: Foundation) -> None:
        super().__init__()
        self.network = network

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        head = self.network.tuned
        features = head.activation(head.project(tokens))
        maps = self.network.tokens_to_grid(head.contributions(features))
        return head.classify(features), maps * self.network.frozen.grid_side**2  # a density, as other maps are


def export_onnx(network: nn.Module, image_size: int, path: Path) -> None:
    """Write a graph from `pixels`, N x size x size x 3 bytes, to `logits` and, if it can, a map for each logit."""
    example = torch.zeros(2, image_size, image_size, 3, dtype=torch.uint8)  # one image would freeze the batch size
    model = on_pixels(network).to("cpu", memory_format=torch.contiguous_format).eval()  # type: ignore[call-overload]
    cam_weights = constant_cam_weights(network, image_size)
    map_names = [f"member{index}.{MAPS_OUTPUT}" for index in range(len(cam_weights))]  # as in `average_onnx`
    outputs = ["logits", MAPS_OUTPUT] if len(map_names) == 1 else ["logits", *map_names]
    onnx.save(to_onnx(WithActivationMaps(model, cam_weights), example, PIXELS, outputs), path, format="protobuf")


def export_foundation(network: Foundation, encoder: GraphEncoder, path: Path) -> None:
    """Write the graph of `encoder` and the network's head. The features between them keep their name."""
    frozen = network.frozen
    example = torch.zeros(1, frozen.cells.numel(), frozen.vit.embed_dim, dtype=torch.int8)
    head = to_onnx(HeadWithMaps(network), example, FEATURES, ["logits", CONTRIBUTIONS])
    body = compose.add_prefix(encoder.graph, "encoder.", rename_inputs=False, rename_outputs=False)

    joined = helper.make_graph([], "foundation", body.graph.input, head.graph.output, value_info=head.graph.input)
    for part in body, head:
        joined.node.extend(part.graph.node)
        joined.initializer.extend(part.graph.initializer)
    _save(joined, [body, head], path)


def average_onnx(members: Sequence[Path], path: Path) -> None:
    """Write one graph whose logits are the mean of its members'. Each keeps its own input, at its own size."""
    models = [compose.add_prefix(onnx.load(member), f"member{index}.") for index, member in enumerate(members)]
    graphs = [model.graph for model in models]
    all_have_maps = all(len(graph.output) > 1 for graph in graphs)  # the maps of only some would mislead

    logits = helper.make_value_info("logits", graphs[0].output[0].type)
    blend = helper.make_graph([], "blend", [], [logits])
    for graph in graphs:
        blend.node.extend(graph.node)
        blend.input.extend(graph.input)
        blend.initializer.extend(graph.initializer)
        blend.value_info.extend(graph.value_info)
        if all_have_maps:
            blend.output.extend(graph.output[1:])
    blend.node.append(helper.make_node("Mean", [graph.output[0].name for graph in graphs], ["logits"]))
    _save(blend, models, path)


def _save(graph: onnx.GraphProto, sources: Sequence[onnx.ModelProto], path: Path) -> None:
    """Write a graph that is made of the nodes of `sources`."""
    opsets = {}
    for model in sources:
        opsets.update({opset.domain: opset for opset in model.opset_import})
    joined = helper.make_model(graph, opset_imports=opsets.values(), ir_version=sources[0].ir_version)
    onnx.save(joined, path, format="protobuf")

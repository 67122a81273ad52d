"""A network as an ONNX file."""

import logging
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import onnx
import torch
from onnx import compose, helper
from torch import Tensor, nn

from ocuflow.explain.layers import TargetLayer, constant_cam_weights
from ocuflow.models.inputs import on_pixels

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


def export_onnx(network: nn.Module, image_size: int, path: Path) -> None:
    """Write a graph from `pixels`, N x size x size x 3 bytes, to `logits` and, if it can, a map for each logit."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    example = torch.zeros(2, image_size, image_size, 3, dtype=torch.uint8)  # one image would freeze the batch size
    model = on_pixels(network).to("cpu", memory_format=torch.contiguous_format).eval()  # type: ignore[call-overload]
    cam_weights = constant_cam_weights(network, image_size)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            WithActivationMaps(model, cam_weights).eval(),
            (example,),
            input_names=["pixels"],
            output_names=["logits", *(MAPS_OUTPUT for _ in cam_weights)],
            dynamic_shapes=({0: "images"},),
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    program.save(path, external_data=False)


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

    opsets = {}
    for model in models:
        opsets.update({opset.domain: opset for opset in model.opset_import})
    onnx.save(helper.make_model(blend, opset_imports=opsets.values(), ir_version=models[0].ir_version), path)

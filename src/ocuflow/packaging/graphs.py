"""A network as an ONNX file."""

import logging
import warnings
from collections.abc import Sequence
from pathlib import Path

import onnx
import torch
from onnx import compose, helper
from torch import Tensor, nn

from ocuflow.explain.layers import TargetLayer, constant_cam_weights
from ocuflow.models.inputs import on_pixels


class WithEvidence(nn.Module):
    """Behind a linear head, Grad-CAM's weights are constants, and its maps cost the network one small product."""

    def __init__(self, model: nn.Module, taps: list[tuple[TargetLayer, Tensor]]) -> None:
        super().__init__()
        self.model, self.taps = model, taps

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        maps: list[Tensor] = []
        hooks = [
            tap.layer.register_forward_hook(lambda _, __, out, t=tap, w=weights: maps.append(t.weighted(out, w)))
            for tap, weights in self.taps
        ]
        logits = self.model(pixels)
        for hook in hooks:
            hook.remove()
        return logits, *maps


def export_onnx(network: nn.Module, image_size: int, path: Path) -> None:
    """From `pixels`, N x size x size x 3 bytes, to `logits` and perhaps `evidence`, N x outputs x side x side."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    example = torch.zeros(2, image_size, image_size, 3, dtype=torch.uint8)  # one image would freeze the batch size
    model = on_pixels(network).to("cpu", memory_format=torch.contiguous_format).eval()  # type: ignore[call-overload]
    taps = constant_cam_weights(network, image_size)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            WithEvidence(model, taps).eval(),
            (example,),
            input_names=["pixels"],
            output_names=["logits", *["evidence"] * len(taps)],
            dynamic_shapes=({0: "images"},),
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    program.save(path, external_data=False)


def average_onnx(members: Sequence[Path], path: Path) -> None:
    """One graph whose logits are the mean of its members'. Each keeps its own input, at its own size."""
    models = [compose.add_prefix(onnx.load(member), f"member{place}.") for place, member in enumerate(members)]
    graphs = [model.graph for model in models]
    mean = helper.make_node("Mean", [graph.output[0].name for graph in graphs], ["logits"])
    explained = all(len(graph.output) > 1 for graph in graphs)  # half of the evidence would mislead
    graph = helper.make_graph(
        [*(node for graph in graphs for node in graph.node), mean],
        "blend",
        [entry for graph in graphs for entry in graph.input],
        [
            helper.make_value_info("logits", graphs[0].output[0].type),
            *(entry for graph in graphs for entry in graph.output[1:] if explained),
        ],
        [tensor for graph in graphs for tensor in graph.initializer],
        value_info=[entry for graph in graphs for entry in graph.value_info],
    )
    opsets = {opset.domain: opset for model in models for opset in model.opset_import}
    onnx.save(helper.make_model(graph, opset_imports=opsets.values(), ir_version=models[0].ir_version), path)

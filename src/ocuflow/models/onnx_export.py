"""A PyTorch module as an ONNX graph."""

import logging
import warnings
from collections.abc import Sequence

import onnx
import torch
from torch import Tensor, nn


def to_onnx(module: nn.Module, example: Tensor, input_name: str, output_names: Sequence[str]) -> onnx.ModelProto:
    """Return the module's graph. It takes a batch of any size, unless `example` is a batch of one."""
    for library in "torch.onnx", "onnxscript":
        logging.getLogger(library).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            module.eval(),
            (example,),
            input_names=[input_name],
            output_names=output_names,
            dynamic_shapes=({0: "images"},) if len(example) > 1 else None,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    return program.model_proto

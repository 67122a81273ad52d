"""Writing a model as a folder that runs without ocuflow or PyTorch. Nothing in it is pickled."""

import logging
import shutil
import warnings
from pathlib import Path

import torch
from torch import nn

from ocuflow.evaluation.summary import Evaluation
from ocuflow.models.inputs import on_pixels
from ocuflow.registry.evidence import Evidence
from ocuflow.report.pages import render
from ocuflow.runtime.card import Card
from ocuflow.storage import PACKAGE, code_fingerprint, write_json


def runtime_name() -> str:
    """By content: Python would run the first of two same-named packages for both of their models."""
    return f"ocuflow_runtime_{code_fingerprint('runtime/*.py')}"


def write_package(
    folder: Path, card: Card, network: nn.Module, weights: Path, evaluation: Evaluation, evidence: Evidence
) -> None:
    shutil.copytree(PACKAGE / "runtime", folder / card.runtime, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copyfile(weights, folder / "weights.safetensors")
    export_onnx(network, card.image_size, folder / "network.onnx")
    evidence.write(folder)
    write_json(folder / "evaluation.json", evaluation)
    (folder / "README.md").write_text(render("card.md", card=card, evaluation=evaluation), encoding="utf-8")
    write_json(folder / "model.json", card)


def export_onnx(network: nn.Module, image_size: int, path: Path) -> None:
    """From `pixels`, N x size x size x 3 bytes, to `logits`."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    example = torch.zeros(2, image_size, image_size, 3, dtype=torch.uint8)  # one image would freeze the batch size
    model = on_pixels(network).to("cpu", memory_format=torch.contiguous_format).eval()  # type: ignore[call-overload]
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            model,
            (example,),
            input_names=["pixels"],
            output_names=["logits"],
            dynamic_shapes=({0: "images"},),
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    program.save(path, external_data=False)

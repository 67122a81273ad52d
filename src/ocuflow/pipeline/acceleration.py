"""Letting a model grade on a GPU, where there is one. Without one, PyTorch is neither needed nor imported."""

import os
import shutil
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np

from ocuflow.core.console import private
from ocuflow.core.devices import requested_device, trained_model_device
from ocuflow.core.installation import left_out
from ocuflow.inference.accelerated import AcceleratedModel, StandIn
from ocuflow.inference.model import Model
from ocuflow.pipeline.loading import user_networks
from ocuflow.pipeline.workspace import Workspace

if TYPE_CHECKING:
    import torch

MIN_IMAGE_SIZE = 128  # below this, decoding a photograph takes longer than the network


def accelerate(model: Model, now: bool = False) -> Model:
    """Return a model that uses a GPU once it is given many images at a time, or from `now` on.

    Gates, calibration and a run's own figures do not call this, and so come from the packaged network alone.
    """
    device = requested_device(trained_model_device(model.card.lineage))
    is_worth_trying = device == "auto" and model.card.image_size >= MIN_IMAGE_SIZE and _may_have_gpu()
    if device != "cuda" and not is_worth_trying:
        return model
    accelerated = AcceleratedModel(model, partial(_open_on_gpu, model), partial(_say_cpu, model))
    if now or device == "cuda":
        accelerated.start()
    return accelerated


def _may_have_gpu() -> bool:
    """Return whether there is an NVIDIA driver, in Linux or in WSL, and a PyTorch to use it."""
    has_driver = os.path.exists("/dev/nvidiactl") or shutil.which("nvidia-smi")
    return bool(has_driver and find_spec("torch"))


def _open_on_gpu(model: Model) -> StandIn | None:
    if not find_spec("torch"):
        raise left_out("PyTorch", "grading on a GPU")
    from ocuflow.training.hardware import choose_device

    device = choose_device()
    return open_stand_in(model, device) if device.type == "cuda" else None


def open_stand_in(model: Model, device: "torch.device") -> StandIn | None:
    """Return the package's network in PyTorch on `device`, or None, with a message, if that cannot be had."""
    from ocuflow.explain.rebuilding import rebuild
    from ocuflow.models.stand_in import TorchStandIn

    card = model.card
    try:
        network = rebuild(model.folder, card, user_networks(Workspace.find()))
        int8 = card.precision == "int8" and card.format > 2  # release 0.2.1 rounded encoders in another way
        stand_in = TorchStandIn(network, card.image_size, device, int8)
        stand_in(np.zeros((card.image_size, card.image_size, 3), np.uint8))  # kernels are loaded at their first use
    except Exception as error:  # a GPU may be full or busy, and a user's network may fail in any way
        first_line, _, _ = str(error).partition("\n")
        _say_cpu(model, f"it could not load the network ({first_line})")
        return None
    private.print(f"{model.name} grades on {device.type}, and checks its answers against the package.")
    return stand_in


def _say_cpu(model: Model, reason: str) -> None:
    private.print(f"{model.name} grades on the CPU from here on. The GPU is not used, since {reason}.")

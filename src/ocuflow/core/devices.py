"""Which device the user has asked for. Nothing here needs PyTorch."""

import os
from typing import Any

from ocuflow.core.errors import OcuflowError, suggest

DEVICE_VARIABLE = "OCUFLOW_DEVICE"
DEVICES = ("auto", "cpu", "cuda", "mps")


def requested_device(setting: str = "auto") -> str:
    """Return a run's `device` or, where that is `auto`, the one that the environment names."""
    name = (os.environ.get(DEVICE_VARIABLE) or "auto") if setting == "auto" else setting
    if name not in DEVICES:
        raise OcuflowError(f"{DEVICE_VARIABLE}: unknown device {name!r}; {suggest(name, DEVICES)}")
    return name


def trained_model_device(lineage: dict[str, Any]) -> str:
    """Return `cpu` if a model's run asked for it, or any run of its blend, and else `auto`.

    A model that needed a GPU to train does not need one to answer.
    """
    parameters = lineage.get("parameters")
    if not isinstance(parameters, dict):
        return "auto"
    runs = [parameters] if "device" in parameters else parameters.values()
    return "cpu" if any(isinstance(run, dict) and run.get("device") == "cpu" for run in runs) else "auto"

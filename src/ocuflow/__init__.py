"""Versioned, gated and explained classifiers for fundus and OCT images."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ocuflow.inference.model import Model

# Each of these libraries calls home unless told otherwise before it is imported.
os.environ.update(
    DO_NOT_TRACK="1",
    DVC_NO_ANALYTICS="1",
    GX_ANALYTICS_ENABLED="false",
    HF_HUB_DISABLE_TELEMETRY="1",
    MLFLOW_DISABLE_TELEMETRY="true",
    NO_ALBUMENTATIONS_UPDATE="1",
    ORT_DISABLE_TELEMETRY="1",
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
)


def load(model: str | os.PathLike[str]) -> "Model":
    """Return the model named by `TASK` (its champion), `TASK@alias`, `TASK/version` or an exported folder."""
    from ocuflow.pipeline.acceleration import accelerate
    from ocuflow.pipeline.loading import load_model

    return accelerate(load_model(os.fspath(model)))

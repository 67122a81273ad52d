"""Choosing the form in which a trained network is packaged."""

from pathlib import Path

import numpy as np
from torch import nn

from ocuflow.core.console import out
from ocuflow.data.task import TaskData
from ocuflow.evaluation.metrics import selection_score
from ocuflow.models.cost import count_parameters_and_macs
from ocuflow.packaging.graphs import export_onnx
from ocuflow.pipeline.jobs import Job
from ocuflow.pipeline.logits import stored_logits
from ocuflow.pipeline.workspace import Workspace

WORTHWHILE = 4e8  # multiply-adds; below this, reading an image takes as long as the network
RANGE_IMAGES = 16
MAX_LOSS = 0.003  # in the task's metric
MAX_SHIFT = 0.01  # of a probability, on average


def write_network(job: Job, network: nn.Module, path: Path, allow_int8: bool) -> str:
    """Write the quickest form that answers the validation split as the exact one does, and return its precision."""
    export_onnx(network, job.size, path)
    if not allow_int8 or (count_parameters_and_macs(network, job.size) or (0, 0))[1] < WORTHWHILE:
        return "fp32"
    from ocuflow.packaging.int8 import quantised  # slow to import

    train, quick = job.examples("train"), path.with_name("int8.onnx")
    rows = np.random.default_rng(0).permutation(len(train))[:RANGE_IMAGES]
    try:
        for form in quantised(path, quick, [train.pixels(row) for row in rows]):
            loss, shift = compare_forms(job.workspace, job.data, path, form)
            out.print(f"An int8 form loses {loss:.4f} on validation, and moves probabilities by {shift:.4f}.")
            if loss <= MAX_LOSS and shift <= MAX_SHIFT:
                form.replace(path)
                return "int8"
    except OSError:
        raise
    except Exception as error:  # a user's network may hold any operator, and each fails in its own way
        out.print(f"This network has no int8 form ({type(error).__name__}).")
    quick.unlink(missing_ok=True)
    return "fp32"


def compare_forms(workspace: Workspace, data: TaskData, exact: Path, quick: Path) -> tuple[float, float]:
    """The loss in the task's metric and the mean shift of a probability, each form with its own calibration."""
    forms = [data.validated(stored_logits(workspace, data, data.split("val"), path)) for path in (exact, quick)]
    scores = [selection_score(predictions, data.info.metric) for predictions in forms]
    return scores[0] - scores[1], float(np.abs(forms[0].probabilities - forms[1].probabilities).mean())

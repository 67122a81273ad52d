"""Train a run. The test split is not opened."""

import os
import subprocess
import sys
from contextlib import nullcontext

from safetensors.torch import save_file

from ocuflow.core.errors import TransientError
from ocuflow.core.storage import atomic, write_json
from ocuflow.data.task import TaskData
from ocuflow.pipeline.jobs import create_job
from ocuflow.pipeline.lineage import lineage
from ocuflow.pipeline.workspace import Workspace
from ocuflow.training.distributed import DistributedContext, init_distributed, launched
from ocuflow.training.gpus import claim_gpus
from ocuflow.training.hardware import choose_hardware
from ocuflow.training.loop import best_epoch


def run(workspace: Workspace, name: str) -> None:
    recipe = workspace.config.recipe_of(name)
    with nullcontext() if launched() else claim_gpus(recipe.processes, recipe.device):
        device = choose_hardware(recipe.device).device
        if recipe.processes > 1 and not launched():
            _launch(name, recipe.processes)
        else:
            with init_distributed(device) as distributed:
                _train(workspace, name, distributed)


def _launch(name: str, processes: int) -> None:
    """Run this step again under torchrun, on loopback."""
    meeting = "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"
    torchrun = sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={processes}", *meeting
    loopback = dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), "lo" if sys.platform == "linux" else "lo0")
    if subprocess.run([*torchrun, "-m", "ocuflow", "step", "train", name], env=loopback | dict(os.environ)).returncode:
        raise TransientError(f"one of the {processes} training processes failed")


def _train(workspace: Workspace, name: str, distributed: DistributedContext) -> None:
    data = TaskData.read(workspace.task(workspace.config.runs[name].task))
    job = create_job(workspace, data, workspace.config, name)
    hardware = str(choose_hardware(job.recipe.device, job.recipe.precision))
    origin = lineage(workspace.root, data, job.parameters, hardware)
    network, history = job.train(name, distributed)
    if distributed.is_primary:
        with atomic(workspace.weights(name) / "weights.safetensors") as partial:
            save_file(
                {key: value.to("cpu", copy=True).contiguous() for key, value in network.state_dict().items()}, partial
            )
        training = {"history": history, "best_epoch": best_epoch(history)["epoch"], "lineage": origin}
        write_json(workspace.weights(name) / "training.json", training)

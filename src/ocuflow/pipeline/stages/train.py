"""Train a run. The test split is not opened."""

import os
import subprocess
import sys

from safetensors.torch import save_file

from ocuflow.core.errors import TransientError
from ocuflow.core.storage import atomic, write_json
from ocuflow.data.task import TaskData
from ocuflow.pipeline.jobs import create_job
from ocuflow.pipeline.lineage import lineage
from ocuflow.pipeline.workspace import Workspace
from ocuflow.training.distributed import SINGLE_PROCESS, DistributedContext, init_distributed, is_under_torchrun
from ocuflow.training.gpus import claim_gpus
from ocuflow.training.hardware import choose_hardware
from ocuflow.training.loop import best_epoch


def run(workspace: Workspace, name: str) -> None:
    recipe = workspace.config.recipe_of(name)
    if is_under_torchrun():
        # The process that started torchrun has claimed the GPUs.
        with init_distributed(choose_hardware(recipe.device).device) as distributed:
            _train(workspace, name, distributed)
        return
    with claim_gpus(recipe.processes, recipe.device):
        choose_hardware(recipe.device)  # a missing device is an error here, and not a failed process to retry
        if recipe.processes > 1:
            _run_under_torchrun(name, recipe.processes)
        else:
            _train(workspace, name, SINGLE_PROCESS)


def _run_under_torchrun(name: str, world_size: int) -> None:
    """Run this stage again in `world_size` processes, which talk to each other on loopback only."""
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={world_size}"]
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    stage = ["-m", "ocuflow", "step", "train", name]
    interface = "lo" if sys.platform == "linux" else "lo0"
    environment = {"GLOO_SOCKET_IFNAME": interface, "NCCL_SOCKET_IFNAME": interface, **os.environ}
    result = subprocess.run([*torchrun, *rendezvous, *stage], env=environment)
    if result.returncode != 0:
        raise TransientError(f"one of the {world_size} training processes failed")


def _train(workspace: Workspace, name: str, distributed: DistributedContext) -> None:
    data = TaskData.read(workspace.task(workspace.config.runs[name].task))
    job = create_job(workspace, data, workspace.config, name)
    hardware = str(choose_hardware(job.recipe.device, job.recipe.precision))
    run_lineage = lineage(workspace.root, data, job.parameters, hardware)
    network, history = job.train(name, distributed)
    if not distributed.is_primary:
        return
    folder = workspace.weights(name)
    weights = {key: value.to("cpu", copy=True).contiguous() for key, value in network.state_dict().items()}
    with atomic(folder / "weights.safetensors") as partial:
        save_file(weights, partial)
    training = {"history": history, "best_epoch": best_epoch(history)["epoch"], "lineage": run_lineage}
    write_json(folder / "training.json", training)

"""Train a run. The test split is not opened."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.torch import save_file

from ocuflow.core.console import out
from ocuflow.core.errors import TransientError
from ocuflow.core.storage import atomic, file_digest, write_json
from ocuflow.data.task import TaskData
from ocuflow.inference.package import WEIGHTS
from ocuflow.models.pretrained import TRAINED_MARK
from ocuflow.pipeline.fitting import train_run
from ocuflow.pipeline.jobs import Job, create_job, run_settings
from ocuflow.pipeline.learned import Learned, all_targets
from ocuflow.pipeline.lineage import lineage
from ocuflow.pipeline.out_of_fold import write_out_of_fold
from ocuflow.pipeline.warm_start import (
    TRAINING,
    FreshStart,
    WarmStart,
    may_warm_start,
    plan_warm_start,
    read_last_training,
)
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
    folder = workspace.weights(name)
    warm_start = _find_warm_start(job, workspace.root, folder, distributed)
    run_lineage = lineage(workspace.root, data, job.parameters, str(job.hardware))
    run_lineage["warm_start"] = warm_start.lineage if warm_start else None

    trained = train_run(job, name, distributed, warm_start)
    if not distributed.is_primary:
        return
    weights = {key: value.to("cpu", copy=True).contiguous() for key, value in trained.network.state_dict().items()}
    with atomic(folder / WEIGHTS) as partial:
        save_file(weights, partial, TRAINED_MARK)
    _learned(job, warm_start).write(folder)

    training: dict[str, Any] = {
        "architecture": trained.architecture,
        "options": trained.options,
        "history": trained.history,
        "best_epoch": best_epoch(trained.history)["epoch"],
        "lineage": run_lineage,
        "settings": run_settings(workspace.config, name),
        "setup": job.setup_fingerprint,
        "weights_digest": file_digest(folder / WEIGHTS),
    }
    if trained.folds:
        training |= write_out_of_fold(trained.folds, data, job.known_digests, folder)
        _print_out_of_fold(training["out_of_fold"], data.info.metric)
    write_json(folder / TRAINING, training)


def _find_warm_start(job: Job, root: Path, folder: Path, distributed: DistributedContext) -> WarmStart | None:
    """Return how this training goes on from the last one, or None if it starts afresh, and say which."""
    last = read_last_training(root, folder) if may_warm_start(job) else None
    if last is None:
        return None
    try:
        warm_start = plan_warm_start(job, last)
    except FreshStart as reason:
        distributed.log(f"Starting afresh: {reason}.")
        return None
    if len(warm_start.rows):
        counts = "{new_images:,} new or relabelled images and {replayed_images:,} old ones".format(**warm_start.lineage)
        distributed.log(f"Going on from the last weights, with {counts}.")
    else:
        distributed.log("Keeping the last weights, since the training split is as it was.")
    return warm_start


def _learned(job: Job, warm_start: WarmStart | None) -> Learned:
    trained = job.data.split("train").digest.to_numpy(str)
    targets = all_targets(job.data)
    seen = np.array(job.seen_digests)
    if warm_start is None:
        return Learned(trained, targets, np.zeros(targets.shape, bool), seen)
    return Learned(trained, targets, warm_start.corrected, np.union1d(seen, warm_start.last.learned.seen))


def _print_out_of_fold(summary: dict[str, Any], metric: str) -> None:
    if summary["images"]:
        out.print(f"Out of fold, on {summary['patients']:,} patients: {metric} {summary['metrics'][metric]}")
    else:
        out.print("There are no out-of-fold figures, since the starting weights had seen every training patient.")

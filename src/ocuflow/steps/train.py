"""Train a run. The test split is not opened."""

import os
import platform
import subprocess
import sys
from contextlib import nullcontext
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file

from ocuflow.data.store import open_store
from ocuflow.data.task import TaskData
from ocuflow.errors import PassingFault
from ocuflow.evaluation.calibration import calibrate
from ocuflow.evaluation.metrics import selection_score
from ocuflow.evaluation.scored import Scored
from ocuflow.models import create_model
from ocuflow.models.pretrained import load_pretrained, weights_file
from ocuflow.storage import atomic, code_fingerprint, file_digest, fingerprint, write_json
from ocuflow.training.batches import Examples
from ocuflow.training.checkpoint import Checkpoint
from ocuflow.training.gpus import claim_gpus
from ocuflow.training.hardware import choose_hardware
from ocuflow.training.loop import best_epoch, fit
from ocuflow.training.team import Team, join_team, launched
from ocuflow.workspace import Workspace
from ocuflow.workspace.git import ask

LIBRARIES = ("ocuflow", "torch", "timm", "albumentations", "numpy", "opencv-python-headless", "pillow")


def examples(workspace: Workspace, data: TaskData, split: str, image_size: int) -> Examples:
    images = open_store(workspace.images(data.info.dataset), data.info.store, data.split(split).digest)
    return Examples(images, data.targets(split), image_size)


def run(workspace: Workspace, name: str) -> None:
    recipe = workspace.config.recipe_of(name)
    with nullcontext() if launched() else claim_gpus(recipe.processes, recipe.device):
        device = choose_hardware(recipe.device).device
        if recipe.processes > 1 and not launched():
            _launch(name, recipe.processes)
        else:
            with join_team(device) as team:
                _train(workspace, name, team)


def _launch(name: str, processes: int) -> None:
    """Run this step again under torchrun, on loopback."""
    meeting = "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"
    torchrun = sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={processes}", *meeting
    loopback = dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), "lo" if sys.platform == "linux" else "lo0")
    if subprocess.run([*torchrun, "-m", "ocuflow", "step", "train", name], env=loopback | dict(os.environ)).returncode:
        raise PassingFault(f"one of the {processes} training processes failed")


def _train(workspace: Workspace, name: str, team: Team) -> None:
    settings, recipe = workspace.config.runs[name], workspace.config.recipe_of(name)
    data = TaskData.read(workspace.task(settings.task))
    question, size = data.info.question, settings.image_size or data.info.preprocessing.size
    parameters = settings.model_dump(mode="json") | recipe.model_dump(mode="json") | {"image_size": size}

    torch.manual_seed(recipe.seed)
    network = create_model(settings.model, question.outputs, size, **settings.options)
    if settings.weights:
        start = weights_file(settings.weights)
        load_pretrained(network, start)
        parameters["weights_digest"] = file_digest(start)
    lineage = _lineage(workspace, data, parameters) | {
        "hardware": str(choose_hardware(recipe.device, recipe.precision))
    }

    train, val = (examples(workspace, data, split, size) for split in ("train", "val"))
    inputs = fingerprint(data.info, parameters, code_fingerprint("models/*.py", "training/*.py"))
    checkpoint = Checkpoint(workspace.cache / "checkpoints" / f"{name}.pt", inputs)
    if os.environ.get("OCUFLOW_SHARE_CHECKPOINTS"):
        from ocuflow.orchestration.checkpoints import SharedCheckpoint

        checkpoint = SharedCheckpoint(checkpoint.path, inputs, workspace.root)
    history = fit(network, question, train, val, recipe, partial(_score, data, val.targets), checkpoint, team)
    if not team.leads:
        return

    with atomic(workspace.weights(name) / "weights.safetensors") as partial_file:
        save_file({key: value.cpu().contiguous() for key, value in network.state_dict().items()}, partial_file)
    training = {"history": history, "best_epoch": best_epoch(history)["epoch"], "lineage": lineage}
    write_json(workspace.weights(name) / "training.json", training)


def _score(data: TaskData, targets: np.ndarray, logits: np.ndarray) -> float:
    question, patients = data.info.question, data.split("val").patient.to_numpy()
    scored = Scored.of(question, calibrate(question, logits, targets), patients, targets, logits)
    return selection_score(scored, data.info.metric)


def _lineage(workspace: Workspace, data: TaskData, parameters: dict[str, Any]) -> dict[str, Any]:
    changes = ask(workspace.root, "status", "--porcelain", "--", "params.yaml", "dvc.yaml", "src", "data")
    return {
        "git_commit": ask(workspace.root, "rev-parse", "--verify", "HEAD"),
        "git_uncommitted": bool(changes),
        "code_hash": code_fingerprint("**/*.py"),
        "dataset": data.info.dataset,
        "data_hash": data.info.data_hash,
        "split": data.info.split,
        "sample": data.info.sample,
        "parameters": parameters,
        "libraries": {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES},
    }

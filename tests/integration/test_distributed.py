import threading
import time

import pytest
import torch
from safetensors.torch import load_file
from support import run_stages

from ocuflow.core.locks import claim
from ocuflow.core.storage import read_json
from ocuflow.pipeline.workspace.params import editing

two_gpus = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA GPUs")


@pytest.mark.xdist_group("trained")
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=two_gpus)])
def test_two_processes_train_what_one_does(workspace, device):
    results = []
    for processes in 1, 2:
        with editing(workspace / "params.yaml") as params:
            settings = {"optimizer": "sgd", "lr": 0.02, "epochs": 2, "batch_size": 15, "precision": "fp32"}
            settings |= {"options": {"dropout": 0}, "augment": {"HorizontalFlip": {"p": 0.5}}, "device": device}
            params["runs"]["sample-cnn"].update(settings, processes=processes)
        run_stages(workspace, "train")
        folder = workspace / "work/weights/sample-cnn"
        results.append((load_file(folder / "weights.safetensors"), read_json(folder / "training.json")))
    (one, alone), (two, together) = results
    assert together["lineage"]["parameters"]["processes"] == 2
    for ours, theirs in zip(alone["history"], together["history"], strict=True):
        assert ours["train_loss"] == pytest.approx(theirs["train_loss"], abs=1e-4)
    assert max((one[name] - two[name]).abs().max() for name in one) < (1e-4 if device == "cpu" else 1e-2)


def test_runs_take_turns_at_gpus(tmp_path):
    holders, overlaps = set(), []

    def train(count):
        with claim(tmp_path, ["0", "1"], count) as held:
            overlaps.append(holders & set(held))
            holders.update(held)
            time.sleep(0.2)
            holders.difference_update(held)

    threads = [threading.Thread(target=train, args=[count]) for count in (1, 1, 2, 1)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert overlaps == [set()] * 4

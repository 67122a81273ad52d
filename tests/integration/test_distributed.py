import threading
import time

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support import fundus, run_stages
from torch.utils.data import DataLoader

from ocuflow.core.locks import claim
from ocuflow.core.storage import read_json
from ocuflow.pipeline.workspace.params import editing
from ocuflow.training.augmentation import Augmentation
from ocuflow.training.batches import Batches, ImageDataset

two_gpus = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA GPUs")


@pytest.mark.xdist_group("trained")
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=two_gpus)])
def test_two_processes_train_what_one_does(workspace, device):
    weights = {}
    records = {}
    for processes in 1, 2:
        with editing(workspace / "params.yaml") as params:
            settings = {"optimizer": "sgd", "lr": 0.02, "epochs": 2, "batch_size": 15, "precision": "fp32"}
            settings |= {"options": {"dropout": 0}, "augment": {"HorizontalFlip": {"p": 0.5}}, "device": device}
            params["runs"]["sample-cnn"].update(settings, processes=processes)
        run_stages(workspace, "train")
        folder = workspace / "work/weights/sample-cnn"
        weights[processes] = load_file(folder / "weights.safetensors")
        records[processes] = read_json(folder / "training.json")
    assert records[2]["lineage"]["parameters"]["processes"] == 2
    for alone, together in zip(records[1]["history"], records[2]["history"], strict=True):
        assert alone["train_loss"] == pytest.approx(together["train_loss"], abs=1e-4)
    torch.testing.assert_close(weights[1], weights[2], rtol=0, atol=1e-4 if device == "cpu" else 1e-2)


def test_loader_workers_augment_as_the_main_process_does():
    dataset = ImageDataset([fundus(0)], np.zeros((1, 1), np.int8), 32)
    augment = Augmentation({"Affine": {"rotate": [-20, 20], "p": 1}})
    batches = Batches(dataset, np.zeros(8, int), 4, augment, key=(0, 0))
    from_workers = list(DataLoader(batches, batch_size=None, num_workers=2))
    torch.testing.assert_close(from_workers, [batches[0], batches[1]])


def test_runs_take_turns_at_gpus(tmp_path):
    in_use = set()
    overlaps = []

    def train(count):
        with claim(tmp_path, ["0", "1"], count) as claimed:
            overlaps.append(in_use & set(claimed))
            in_use.update(claimed)
            time.sleep(0.2)
            in_use.difference_update(claimed)

    threads = [threading.Thread(target=train, args=[count]) for count in (1, 1, 2, 1)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert overlaps == [set()] * 4

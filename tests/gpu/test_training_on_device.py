import contextlib
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.distributed as dist

from ocuflow.core.task_spec import TaskSpec
from ocuflow.models import create_model
from ocuflow.training import input_cache
from ocuflow.training.augmentation import Augmentation
from ocuflow.training.batches import Batches, ImageDataset
from ocuflow.training.checkpoint import Checkpoint
from ocuflow.training.distributed import DistributedContext
from ocuflow.training.hardware import choose_hardware
from ocuflow.training.input_cache import StoredPixels, cache_inputs
from ocuflow.training.loop import fit
from ocuflow.training.recipe import Recipe
from ocuflow.training.setup import set_up_training
from ocuflow.training.trainer import predict_logits

BINARY = TaskSpec("binary", ("disease",))
AUGMENT = {
    "HorizontalFlip": {"p": 0.5},
    "Affine": {"scale": [0.95, 1.15], "rotate": [-15, 15], "translate_percent": [-0.04, 0.04], "p": 0.8},
    "RandomBrightnessContrast": {"brightness_limit": 0.1, "contrast_limit": 0.2, "p": 0.7},
    "ToGray": {"p": 0.05},
}


@pytest.fixture
def dataset(eyes):
    torch.manual_seed(0)
    return ImageDataset(eyes, (np.arange(len(eyes)) % 2).astype(np.int8)[:, None], 24)


def train(network, dataset, path, score=lambda logits: 0.0, **recipe):
    recipe = Recipe(**{"epochs": 2, "batch_size": 8} | recipe)
    return fit(network, BINARY, dataset, dataset, recipe, score, Checkpoint(path / "run.pt", "a"), scratch=path)


@pytest.mark.parametrize("precision", ["auto", "fp16"])
def test_pcrnet_learns_and_agrees_with_the_cpu(device, dataset, tmp_path, precision):
    if (device, precision) == ("cpu", "fp16"):
        pytest.skip("a CPU emulates fp16")
    network = create_model("pcrnet18", 2, 16)
    dataset = replace(dataset, image_size=16)
    epochs = 3 if device == "cpu" else 12  # a gradient scaler skips the first steps
    settings = {"epochs": epochs, "patience": epochs, "batch_size": 16, "lr": 1e-4, "schedule": "constant"}
    history = train(network, dataset, tmp_path, device=device, precision=precision, **settings)
    assert history[-1]["train_loss"] < history[0]["train_loss"]
    on_device = predict_logits(network, dataset, choose_hardware(device, "fp32"))
    on_cpu = predict_logits(network, dataset, choose_hardware("cpu", "fp32"))
    assert np.allclose(on_device, on_cpu, atol=1e-3)


@pytest.mark.parametrize(("optimizer", "augment"), [("adamw", AUGMENT), ("sgd", {"Blur": {"p": 1}})])
def test_a_killed_run_resumes_from_a_cache_or_from_loader_workers(device, dataset, tmp_path, optimizer, augment):
    scores = [0.5]
    settings = {"device": device, "optimizer": optimizer, "augment": augment}
    with pytest.raises(IndexError):
        train(create_model("standard_cnn", 2, 24), dataset, tmp_path, lambda logits: scores.pop(), **settings)
    history = train(create_model("standard_cnn", 2, 24), dataset, tmp_path, **settings)
    assert [metrics["val_score"] for metrics in history] == [0.5, 0]


def test_a_head_learns_from_the_features_of_the_encoder_on_the_device(device, dataset, tmp_path):
    if device == "cpu":
        pytest.importorskip("onnx")  # which encodes there
    network = create_model("foundation", 2, 32, backbone="vit_tiny_patch16_224", blocks=1, width=8, heads=2)
    before = network.tuned.heads[0].hidden.weight.detach().clone()
    train(network, replace(dataset, image_size=32), tmp_path, device=device)
    assert len(list(tmp_path.glob("features/*/*.npy"))) == len(dataset)
    assert not torch.equal(network.tuned.heads[0].hidden.weight.cpu(), before)


def test_cached_inputs_give_what_the_whole_network_gives(device, dataset, tmp_path):
    hardware = choose_hardware(device, "fp32")
    network = create_model("standard_cnn", 2, 24)
    expected = predict_logits(network, dataset, hardware)
    for augment in None, Augmentation(AUGMENT):
        cached = cache_inputs(network, dataset, augment, hardware, tmp_path)
        assert cached.cached_inputs.device.type == device
        assert np.allclose(predict_logits(network, cached, hardware), expected, atol=1e-4)
    assert cache_inputs(network, dataset, Augmentation({"Blur": {}}), hardware, tmp_path).cached_inputs is None
    assert not list(tmp_path.iterdir())


def test_free_memory_decides_where_inputs_are_kept_and_nothing_else(device, dataset, tmp_path, monkeypatch):
    def batches():
        augment = Augmentation(AUGMENT)
        cached = cache_inputs(torch.nn.Identity(), dataset, augment, choose_hardware(device), tmp_path)
        order = np.arange(len(dataset))[::-1].copy()
        return cached.cached_inputs, list(Batches(cached, order, 4, augment, (0, 1)).on(torch.device(device)))

    _, expected = batches()
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (0, 0))
    mapped, from_file = batches()
    assert mapped.device.type == "cpu"
    monkeypatch.setattr(input_cache, "MAX_FREE_SHARE", 0)
    stored, from_store = batches()
    torch.testing.assert_close([from_file, from_store], [expected, expected], rtol=0, atol=0)
    assert isinstance(stored, StoredPixels)

    history = train(create_model("standard_cnn", 2, 24), dataset, tmp_path, device=device, start_size=16)
    assert [metrics["image_size"] for metrics in history] == [24, 24]


@pytest.mark.parametrize(
    "settings",
    [
        {"HorizontalFlip": {"p": 1}},
        {"HorizontalFlip": {"p": 0}},
        {"Affine": {"rotate": [30, 30], "scale": [1.2, 1.2], "translate_percent": [0.1, 0.1], "p": 1}},
        {"RandomBrightnessContrast": {"brightness_limit": [0.1, 0.1], "contrast_limit": [-0.3, -0.3], "p": 1}},
        {"ToGray": {"p": 1}},
    ],
)
def test_augmenting_by_the_batch_draws_what_albumentations_does(device, eyes, settings):
    augment = Augmentation(settings)
    assert augment.supports_batches
    ours = augment.apply_to_batch(torch.from_numpy(eyes[1][None]).to(device), (0,))[0].cpu().numpy()
    assert np.abs(ours - augment(eyes[1], (0,))).mean() < 1


def test_a_whole_step_waits_for_nothing(device, dataset):
    recipe = Recipe(batch_size=2, augment=AUGMENT)
    dataset = replace(dataset.subset(np.arange(4)), image_size=16)
    setup = set_up_training(create_model("pcrnet18", 2, 16), BINARY, dataset, recipe, choose_hardware(device, "fp32"))
    first, second = setup.batches(0).on(torch.device(device))
    setup.trainer.train_on([first])  # which chooses kernels
    with contextlib.ExitStack() as stack:
        if device == "cuda":
            torch.cuda.set_sync_debug_mode("error")
            stack.callback(torch.cuda.set_sync_debug_mode, "default")
        pixels, targets = second
        loss = setup.trainer._step(setup.augment.apply_to_batch(pixels, (0,)), targets)
    assert loss.isfinite()


def test_a_rank_trains_a_network_with_batch_norm(device, dataset, tmp_path, monkeypatch):
    """A group of one process, which takes itself for the first of two, runs NCCL and DDP on a single GPU."""
    for variable in "GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME":
        monkeypatch.setenv(variable, "lo" if sys.platform == "linux" else "lo0")
    store = dist.FileStore(str(tmp_path / "store"), 1)
    dist.init_process_group("nccl" if device == "cuda" else "gloo", store=store, rank=0, world_size=1)
    network = create_model("test_efficientnet", 2, 24)
    keys = list(network.state_dict())
    recipe = Recipe(epochs=1, batch_size=8, device=device, freeze=("conv_stem", "bn1"))
    try:
        checkpoint = Checkpoint(tmp_path / "run.pt", "a")
        fit(network, BINARY, dataset, dataset, recipe, lambda logits: 0.0, checkpoint, DistributedContext(0, 2))
    finally:
        dist.destroy_process_group()
    assert isinstance(network.bn2, torch.nn.SyncBatchNorm) == (device == "cuda")
    assert (network.bn1.num_batches_tracked, network.bn2.num_batches_tracked) == (0, 2)

    plain = create_model("test_efficientnet", 2, 24)
    plain.load_state_dict(network.state_dict())
    assert list(network.state_dict()) == keys
    on_device = predict_logits(network, dataset, choose_hardware(device, "fp32"))
    assert np.allclose(on_device, predict_logits(plain, dataset, choose_hardware("cpu", "fp32")), atol=1e-3)

import resource
from collections import OrderedDict

import numpy as np
import pytest
import torch
from support import BINARY, REPOSITORY, fundus

from ocuflow.core.errors import OcuflowError
from ocuflow.models import create_model
from ocuflow.models.inputs import on_pixels
from ocuflow.pipeline.config import read_yaml
from ocuflow.training.augmentation import Augmentation
from ocuflow.training.batches import Batches, ImageDataset, epoch_order
from ocuflow.training.checkpoint import Checkpoint
from ocuflow.training.distributed import DistributedContext, sync_batch_norm
from ocuflow.training.hardware import choose_hardware
from ocuflow.training.input_cache import cache_inputs
from ocuflow.training.loop import best_epoch, fit
from ocuflow.training.losses import Loss
from ocuflow.training.recipe import Recipe
from ocuflow.training.schedules import image_size_schedule, lr_factor
from ocuflow.training.setup import set_up_training
from ocuflow.training.timing import EpochTimer
from ocuflow.training.trainer import predict_logits
from ocuflow.training.warps import warp

AUGMENT = {"HorizontalFlip": {"p": 0.5}, "Affine": {"rotate": [-20, 20], "p": 1}}
TARGETS = (np.arange(40) % 2).astype(np.int8)[:, None]
IMAGES = [fundus(row, "exudates") if target else fundus(row) for row, target in enumerate(TARGETS[:, 0])]
DATASET = ImageDataset(IMAGES, TARGETS, 32)


def train(checkpoint, score=lambda logits: 0.0, model="standard_cnn", **recipe):
    torch.manual_seed(0)
    network = create_model(model, 2, 32)
    recipe = Recipe(**{"epochs": 4, "batch_size": 8, "augment": AUGMENT, "device": "cpu"} | recipe)
    return network, fit(network, BINARY, DATASET, DATASET, recipe, score, checkpoint)


def test_a_killed_run_resumes_to_the_same_weights(tmp_path):
    whole, history = train(Checkpoint(tmp_path / "whole.pt", "a"))
    scores = []

    def die_in_third_epoch(logits):
        if len(scores) == 2:
            raise KeyboardInterrupt
        scores.append(0.0)
        return 0.0

    checkpoint = Checkpoint(tmp_path / "killed.pt", "a")
    with pytest.raises(KeyboardInterrupt):
        train(checkpoint, die_in_third_epoch)
    calls = []
    resumed, resumed_history = train(checkpoint, lambda logits: calls.append(1) or 0.0)
    assert len(calls) == 2
    assert resumed_history == history
    assert all(torch.equal(a, b) for a, b in zip(whole.parameters(), resumed.parameters(), strict=True))
    assert Checkpoint(checkpoint.path, "other data").load() is None


def test_a_full_disk_keeps_the_last_checkpoint(tmp_path):
    checkpoint = Checkpoint(tmp_path / "run.pt", "a")
    checkpoint.save({"history": [1]})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))  # a write stops halfway, as on a full disk
    try:
        with pytest.raises(OSError, match="File too large"):
            checkpoint.save({"history": [1, 2], "weights": torch.zeros(100_000)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert checkpoint.load()["history"] == [1]
    assert [path.name for path in tmp_path.iterdir()] == ["run.pt"]


def test_early_stopping_keeps_the_best_epoch(tmp_path):
    seen = []

    def score(logits):
        seen.append(logits)
        return [0.6, 0.9, 0.8, 0.7][len(seen) - 1]

    network, history = train(Checkpoint(tmp_path / "c.pt", "a"), score, epochs=20, patience=2)
    assert len(history) == 4
    assert np.array_equal(predict_logits(network, DATASET, choose_hardware("cpu")), seen[1])


def test_the_papers_schedule():
    rates = [0.0025 * lr_factor("paper", epoch, 150) for epoch in (0, 19.9, 20, 40, 99.9, 100, 149)]
    assert rates == pytest.approx([0.0025, 0.0025, 0.0005, 0.0001, 0.000004, 0.00035, 0.00035])


def test_a_loss_that_is_not_finite_stops_training(tmp_path):
    with pytest.raises(OcuflowError, match="not finite"):
        train(Checkpoint(tmp_path / "c.pt", "a"), lr=1e30, optimizer="sgd")
    assert not list(tmp_path.iterdir())


def test_validation_images_are_neither_augmented_nor_balanced(tmp_path):
    seen = []
    network, _ = train(Checkpoint(tmp_path / "c.pt", "a"), lambda z: seen.append(z) or 0.0, epochs=1, balance=True)
    assert np.array_equal(seen[0], predict_logits(network, DATASET, choose_hardware("cpu")))


def test_augmentation_repeats_for_a_seed_and_differs_by_epoch_and_position():
    def batch(epoch):
        batches = Batches(DATASET, np.zeros(8, int), 4, Augmentation(AUGMENT), (0, epoch))
        return torch.cat([pixels for pixels, _ in batches.on(torch.device("cpu"))])

    assert torch.equal(batch(0), batch(0))
    assert len(torch.cat([batch(0), batch(1)]).unique(dim=0)) == 16


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"GaussNoise": {"var_limit": 3}}, "var_limit"), ({"HorizontalFlp": {}}, "did you mean 'HorizontalFlip'")],
)
def test_a_mistaken_augmentation_is_an_error(settings, message):
    with pytest.raises(OcuflowError, match=message):
        Augmentation(settings)


def test_an_epoch_sees_every_image_once_or_every_class_equally():
    targets = (np.arange(3001) < 150).astype(np.int8)[:, None]
    batches = Batches(
        ImageDataset(np.zeros((3001, 4, 4, 3), np.uint8), targets, 4), epoch_order(targets, 0, 0, False), 30
    )
    assert sorted(batches.order) == list(range(3001))
    assert sorted({len(batches[i][0]) for i in range(len(batches))}) == [30, 31]
    assert targets[epoch_order(targets, 0, 0, balance=True)].mean() == pytest.approx(0.5, abs=0.03)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_requiring_a_gpu_that_is_not_there_fails_clearly(monkeypatch):
    with pytest.raises(OcuflowError, match="requires device 'cuda'"):
        choose_hardware("cuda")
    monkeypatch.setenv("OCUFLOW_DEVICE", "cuda")
    with pytest.raises(OcuflowError, match="requires device 'cuda'"):
        choose_hardware()


def test_images_grow_to_their_full_size(tmp_path):
    assert image_size_schedule(160, 384, 7) == [160, 192, 224, 288, 320, 384, 384]
    assert image_size_schedule(160, 384, 1) == [384]
    network = create_model("pcrnet18", 2, 160)
    sides = []
    network.conv1.register_forward_pre_hook(lambda module, x: sides.append(x[0].shape[-1]) if module.training else None)
    dataset = ImageDataset(IMAGES, TARGETS[:4], 160)
    recipe = Recipe(epochs=2, start_size=96, device="cpu", schedule="constant")
    history = fit(
        network, BINARY, dataset, dataset, recipe, lambda logits: -len(sides), Checkpoint(tmp_path / "c.pt", "a")
    )
    assert sides == [96, 160]
    assert best_epoch(history)["epoch"] == 2  # the first scored better, but not at the size that is packaged


def test_each_image_of_a_batch_gets_its_own_draw():
    augment = Augmentation(AUGMENT)
    pixels = torch.from_numpy(fundus(0)).expand(6, -1, -1, -1)
    assert torch.equal(augment.apply_to_batch(pixels, (0, 1)), augment.apply_to_batch(pixels, (0, 1)))
    assert (
        len(torch.cat([augment.apply_to_batch(pixels, (0, 1)), augment.apply_to_batch(pixels, (0, 2))]).unique(dim=0))
        == 12
    )


def test_a_users_network_may_have_a_module_named_frozen(tmp_path):
    network = torch.nn.Sequential(OrderedDict(frozen=torch.nn.Flatten(), head=torch.nn.Linear(3 * 32 * 32, 2)))
    recipe = Recipe(epochs=1, device="cpu")
    checkpoint = Checkpoint(tmp_path / "c.pt", "a")
    assert len(fit(network, BINARY, DATASET, DATASET, recipe, lambda logits: 0.0, checkpoint)) == 1


@pytest.mark.parametrize("chunk_values", [1, 40_000, 10**6])
@pytest.mark.parametrize("distributed", [DistributedContext(), DistributedContext(rank=1, world_size=2)])
def test_cached_batches_are_the_loaders_however_many_are_looked_up_at_once(monkeypatch, chunk_values, distributed):
    monkeypatch.setattr("ocuflow.training.batches.CHUNK_VALUES", chunk_values)
    hardware = choose_hardware("cpu")
    order = epoch_order(TARGETS, 0, 0, False)
    cached = cache_inputs(torch.nn.Identity(), DATASET, None, hardware, None)
    assert cached.cached_inputs is not None
    from_cache = list(Batches(cached, order, 6, distributed=distributed).on(hardware.device))
    from_loader = list(Batches(DATASET, order, 6, distributed=distributed).on(hardware.device))
    torch.testing.assert_close(from_cache, from_loader)


def test_synchronised_batch_norm_keeps_the_activations_inside_timms_norm_layers():
    torch.manual_seed(0)
    network = create_model("test_efficientnet", 2, 32).eval()
    images = torch.randn(2, 3, 32, 32)
    expected = network(images)
    keys = list(network.state_dict())
    converted = sync_batch_norm(network, torch.device("cuda"))  # in evaluation mode, it runs on a CPU too
    assert isinstance(converted.bn1, torch.nn.SyncBatchNorm)
    assert torch.equal(converted(images), expected)
    assert list(converted.state_dict()) == keys


def test_the_time_left_grows_with_the_steps_alone_and_leaves_out_the_warm_up():
    now = 0

    def read_batches():
        nonlocal now
        for step_seconds in 21, 1, 1, 1:
            now += 2
            yield step_seconds

    timer = EpochTimer(image_size=100, clock=lambda: now)
    for step_seconds in timer.time_steps(read_batches()):
        now += step_seconds
    now += 2  # validation and the checkpoint
    assert timer.elapsed() == 34
    assert timer.seconds_for([100]) == 10 + 4
    assert timer.seconds_for([200, 300]) == (10 + 4 * 4) + (10 + 4 * 9)
    assert timer.seconds_for([]) == 0


def test_a_training_step_never_waits_for_the_device():
    """A meta tensor has no values, so any step that would fetch one fails without a GPU too."""
    device = "meta"
    recipe = Recipe(**read_yaml(REPOSITORY / "params.yaml")["recipes"]["fundus"])
    model = on_pixels(create_model("pcrnet18", 2, 32)).to(device)
    loss = Loss(BINARY, torch.from_numpy(TARGETS)).to(device)
    targets = torch.from_numpy(TARGETS[:4]).to(device)
    pixels = torch.zeros(4, 32, 32, 3, dtype=torch.uint8, device=device)
    loss(model(warp(pixels, recipe.augment, None)), targets).backward()
    assert {parameter.grad.device.type for parameter in model.parameters()} == {device}


def test_sgd_goes_on_after_a_first_step_that_overflows_in_fp16():
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 32 * 32, 2))
    recipe = Recipe(optimizer="sgd", lr=1e-3, batch_size=20, epochs=1, schedule="constant")
    setup = set_up_training(network, BINARY, DATASET, recipe, choose_hardware("cpu", "fp16"))
    [batch, _] = setup.batches(0).on(torch.device("cpu"))
    setup.trainer.scaler = torch.amp.GradScaler("cpu", init_scale=2.0**24, backoff_factor=2.0**-20)
    before = network[1].weight.clone()
    setup.trainer.train_on([batch])
    assert torch.equal(network[1].weight, before)
    assert not setup.trainer.optimizer.state  # or the next step would take up momentum that was never computed
    setup.trainer.train_on([batch])
    assert 0 < (network[1].weight - before).abs().max() < 0.01

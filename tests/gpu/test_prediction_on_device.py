import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from ocuflow.features.torch_encoder import TorchEncoder
from ocuflow.inference.preprocessing import resize
from ocuflow.models import create_model
from ocuflow.models.batching import BATCH_SIZE, BatchedModule
from ocuflow.models.blend import Blend, Member
from ocuflow.models.inputs import on_pixels
from ocuflow.models.patch_head import INT8_SCALE
from ocuflow.models.stand_in import TorchStandIn
from ocuflow.training.hardware import choose_hardware

SIDE = 66
TINY = {"backbone": "vit_tiny_patch16_224", "blocks": 1, "width": 8, "field": "round"}
HALVES = {"mean": [0.5] * 3, "std": [0.5] * 3}


@pytest.fixture
def pictures(eyes):
    torch.manual_seed(0)
    return [resize(eye, SIDE) for eye in eyes]


@torch.no_grad()
def on_cpu(network, pixels):
    return on_pixels(network).eval()(torch.from_numpy(pixels[None]))[0].numpy()


def test_a_blend_on_the_device_gives_the_mean_of_its_members_on_the_cpu(device, pictures):
    pcrnet = create_model("pcrnet18", 3, SIDE)
    foundation = create_model("foundation", 3, 48, **TINY, heads=2, input_statistics=HALVES)
    expected = (on_cpu(pcrnet, pictures[1]) + on_cpu(foundation, resize(pictures[1], 48))) / 2
    stand_in = TorchStandIn(Blend([Member(pcrnet, SIDE), Member(foundation, 48)]), SIDE, torch.device(device))
    assert np.allclose(stand_in(pictures[1]), expected, atol=5e-3)  # features are rounded to eight bits


def test_features_on_the_device_are_the_encoders_and_do_not_depend_on_their_batch(device, pictures):
    hardware = choose_hardware(device)
    frozen = create_model("foundation", 3, SIDE, **TINY).frozen
    exact = on_cpu(frozen, pictures[1])
    encoder = TorchEncoder(frozen, hardware.device, hardware.dtype)
    alone = [encoder(pixels) for pixels in pictures[:BATCH_SIZE]]
    assert np.abs(alone[1] / INT8_SCALE - exact).mean() < 0.05
    assert np.array_equal(encoder._forward(pictures[:BATCH_SIZE]), alone)


def test_an_int8_encoder_takes_its_ranges_from_each_image_alone(device, pictures):
    network = create_model("foundation", 3, SIDE, **TINY)
    exact = on_cpu(network, pictures[1])
    [(module, _)] = TorchStandIn(network, SIDE, torch.device(device), int8=True)._members
    others = [np.full_like(pictures[1], level) for level in (0, 255)]
    assert np.array_equal(module._forward([pictures[1], *others])[0], module(pictures[1]))
    assert np.allclose(module(pictures[1]), exact, atol=0.05)


def test_each_thread_gets_its_own_images_row_or_the_error(device, pictures):
    network = create_model("standard_cnn", 3, SIDE)
    expected = [on_cpu(network, pixels) for pixels in pictures]
    batched = BatchedModule(on_pixels(network), torch.device(device))
    with ThreadPoolExecutor(2 * BATCH_SIZE) as threads:
        assert np.allclose(list(threads.map(batched, pictures)), expected, atol=3e-5)
    with pytest.raises(RuntimeError):
        batched(pictures[0][:30, :30])
    assert np.allclose(batched(pictures[0]), expected[0], atol=3e-5)


def test_heatmaps_on_the_device_are_those_on_the_cpu(device, pictures):
    pytest.importorskip("pytorch_grad_cam")
    from ocuflow.explain.cams import heatmaps

    network = create_model("standard_cnn", 2, SIDE)
    moved = copy.deepcopy(network).to(device)
    for method in "hirescam", "grad-cam":
        expected = heatmaps(network, np.array([[-1.0, 1.0], [1.0, -1.0]]), pictures[1][None], method)
        found = heatmaps(moved, np.array([[-1.0, 1.0], [1.0, -1.0]]), pictures[1][None], method)
        assert expected.any()
        assert np.abs(found - expected).mean() < 0.02


def test_a_package_grades_on_the_device_as_on_the_cpu(device, eyes, tmp_path):
    for library in "onnx", "onnxruntime", "onnxscript":
        pytest.importorskip(library)
    from safetensors.torch import save_file

    from ocuflow.core.task_spec import TaskSpec
    from ocuflow.explain.rebuilding import rebuild
    from ocuflow.inference.accelerated import AcceleratedModel
    from ocuflow.inference.calibration import Calibration, Promises
    from ocuflow.inference.card import Card
    from ocuflow.inference.model import Model
    from ocuflow.inference.package import NETWORK, WEIGHTS
    from ocuflow.inference.preprocessing import Preprocessing
    from ocuflow.packaging.graphs import export_onnx

    torch.manual_seed(0)
    options = {"input_statistics": HALVES}
    network = create_model("standard_cnn", 2, SIDE, **options)
    save_file(network.state_dict(), tmp_path / WEIGHTS)
    export_onnx(network, SIDE, tmp_path / NETWORK)
    spec = TaskSpec("binary", ("disease",))
    calibration = Calibration((20,), (0,), (0.99,), promises=Promises(), clear_below=0.01)
    preprocessing = Preprocessing("fundus", SIDE)
    Card("eyes", "run", spec, preprocessing, SIDE, (), calibration, "standard_cnn", options, (), {}).write(tmp_path)

    model = Model(tmp_path)
    stand_in = TorchStandIn(rebuild(tmp_path, model.card, ()), SIDE, torch.device(device))
    accelerated = AcceleratedModel(model, lambda: stand_in, pytest.fail)
    accelerated.start()
    assert not accelerated.read(eyes[0]).activation_maps  # which only the package gives
    found = accelerated.predict(eyes)
    expected = model.predict(eyes)
    assert found.decision.equals(expected.decision)
    assert np.allclose(found.probability, expected.probability, atol=1e-4)

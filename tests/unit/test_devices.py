"""What is done about a GPU, as far as that shows without one. tests/gpu has what runs on one."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from fixed_models import CALIBRATION, model_that_says
from hypothesis import given
from hypothesis import strategies as st
from support import fundus, ocuflow, save

from ocuflow import load
from ocuflow.core.devices import trained_model_device
from ocuflow.core.errors import OcuflowError
from ocuflow.core.task_spec import TaskSpec
from ocuflow.explain.explainer import Explainer
from ocuflow.inference import accelerated
from ocuflow.inference.accelerated import AcceleratedModel, could_be_decided_otherwise
from ocuflow.inference.calibration import Calibration, Promises
from ocuflow.inference.decisions import decide
from ocuflow.inference.model import ImageResult
from ocuflow.inference.photo_quality import PhotoQuality
from ocuflow.pipeline import acceleration
from ocuflow.pipeline.acceleration import accelerate
from ocuflow.pipeline.scoring import _cache_file
from ocuflow.server.following import warm_up
from ocuflow.training import hardware
from ocuflow.training.batches import Batches, ImageDataset
from ocuflow.training.gpus import claim_gpus
from ocuflow.training.hardware import Hardware, choose_device
from ocuflow.training.trainer import predict_batches

EYES = [fundus(seed) for seed in range(4)]
CLEAR_CUT = (0.9, 0.01, 0.01)


@pytest.fixture
def gpus(monkeypatch):
    """Return a function that makes PyTorch report cards with these compute capabilities."""
    monkeypatch.delenv("OCUFLOW_DEVICE", raising=False)
    hardware._say_once.cache_clear()

    def pretend(*capabilities, driver_fits=True):
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "is_available", lambda: driver_fits)
        monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: "Card")
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "sm_90a", "sm_120", "compute_120"])
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)

    return pretend


@pytest.mark.parametrize("capability", [(7, 5), (8, 9), (9, 0), (12, 1), (13, 0)])
def test_a_card_with_kernels_is_used(gpus, capability):
    gpus(capability)
    assert choose_device().type == "cuda"


@pytest.mark.parametrize(
    ("cards", "driver_fits", "cause"),
    [
        ([(7, 0)], True, "no kernels for GPU 0, Card (sm_70)"),
        ([(9, 0), (10, 0)], True, "no kernels for GPU 1"),
        ([(9, 0)], False, "driver is too old"),
    ],
)
def test_a_card_that_cannot_be_used_is_passed_over_aloud_or_is_an_error(gpus, capsys, cards, driver_fits, cause):
    gpus(*cards, driver_fits=driver_fits)
    assert choose_device().type == choose_device().type == "cpu"
    assert capsys.readouterr().err.count(cause) == 1
    with pytest.raises(OcuflowError, match="requires device 'cuda'") as error:
        choose_device("cuda")
    assert cause in str(error.value)


def test_asking_for_the_cpu_leaves_every_gpu_alone(gpus, monkeypatch):
    for name in "device_count", "is_available":
        monkeypatch.setattr(torch.cuda, name, lambda: pytest.fail("CUDA was asked"))
    assert choose_device("cpu").type == "cpu"
    monkeypatch.setenv("OCUFLOW_DEVICE", "cpu")
    with claim_gpus(2, "auto"):
        assert choose_device().type == "cpu"
    monkeypatch.setenv("OCUFLOW_DEVICE", "gpu")
    with pytest.raises(OcuflowError, match="OCUFLOW_DEVICE: unknown device 'gpu'"):
        choose_device()


@pytest.mark.parametrize(
    ("parameters", "device"),
    [
        ({"device": "cpu"}, "cpu"),
        ({"source": "a@b", "one": {"device": "auto"}, "two": {"device": "cpu"}, "auxiliary": []}, "cpu"),
        ({"device": "cuda", "teacher_parameters": {"device": "cpu"}}, "auto"),
        ("damaged", "auto"),
    ],
)
def test_a_model_stays_on_the_cpu_if_its_run_or_a_run_of_its_blend_did(gpus, monkeypatch, tmp_path, parameters, device):
    gpus((9, 0))
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: True)
    monkeypatch.setattr(acceleration, "_may_have_gpu", lambda: True)
    monkeypatch.setattr("ocuflow.explain.rebuilding.rebuild", lambda *_: SimpleNamespace(to=lambda device: device))
    model = model_that_says(tmp_path, *CLEAR_CUT)
    model.card = replace(model.card, image_size=224, lineage={"parameters": parameters})
    assert trained_model_device(model.card.lineage) == device
    assert Explainer(model).network.type == {"cpu": "cpu", "auto": "cuda"}[device]
    assert (accelerate(model) is model) == (device == "cpu")


def test_validation_on_a_gpu_keeps_to_the_runs_batch_size(monkeypatch):
    monkeypatch.setattr(Batches, "on", lambda batches, device: [(torch.zeros(batches.batch_size), None)])
    monkeypatch.setattr("ocuflow.training.trainer._prepare_model", lambda network, *_: network)
    dataset = ImageDataset(EYES, np.zeros((4, 1), np.int8), 32)
    [batch] = predict_batches(torch.nn.Identity(), dataset, Hardware(torch.device("cuda"), "fp32"), 3)
    assert len(batch) == 3


def test_only_pinned_memory_is_copied_without_waiting(monkeypatch):
    copies = []
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, device, non_blocking: copies.append(non_blocking))
    dataset = ImageDataset(EYES, np.zeros((4, 1), np.int8), 32)
    list(Batches(dataset, np.arange(4), 4).on(torch.device("mps")))
    assert copies == [False, False]


def test_the_commands_that_grade_ask_for_a_gpu(gpus, tmp_path, monkeypatch):
    model = model_that_says(tmp_path / "package", *CLEAR_CUT)
    save(tmp_path / "eyes" / "cataract" / "eye.png", EYES[0])
    gpus()
    monkeypatch.setenv("OCUFLOW_DEVICE", "cuda")
    for command, *options in ["predict"], ["evaluate", "--format", "folder", "--out", "scores"]:
        result = ocuflow(command, model.folder, tmp_path / "eyes", *options, cwd=tmp_path, code=1)
        assert "requires device 'cuda'" in result.text
    with pytest.raises(OcuflowError, match="requires device 'cuda'"):
        load(model.folder)
    with pytest.raises(OcuflowError, match="requires device 'cuda'"):
        warm_up(model)


def test_without_a_gpu_or_with_it_turned_off_a_model_is_left_as_it_is(tmp_path, monkeypatch):
    model = model_that_says(tmp_path, *CLEAR_CUT)
    model.card = replace(model.card, image_size=224)
    for has_gpu, variable in (False, ""), (True, "cpu"):
        monkeypatch.setattr(acceleration, "_may_have_gpu", lambda has_gpu=has_gpu: has_gpu)
        monkeypatch.setenv("OCUFLOW_DEVICE", variable)
        assert accelerate(model, now=True) is model


def test_a_package_that_pytorch_cannot_rebuild_grades_on_the_cpu_and_says_so(gpus, tmp_path, monkeypatch, capsys):
    gpus((9, 0))
    monkeypatch.setenv("OCUFLOW_DEVICE", "cuda")
    model = model_that_says(tmp_path, *CLEAR_CUT)
    assert accelerate(model).predict(EYES).equals(model.predict(EYES))
    assert "The GPU is not used, since it could not load the network" in capsys.readouterr().err
    gpus()
    with pytest.raises(OcuflowError, match="requires device 'cuda'"):
        accelerate(model)


def with_stand_in(folder, probabilities, change):
    """Return a model, the same with a stand-in whose logits are changed, and the list of its warnings."""
    model = model_that_says(folder, *probabilities)
    warnings = []
    faster = AcceleratedModel(model, lambda: lambda pixels: change(model.network(pixels)[0]), warnings.append)
    return model, faster, warnings


def test_a_few_images_do_not_wait_for_a_gpu_and_many_use_it(tmp_path, monkeypatch):
    monkeypatch.setattr(accelerated, "MIN_IMAGES", len(EYES))
    monkeypatch.setattr(accelerated, "FIRST_CHECKS", 2)
    model, faster, warnings = with_stand_in(tmp_path, CLEAR_CUT, lambda logits: logits + 0.005)
    assert faster.predict(EYES[:-1]).equals(model.predict(EYES[:-1]))
    found = faster.predict([*EYES, b"no image"])
    expected = model.predict([*EYES, b"no image"])
    assert found.decision.equals(expected.decision)
    assert (found.probability > expected.probability).sum() == 3 * len(EYES)  # checked or not
    assert not warnings
    assert _cache_file(faster, tmp_path) != _cache_file(model, tmp_path)


def test_the_package_answers_an_image_near_a_threshold(tmp_path, monkeypatch):
    just_below = CALIBRATION.thresholds[1] - 0.001
    model, faster, warnings = with_stand_in(tmp_path, (0.3, just_below, 1e-6), lambda logits: logits + 0.009)
    faster.start()
    assert faster.predict(EYES).equals(model.predict(EYES))
    assert faster.stand_in
    assert not warnings


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda logits: logits + 0.1, "0.1 from the package's on one image, and 0.05 is allowed"),
        (lambda logits: logits * np.nan, "not finite"),
        (lambda logits: logits[7], "it failed (IndexError)"),
    ],
)
def test_a_stand_in_that_strays_or_fails_gives_no_answer(tmp_path, change, reason):
    model, faster, warnings = with_stand_in(tmp_path, CLEAR_CUT, change)
    faster.start()
    assert faster.predict(EYES).equals(model.predict(EYES))
    [warning] = warnings
    assert reason in warning
    assert faster.stand_in is None


def test_a_stand_in_that_is_always_a_little_off_is_dropped_too(tmp_path, monkeypatch):
    monkeypatch.setattr(accelerated, "FIRST_CHECKS", 4)
    _, faster, warnings = with_stand_in(tmp_path, CLEAR_CUT, lambda logits: logits - 0.015)
    faster.start()
    faster.predict(EYES[:2])
    assert not warnings
    faster.read(EYES[2])
    assert "on average, and 0.012 is allowed" in warnings[0]


def test_a_stand_in_that_strays_later_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr(accelerated, "FIRST_CHECKS", 1)
    monkeypatch.setattr(accelerated, "CHECK_EVERY", 3)
    errors = iter([0, 1, 1, 1])
    _, faster, warnings = with_stand_in(tmp_path, CLEAR_CUT, lambda logits: logits - next(errors))
    faster.start()
    for eye in EYES:
        faster.read(eye)
    assert len(warnings) == 1


@pytest.mark.parametrize("kind", ["multilabel", "multiclass", "ordinal"])
@given(seed=st.integers(0, 2**32))
def test_no_error_within_the_tolerance_changes_an_answer_that_is_no_close_call(kind, seed):
    rng = np.random.default_rng(seed)
    spec = TaskSpec(kind, ("normal", "a", "b", "cataract"), "normal")
    cuts = (0.5, 1.5, 2.5) if kind == "ordinal" else ()
    thresholds = (1, *rng.uniform(0.2, 0.8, 3))
    calibration = Calibration((1,) * 4, (0,) * 4, thresholds, promises=Promises(), clear_below=0.2, grade_cuts=cuts)
    logits = rng.normal(-1, 2, 4)
    result = ImageResult("ok", "", logits, quality=PhotoQuality(1.0, ()), signature=np.zeros(1))
    nearby = logits + 0.5 * rng.choice([-1, 1, *rng.uniform(-1, 1, 2)], (300, 4))
    decisions = decide(spec, calibration, spec.probabilities(nearby))
    if not could_be_decided_otherwise(SimpleNamespace(spec=spec, calibration=calibration), result, 0.5):
        assert len(set(decisions.decision)) == 1
        assert (decisions.positive == decisions.positive[0]).all()

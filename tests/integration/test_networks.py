"""Every listed network through a training step, packaging and a heatmap."""

import copy

import numpy as np
import onnxruntime
import pytest
import torch
from safetensors.torch import save_file
from support import BINARY, REPOSITORY, fundus, ocuflow, run_stages, shell

from ocuflow.core.storage import read_json
from ocuflow.data.task import TaskData
from ocuflow.explain.cams import heatmaps
from ocuflow.inference.preprocessing import resize
from ocuflow.models import CLASSICAL, MODELS, create_model, restore_model
from ocuflow.packaging.graphs import export_onnx
from ocuflow.pipeline.jobs import create_job
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.params import editing
from ocuflow.training.batches import ImageDataset
from ocuflow.training.hardware import choose_hardware
from ocuflow.training.loop import fit
from ocuflow.training.recipe import Recipe
from ocuflow.training.trainer import predict_logits

SIZE = 66
TARGETS = np.int8([[0], [1], [0], [1]])
PIXELS = np.stack([resize(fundus(row, "exudates") if row % 2 else fundus(row), SIZE) for row in range(4)])
# Shallow forms of timm's deep networks, whose export time goes by their number of layers.
SMALLER = {
    "vit_small_patch16_224": {"depth": 2},
    "swin_tiny_patch4_window7_224": {"depths": (2, 2), "num_heads": (3, 6)},
    "convnext_tiny": {"depths": (1, 1, 1, 1)},
    "pvt_v2_b1": {"depths": (1, 1, 1, 1)},
    "foundation": {"blocks": 1, "field": "round"},
    "vgg16": {"mlp_ratio": 0.25},
}
# Each attention block is tested in ResNet18, whose blocks ResNet34 only repeats.
CASES = [pytest.param(name, SMALLER.get(name, {}), id=name) for name in MODELS if not name.startswith("resnet34+")]
VARIANT = {"theta": None, "context": "both", "conv": 3, "se": True, "gate": "softmax", "norm": "position"}
CASES.append(pytest.param("pcrnet18", VARIANT, id="pcrnet18-variant"))


class NoCheckpoint:
    def save(self, state):
        pass

    def load(self):
        return None


@pytest.mark.parametrize(("name", "options"), CASES)
def test_a_step_a_package_and_a_heatmap(tmp_path, name, options):
    torch.manual_seed(0)
    has_patches = "patch" in name or name in ("resmlp_12_224", "mixer_s16_224", "pvt_v2_b1")
    size = 64 if has_patches else SIZE
    network = create_model(name, 2, size, **options)
    dataset = ImageDataset(PIXELS, TARGETS, size)
    before = copy.deepcopy(network.state_dict())
    recipe = Recipe(epochs=1, batch_size=2, lr=1e-4, schedule="constant", device="cpu")
    fit(network, BINARY, dataset, dataset, recipe, lambda logits: 0.0, NoCheckpoint())
    changed = {key for key, value in before.items() if not torch.equal(value, network.state_dict()[key])}
    assert changed
    if "+" in name or name.startswith("pcrnet"):
        assert changed & {key for key, _ in network.named_parameters() if ".se." in key}

    save_file({key: value.contiguous() for key, value in network.state_dict().items()}, tmp_path / "weights")
    expected = predict_logits(network, dataset, choose_hardware("cpu", "fp32"))
    network = restore_model(name, 2, size, options, tmp_path / "weights")
    pixels = np.stack([dataset.pixels(row) for row in range(3)])
    maps = heatmaps(network, np.array([[-1.0], [1.0]]), pixels, "hirescam")
    assert maps.shape[:2] == (3, 1)
    assert maps.shape[2] == maps.shape[3] > 1
    assert np.isfinite(maps).all()
    both_signs = heatmaps(network, np.array([[-1.0, 1.0], [1.0, -1.0]]), pixels, "hirescam")
    assert both_signs.any() == (name != "random_forest")  # a forest has no gradient

    export_onnx(network, size, tmp_path / "network.onnx")
    logits, *_ = onnxruntime.InferenceSession(tmp_path / "network.onnx").run(None, {"pixels": pixels})
    assert np.allclose(logits, expected[:3], atol=1e-3)
    for path in tmp_path.iterdir():  # together they would take gigabytes
        path.unlink()


@pytest.mark.xdist_group("trained")
def test_a_users_own_network_and_a_classical_learner_compete_like_any_other(workspace, tmp_path):
    (workspace / "mine.py").write_text(
        "from torch import nn\n"
        "def tiny(num_classes, image_size, width):\n"
        "    layers = nn.Conv2d(3, width, 3), nn.ReLU(True), nn.AdaptiveMaxPool2d(1), nn.Flatten()\n"
        "    return nn.Sequential(*layers, nn.Linear(width, num_classes))\n"
        "def wrong(num_classes, image_size):\n"
        "    return nn.Flatten()\n"
    )
    with editing(workspace / "params.yaml") as params:
        common = {"task": "sample", "recipe": "scratch", "epochs": 1}
        params["runs"] = {
            "own": common | {"model": "mine:tiny", "options": {"width": 4}},
            "forest": common | {"model": "random_forest"},
        }
    run_stages(workspace, "train", "evaluate", "promote")
    assert read_json(workspace / "results/runs/forest/metrics.json")["test"]["auc"] > 0.8
    for alias in "own", "forest":
        image = workspace / "data/sample/images/S00000_left.jpg"
        ocuflow("predict", f"sample@{alias}", image, "--heatmaps", tmp_path / alias, cwd=workspace)
        assert len(list((tmp_path / alias).iterdir())) == 1
    with editing(workspace / "params.yaml") as params:
        params["runs"]["own"].update(model="mine:wrong", options={})
    assert "expected logits of shape (2, 2)" in ocuflow("step", "train", "own", cwd=workspace, code=1).out


@pytest.mark.xdist_group("trained")
def test_a_job_normalises_as_its_backbone_expects(workspace):
    save_file(create_model("test_vit", 1000, 160).state_dict(), workspace / "vit.safetensors")
    with editing(workspace / "params.yaml") as params:
        params["runs"]["sample-cnn"].update(model="test_vit", weights=str(workspace / "vit.safetensors"))
    opened = Workspace(workspace)
    job = create_job(opened, TaskData.read(opened.task("sample")), opened.config, "sample-cnn")
    assert job.parameters["options"] == {"input_statistics": {"mean": [0.5] * 3, "std": [0.5] * 3}}
    assert job.network().input_scale[0].item() == pytest.approx(0.229 / 0.5)


def test_the_list_of_models():
    listed = ocuflow("models", "pcrnet34", "resnet34+cbam", "alexnet", *CLASSICAL, "--image-size", 28).out
    listed = " ".join(listed.split())
    assert "pcrnet34 21,286,032 0.93" in listed
    assert "alexnet images too small" in listed
    assert "svm by its data" in listed


def test_the_training_benchmark_needs_only_the_training_core():
    absent = "dvc", "mlflow", "prefect", "great_expectations", "onnx", "onnxruntime", "python_calamine", "jinja2"
    statements = [
        f"import sys; sys.modules.update(dict.fromkeys({absent}))",
        "import timing, training",
        "timing.draw_photograph(0, (64, 64))",
        "print(training.ocuflow_epoch('standard_cnn', 28, 64, None)())",
    ]
    code = "; ".join(statements)
    loss = shell(f'python -c "{code}"', REPOSITORY / "benchmarks").out
    assert 0 < float(loss) < 2

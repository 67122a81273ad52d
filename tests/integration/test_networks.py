"""Every listed network through a training step, packaging and a heatmap."""

import copy

import numpy as np
import onnxruntime
import pytest
import torch
from safetensors.torch import save_file
from support import BINARY, fundus, ocuflow, run_stages

from ocuflow.core.storage import read_json
from ocuflow.explain.cams import heatmaps
from ocuflow.inference.network import Network
from ocuflow.inference.preprocessing import resize
from ocuflow.models import CLASSICAL, MODELS, create_model, restore_model
from ocuflow.models.attention import ATTENTION
from ocuflow.packaging.graphs import export_onnx
from ocuflow.pipeline.workspace.params import editing
from ocuflow.training.batches import ImageDataset
from ocuflow.training.hardware import choose_hardware
from ocuflow.training.loop import fit
from ocuflow.training.recipe import Recipe
from ocuflow.training.trainer import predict_logits

SIZE = 66
TARGETS = np.int8([[0], [1], [0], [1]])
PIXELS = np.stack([resize(fundus(i, *["exudates"] * (i % 2)), SIZE) for i in range(4)])
# Shallow forms of the deep ones, whose export time goes by their number of layers. ResNet34 has ResNet18's blocks,
# and PCRNet's default form is exported in test_packaging.
SMALLER = {
    "vit_small_patch16_224": {"depth": 2},
    "swin_tiny_patch4_window7_224": {"depths": (2, 2), "num_heads": (3, 6)},
    "convnext_tiny": {"depths": (1, 1, 1, 1)},
    "pvt_v2_b1": {"depths": (1, 1, 1, 1)},
    "foundation": {"blocks": 1, "field": "round"},
    "vgg16": {"mlp_ratio": 0.25},
}
CASES = [
    (name, SMALLER.get(name, {})) for name in MODELS if "34" not in name and "+" not in name and name != "pcrnet18"
]
CASES += [
    ("pcrnet18", {"theta": None, "context": "both", "conv": 3, "se": True, "gate": "softmax", "norm": "position"})
]


class Forgetful:
    def save(self, state):
        pass

    def load(self):
        return None


@pytest.mark.parametrize(("name", "options"), CASES, ids=[name for name, _ in CASES])
def test_a_step_a_package_and_a_heatmap(tmp_path, name, options):
    torch.manual_seed(0)
    size = 64 if "patch" in name or name in ("resmlp_12_224", "mixer_s16_224", "pvt_v2_b1") else SIZE
    network, examples = create_model(name, 2, size, **options), ImageDataset(PIXELS, TARGETS, size)
    before = {key: value.clone() for key, value in network.state_dict().items()}
    recipe = Recipe(epochs=1, batch_size=2, lr=1e-4, schedule="constant", device="cpu")
    fit(network, BINARY, examples, examples, recipe, lambda logits: 0.0, Forgetful())
    assert any(not torch.equal(value, network.state_dict()[key]) for key, value in before.items())

    save_file({key: value.contiguous() for key, value in network.state_dict().items()}, tmp_path / "weights")
    expected = predict_logits(network, examples, choose_hardware("cpu", "fp32"))
    network, pixels = (
        restore_model(name, 2, size, options, tmp_path / "weights"),
        np.stack([examples.pixels(i) for i in range(3)]),
    )
    maps = heatmaps(network, np.array([[-1.0], [1.0]]), pixels, "hirescam")
    assert maps.shape[:2] == (3, 1)
    assert maps.shape[2] == maps.shape[3] > 1
    assert np.isfinite(maps).all()
    opposite = heatmaps(network, np.array([[-1.0, 1.0], [1.0, -1.0]]), pixels, "hirescam")
    assert opposite.any() == (name != "random_forest")  # a forest has no gradient

    export_onnx(network, size, tmp_path / "network.onnx")
    found, *_ = onnxruntime.InferenceSession(tmp_path / "network.onnx").run(None, {"pixels": pixels})
    assert np.allclose(found, expected[:3], atol=1e-3)
    for path in tmp_path.iterdir():
        path.unlink()


def test_every_attention_block_trains_and_exports(tmp_path):
    """In one small network, since a ResNet around each would only repeat the case above."""
    torch.manual_seed(0)
    blocks = [make(64, 12) for make in ATTENTION.values()]
    head = torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(64, 2)
    network = torch.nn.Sequential(torch.nn.Conv2d(3, 64, 4, 4), *blocks, *head)
    examples, before = ImageDataset(PIXELS, TARGETS, 48), [copy.deepcopy(list(block.parameters())) for block in blocks]
    recipe = Recipe(epochs=1, batch_size=2, schedule="constant", device="cpu")
    fit(network, BINARY, examples, examples, recipe, lambda logits: 0.0, Forgetful())
    assert not any(all(map(torch.equal, old, block.parameters())) for old, block in zip(before, blocks, strict=True))
    expected = predict_logits(network, examples, choose_hardware("cpu", "fp32"))
    export_onnx(network, 48, tmp_path / "network.onnx")
    assert np.allclose(Network(tmp_path / "network.onnx")(PIXELS[1])[0], expected[1], atol=1e-4)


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


def test_the_list_of_models():
    listed = ocuflow("models", "pcrnet34", "resnet34+cbam", "alexnet", *CLASSICAL, "--image-size", 28).out
    assert all(
        text in " ".join(listed.split())
        for text in ("pcrnet34 21,286,032 0.93", "alexnet images too small", "svm by its data")
    )

import numpy as np
import torch
from torch import nn

from ocuflow.inference.network import Network
from ocuflow.models.blend import Blend, Member
from ocuflow.packaging.graphs import export_onnx

SIZE = 16


def test_an_ensemble_of_folds_with_linear_heads_is_exported_with_each_members_maps(tmp_path):
    torch.manual_seed(0)
    members = []
    for _ in range(2):
        network = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3))
        members.append(Member(network, SIZE))
    export_onnx(Blend(members), SIZE, tmp_path / "network.onnx")

    pixels = np.random.default_rng(0).integers(256, size=(SIZE, SIZE, 3), dtype=np.uint8)
    logits, maps = Network(tmp_path / "network.onnx")(pixels)
    assert len(maps) == 2
    biases = np.mean([member.network[-1].bias.numpy() for member in members], axis=0)
    np.testing.assert_allclose(sum(maps).mean(axis=(1, 2)) + biases, logits, atol=1e-5)

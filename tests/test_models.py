import math

import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file

from ocuflow.errors import OcuflowError
from ocuflow.models import MODELS, create_model
from ocuflow.models.pcr import EPGA, PRM, PCRUnit, expert_prior, percentile
from ocuflow.models.pretrained import load_pretrained, weights_file


@pytest.mark.parametrize(
    ("name", "classes", "size", "count"),
    [
        ("resnet18", 4, 28, 11_170_884),
        ("pcrnet18", 4, 28, 11_175_080),
        ("resnet34", 4, 28, 21_279_044),
        ("pcrnet34", 4, 28, 21_286_032),
        ("standard_cnn", 2, 256, 59_208_002),
    ],
)
def test_parameter_counts_are_the_papers(name, classes, size, count):
    assert sum(p.numel() for p in create_model(name, classes, size).parameters()) == count


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("size", [28, 75])
def test_every_parameter_gets_a_finite_gradient(name, size):
    network = create_model(name, 3, size)
    logits = network(torch.randn(2, 3, size, size))
    logits.sum().backward()
    assert logits.shape == (2, 3)
    assert all(p.grad is not None and p.grad.isfinite().all() for p in network.parameters())


def test_prm_by_hand():
    prm = PRM(2)
    prm.pathology.data = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
    x = torch.tensor([[[[0.0, 2], [4, 6]], [[2, 4], [6, 8]]]])  # channel means 1, 3, 5, 7: mean 4, variance 5
    expected = torch.tensor([-3.0, -2, 3, 12]) / math.sqrt(5)
    assert torch.allclose(prm(x).flatten(), expected, atol=1e-4)


def test_epga_by_hand():
    z = torch.tensor([[[[-1.0, 0], [1, 3]]], [[[0, 0], [0, 4]]]])  # 75th percentiles 1.5 and 1
    expected = torch.tensor([[-1.0, 0, 2.5, 4.5], [0, 0, 1, 5]]).sigmoid()  # E is the bottom row
    assert torch.allclose(EPGA(2)(z).flatten(1), expected)


def test_a_new_unit_halves_its_input():
    x = torch.randn(2, 5, 4, 4)
    assert torch.equal(PCRUnit(4)(x), x / 2)


@given(st.integers(1, 60), st.sampled_from([0, 25, 50, 75, 100]))
def test_percentile_is_torchs_quantile(length, theta):
    rows = torch.randn(3, length, generator=torch.Generator().manual_seed(length))
    assert torch.allclose(percentile(rows, theta), rows.quantile(theta / 100, dim=1), atol=1e-5)


def test_expert_priors():
    assert expert_prior("top", 2).tolist() == [[1, 1], [0, 0]]
    assert expert_prior("right", 2).tolist() == [[0, 1], [0, 1]]
    assert expert_prior("centre", 4).nonzero().tolist() == [[1, 1], [1, 2], [2, 1], [2, 2]]


def test_a_prediction_does_not_depend_on_its_batch():
    torch.manual_seed(0)
    network = create_model("pcrnet18", 3, 28).eval()
    for name, parameter in network.named_parameters():
        if "pathology" in name or "bn2.weight" in name:
            parameter.data.normal_()
    images = torch.randn(4, 3, 28, 28) * torch.tensor([1, 5, 0.1, 3])[:, None, None, None]
    assert torch.allclose(network(images)[:1], network(images[:1]), atol=1e-4)


def test_a_pretrained_pcrnet_starts_as_its_backbone(tmp_path):
    backbone = timm.create_model("resnet18", zero_init_last=False).eval()
    for name, parameter in backbone.named_parameters():
        if "bn2.bias" in name:
            parameter.data.normal_(0, 0.1)
    save_file(backbone.state_dict(), tmp_path / "backbone.safetensors")
    network = create_model("pcrnet18", 2, 96).eval()
    load_pretrained(network, weights_file(str(tmp_path / "backbone.safetensors")))
    images = torch.randn(2, 3, 96, 96)
    assert torch.allclose(network.forward_features(images), backbone.forward_features(images), atol=1e-4)

    torch.save(network.state_dict(), tmp_path / "pcrnet.pt")  # its own weights are not doubled again
    again = create_model("pcrnet18", 2, 96).eval()
    load_pretrained(again, tmp_path / "pcrnet.pt")
    assert torch.equal(again(images), network(images))
    with pytest.raises(OcuflowError, match="another architecture"):
        load_pretrained(create_model("pcrnet34", 2, 96), tmp_path / "backbone.safetensors")


def test_mistakes_are_explained(monkeypatch):
    with pytest.raises(OcuflowError, match="did you mean 'pcrnet18'"):
        create_model("pcrnet-18", 2)
    with pytest.raises(OcuflowError, match="dropot"):
        create_model("standard_cnn", 2, dropot=0.1)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(OcuflowError, match=r"Download https://huggingface\.co/timm/absent/resolve"):
        weights_file("absent")

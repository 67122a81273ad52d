import math

import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file
from scipy.special import logit
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC
from support import save

from ocuflow.core.errors import OcuflowError
from ocuflow.models import CLASSICAL, create_model
from ocuflow.models.attention import ATTENTION, RIR
from ocuflow.models.cost import count_parameters_and_macs
from ocuflow.models.pcr import EPGA, PRM, PCRUnit, Variant, expert_prior, percentile, pool_channels
from ocuflow.models.pretrained import create_pretrained, load_pretrained, weights_file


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


@pytest.mark.parametrize("name", ["pcrnet18", "standard_cnn"])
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
    assert torch.allclose(prm(pool_channels(x, "mean")).flatten(), expected, atol=1e-4)


def test_epga_by_hand():
    z = torch.tensor([[[[-1.0, 0], [1, 3]]], [[[0, 0], [0, 4]]]])  # 75th percentiles 1.5 and 1
    expected = torch.tensor([[-1.0, 0, 2.5, 4.5], [0, 0, 1, 5]]).sigmoid()  # E is the bottom row
    assert torch.allclose(EPGA(2)(z).flatten(1).sigmoid(), expected)


def test_a_new_unit_halves_its_input():
    x = torch.randn(2, 5, 4, 4)
    assert torch.equal(PCRUnit(5, 4, Variant())(x), x / 2)


X = torch.tensor([[[[0.0, 2], [4, 6]], [[2, 4], [6, 8]]]])  # means 1, 3, 5, 7 and maxima 2, 4, 6, 8
Z = torch.tensor([-3.0, -1, 1, 3]) / math.sqrt(5)  # their batch norm, with P at 1
E = torch.tensor([0.0, 0, 1, 1])
MU = 1.5 / math.sqrt(5)


@pytest.mark.parametrize(
    ("options", "gates"),
    [
        ({}, (MU * E + Z).sigmoid()),
        ({"prior": "top"}, (MU * (1 - E) + Z).sigmoid()),
        ({"theta": 25}, (-MU * E + Z).sigmoid()),
        ({"theta": None}, (E + Z).sigmoid()),
        ({"parts": "prm"}, Z.sigmoid()),
        ({"parts": "epga"}, torch.tensor([1, 3, 5 + 5.5, 7 + 5.5]).sigmoid()),
        ({"parts": "epga", "context": "max"}, torch.tensor([2, 4, 6 + 6.5, 8 + 6.5]).sigmoid()),
        ({"parts": "epga", "context": "both"}, torch.tensor([1.5, 3.5, 5.5 + 6, 7.5 + 6]).sigmoid()),
        ({"conv": 3}, (MU * E + Z).sigmoid()),  # which starts as the identity
        ({"gate": "tanh"}, (MU * E + Z).tanh()),
        ({"gate": "relu"}, (MU * E + Z).relu()),
        ({"gate": "softmax"}, 4 * (MU * E + Z).softmax(0)),
    ],
)
def test_each_variant_by_hand(options, gates):
    assert torch.allclose(PCRUnit(2, 2, Variant(start=1, **options))(X), X * gates.view(2, 2), atol=1e-4)


@pytest.mark.parametrize(
    ("options", "added"),
    [
        ({"stages": [4]}, 2 * (2 * 16 + 2)),
        ({"stages": [4], "conv": 5}, 2 * (2 * 16 + 2 + 25)),
        ({"stages": [4], "norm": "position"}, 2 * 4 * 16),
        ({"stages": [4], "se": True}, 2 * (2 * 16 + 2 + 2 * 512 * 32 + 512 + 32)),
    ],
)
def test_what_each_variant_adds_to_resnet18(options, added):
    assert count_parameters_and_macs(create_model("pcrnet18", 4, 28, **options), 28)[0] == 11_170_884 + added


@pytest.mark.parametrize(
    ("name", "millions", "billions"),
    [("pcrnet18", 11.175, 0.458), ("resnet18+se", 11.260, 0.458), ("resnet18+srm", 11.178, 0.458)],
)
def test_costs_beside_table_7(name, millions, billions):
    parameters, multiply_adds = count_parameters_and_macs(create_model(name, 4, 28), 28)
    assert (parameters / 1e6, multiply_adds / 1e9) == pytest.approx((millions, billions), abs=0.002)


def test_a_clinicians_mask_is_the_prior(tmp_path):
    mask = np.zeros((200, 200), np.uint8)
    mask[:100, 150:] = 255
    assert expert_prior(str(save(tmp_path / "mask.png", mask)), 2).tolist() == [[0, 0.5], [0, 0]]
    with pytest.raises(OcuflowError, match="one colour"):
        expert_prior(str(save(tmp_path / "blank.png", 0 * mask)), 2)


def test_rirs_bands_compete_for_each_channel():
    weights = RIR(8, 6)(torch.ones(2, 8, 6, 6))
    assert torch.allclose(weights[:, :, ::2].sum(dim=2), torch.ones(2, 8, 6))
    assert torch.equal(weights[:, :, 0], weights[:, :, 1])


def logistic_logits(x, y, new):
    return LogisticRegression(C=0.05).fit(x, y).decision_function(new)


def svm_logits(x, y, new):
    return SVC(gamma=1 / x.shape[1], class_weight="balanced").fit(x, y).decision_function(new)


def forest_logits(x, y, new):
    probabilities = RandomForestClassifier(max_depth=10, random_state=0).fit(x, y).predict_proba(new)[:, 1]
    return logit(0.005 + 0.99 * probabilities)


@pytest.mark.parametrize(
    ("name", "reference"),
    [("logistic_regression", logistic_logits), ("svm", svm_logits), ("random_forest", forest_logits)],
)
def test_classical_learners_compute_what_scikit_learn_does(name, reference):
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    x, new = rng.normal(size=(2, 80, 5)).astype(np.float32)
    y = (x[:, 0] + rng.normal(size=80) > 0).astype(int)
    scorer = CLASSICAL[name]()
    scorer.fit(x, y)
    assert np.allclose(scorer(torch.from_numpy(new)), reference(x, y, new), atol=1e-3)


def test_any_timm_model_takes_its_weights_at_another_size(tmp_path):
    donor = timm.create_model("test_vit")
    save_file(donor.state_dict(), tmp_path / "vit.safetensors")
    network = create_pretrained("test_vit", 3, 64, {}, tmp_path / "vit.safetensors")
    assert torch.equal(network.blocks[0].attn.qkv.weight, donor.blocks[0].attn.qkv.weight)
    assert network(torch.zeros(1, 3, 64, 64)).shape == (1, 3)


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


@pytest.mark.parametrize("attention", ATTENTION)
def test_every_attention_block_starts_as_a_known_factor(attention):
    block = create_model(f"resnet18+{attention}", 2, 96).eval().layer2[0]
    x = 10 * torch.rand(2, 128, 12, 12)
    assert torch.allclose(block.se(x), block.gain * x, atol=1e-4)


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
    with pytest.raises(OcuflowError, match="timm/absent/resolve/v2/model"):
        weights_file("absent@v2")


@pytest.mark.parametrize("size", [22, 28, 29, 64])
def test_standard_cnn_trains_on_all_that_reaches_its_logits(size):
    network = create_model("standard_cnn", 2, size, dropout=0)
    x = torch.randn(3, 3, size, size)
    assert torch.allclose(network.train()(x), network.eval()(x), atol=1e-6)

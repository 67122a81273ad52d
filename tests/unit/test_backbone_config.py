import json

import pytest
import torch
from safetensors.torch import save_file

from ocuflow.core.errors import OcuflowError, TransientError
from ocuflow.features.torch_encoder import encoder_digest
from ocuflow.models import create_model, restore_model
from ocuflow.models.backbone_config import with_input_statistics
from ocuflow.models.inputs import on_pixels
from ocuflow.models.pretrained import hub_address

HALVES = {"input_statistics": {"mean": [0.5] * 3, "std": [0.5] * 3}}
TINY = {"backbone": "vit_tiny_patch16_224", "blocks": 1, "width": 8}


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


@pytest.mark.parametrize(
    ("name", "options", "weights", "added"),
    [
        ("pcrnet18", {}, "timm/resnet18.a1_in1k", {}),
        ("foundation", {"field": "round"}, "facebook/dinov2-small", {}),
        ("vit_small_patch16_224", {}, "vit_small_patch16_224.augreg_in21k_ft_in1k", HALVES),
        ("vit_small_patch16_224", {}, "timm/vit_small_patch16_224.dino@main", {}),
        ("foundation", TINY, "vit_tiny_patch16_224.augreg_in21k", HALVES),
        ("test_vit", {"input_statistics": {}}, "test_vit.r160_in1k", {}),
        ("mine:build", {}, "test_vit.r160_in1k", {}),
    ],
)
def test_a_run_takes_the_statistics_of_its_backbone(name, options, weights, added):
    assert with_input_statistics(name, options, weights) == options | added


def test_local_weights_go_by_the_configuration_beside_them_or_else_by_the_architecture(tmp_path):
    (tmp_path / "model.safetensors").touch()
    assert with_input_statistics("foundation", TINY, str(tmp_path)) == TINY | HALVES
    assert with_input_statistics("foundation", {}, str(tmp_path)) == {}
    (tmp_path / "config.json").write_text(json.dumps({"pretrained_cfg": HALVES["input_statistics"]}))
    assert with_input_statistics("foundation", {}, str(tmp_path)) == HALVES
    imagenet = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(imagenet))
    assert with_input_statistics("foundation", TINY, str(tmp_path)) == TINY
    (tmp_path / "preprocessor_config.json").write_text("[")
    with pytest.raises(OcuflowError, match="expected a JSON object"):
        with_input_statistics("foundation", TINY, str(tmp_path))


def test_a_hub_that_is_out_of_reach_is_not_guessed_at():
    with pytest.raises(TransientError, match="input_statistics"):
        with_input_statistics("foundation", {}, "absent/absent")


def test_the_default_backbones_are_pinned():
    for weights in "resnet18.a1_in1k", "facebook/dinov2-small":
        assert len(hub_address(weights)[1]) == 40
    assert hub_address("facebook/dinov2-small@v2") == ("facebook/dinov2-small", "v2")


@pytest.mark.parametrize(("name", "options"), [("test_vit", {}), ("foundation", TINY)])
def test_a_backbone_gets_the_inputs_that_it_expects_and_older_weights_get_imagenets(tmp_path, name, options):
    torch.manual_seed(0)
    older = create_model(name, 2, 32, **options).eval()
    save_file(older.state_dict(), tmp_path / "weights")
    network = restore_model(name, 2, 32, options | HALVES, tmp_path / "weights")
    pixels = torch.randint(256, (2, 32, 32, 3), dtype=torch.uint8)
    assert torch.allclose(on_pixels(network)(pixels), older(pixels.permute(0, 3, 1, 2) / 127.5 - 1), atol=1e-5)
    assert not torch.allclose(on_pixels(network)(pixels), on_pixels(older)(pixels), atol=1e-5)
    if name == "foundation":
        assert encoder_digest(network.frozen) != encoder_digest(older.frozen)


def test_statistics_that_cannot_be_are_refused():
    with pytest.raises(OcuflowError, match=r"options\.input_statistics: std\.1"):
        create_model("standard_cnn", 2, 32, input_statistics={"std": [1, 0, 1]})

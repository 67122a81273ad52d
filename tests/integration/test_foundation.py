"""A foundation model, its blend with other runs, and a binary task that shares the result."""

import contextlib
import re
import shutil
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from safetensors.torch import save_file
from support import QUICK, fundus, ocuflow, offline, run_stages, save, shell

from ocuflow import load
from ocuflow.core.errors import OcuflowError
from ocuflow.core.storage import file_digest, read_json, write_json
from ocuflow.evaluation.summary import best_on_validation
from ocuflow.explain.cams import heatmaps
from ocuflow.explain.explainer import Explainer
from ocuflow.inference.network import Network
from ocuflow.inference.preprocessing import resize
from ocuflow.models import create_model
from ocuflow.models.pretrained import create_pretrained, weights_file
from ocuflow.packaging.graphs import export_onnx
from ocuflow.packaging.int8 import quantised
from ocuflow.packaging.seen_images import SeenImages
from ocuflow.pipeline import precision
from ocuflow.pipeline.workspace.params import editing

MEMBERS = ["patches", "cnn", "small"]
TINY = {"backbone": "vit_tiny_patch16_224", "blocks": 1, "field": "round", "width": 32}


def as_transformers_names(state):
    """Hugging Face's layout for DINOv2, written out apart from the code under test."""
    named = {
        "embeddings.cls_token": state["cls_token"],
        "embeddings.position_embeddings": state["pos_embed"],
        "encoder.layer.0.layer_scale1.lambda1": state["blocks.0.ls1.gamma"],
        "encoder.layer.0.layer_scale2.lambda1": state["blocks.0.ls2.gamma"],
    }
    for kind in "weight", "bias":
        named[f"embeddings.patch_embeddings.projection.{kind}"] = state[f"patch_embed.proj.{kind}"]
        named[f"encoder.layer.0.attention.output.dense.{kind}"] = state[f"blocks.0.attn.proj.{kind}"]
        for part, tensor in zip(("query", "key", "value"), state[f"blocks.0.attn.qkv.{kind}"].chunk(3), strict=True):
            named[f"encoder.layer.0.attention.attention.{part}.{kind}"] = tensor.clone()
        for part in "norm1", "norm2", "mlp.fc1", "mlp.fc2":
            named[f"encoder.layer.0.{part}.{kind}"] = state[f"blocks.0.{part}.{kind}"]
    return named


def test_a_folder_of_hugging_face_weights_computes_what_timms_do(tmp_path):
    original = timm.create_model("vit_small_patch14_dinov2", depth=1, img_size=56, init_values=1.0).eval()
    save_file(as_transformers_names(original.state_dict()), tmp_path / "model.safetensors")
    network, x = (
        create_pretrained("foundation", 2, 56, {"blocks": 1, "windows": 1}, weights_file(str(tmp_path))),
        torch.randn(1, 3, 56, 56),
    )
    assert torch.allclose(network.frozen(x), original.forward_features(x)[:, 1:], atol=1e-2)
    with pytest.raises(OcuflowError, match=r"does not fit options\.backbone"):
        create_pretrained("foundation", 2, 56, TINY, tmp_path / "model.safetensors")


def test_without_a_network_the_error_says_what_to_download(tmp_path):
    code = "from ocuflow.models.pretrained import weights_file; weights_file('facebook/dinov2-small')"
    env = offline(tmp_path / "log") | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    error = shell(f'python -c "{code}"', tmp_path, env, code=1).err
    assert re.search(r"dinov2-small/resolve/[0-9a-f]{40}/model\.safetensors, put it in the workspace", error)


def test_a_round_field_is_blind_to_the_corners():
    network, x = create_model("foundation", 2, 128, **TINY).eval(), torch.randn(1, 3, 128, 128)
    stamped, lesion = x.clone(), x.clone()
    stamped[..., :16, :16] = lesion[..., 64:80, 64:80] = 9
    assert torch.equal(network(x), network(stamped))
    assert not torch.equal(network(x), network(lesion))


@pytest.mark.parametrize(
    ("name", "size", "options"), [("foundation", 56, {"blocks": 1, "attention": 0}), ("pcrnet18", 96, {})]
)
def test_int8_answers_like_fp32_and_never_by_its_batch(tmp_path, name, size, options):
    torch.manual_seed(0)
    network = create_model(name, 3, size, **options).eval()
    for key, parameter in network.named_parameters():
        if key.endswith(("pathology", "bn2.weight", "gamma")):
            parameter.data.uniform_(0.2, 1)
    images = [resize(fundus(seed, *["exudates"] * (seed % 2)), size) for seed in range(8)]
    export_onnx(network, size, tmp_path / "exact")
    next(quantised(tmp_path / "exact", tmp_path / "quick", images))
    exact, quick = (
        np.stack([run(i)[0] for i in images]) for run in map(Network, (tmp_path / "exact", tmp_path / "quick"))
    )
    assert 0 < np.abs(exact - quick).max() < 0.1 * np.abs(exact).max()
    assert (tmp_path / "quick").stat().st_size < 0.5 * (tmp_path / "exact").stat().st_size
    assert np.array_equal(Network(tmp_path / "quick")(images[5])[0], quick[5])


@pytest.mark.xdist_group("trained")
@pytest.mark.parametrize(("limit", "expected"), [(0.01, "int8"), (0.0, "fp32")])
def test_int8_is_packaged_only_if_validation_allows_and_is_what_the_gates_judge(
    workspace, monkeypatch, limit, expected
):
    monkeypatch.setattr(precision, "MIN_MULTIPLY_ADDS", 0)
    monkeypatch.setattr(precision, "MAX_SHIFT", limit)
    package = workspace / "work/models/sample/sample-cnn/package"
    before = file_digest(package / "network.onnx")
    assert f"packaged in {expected}" in run_stages(workspace, "evaluate", "promote")
    assert read_json(package / "model.json")["precision"] == expected
    assert (file_digest(package / "network.onnx") == before) == (expected == "fp32")
    checks = read_json(workspace / "results/verdicts/sample.json")["checks"]
    assert checks["packaged against evaluated probabilities"]["value"] == 0

    registered = find_in(workspace, "sample@cnn")
    seen_images = SeenImages.read(registered)
    for moved, passes in (slice(1), expected == "int8"), (slice(None), False):  # another processor; another model
        seen_images.probabilities[moved] += 0.08
        seen_images.write(registered)
        checked = ocuflow("promote", "sample", "cnn", cwd=workspace, code=None).out
        assert bool(re.search("packaged against evaluated probabilities .* pass", checked)) == passes


def find_in(workspace, name):
    with contextlib.chdir(workspace):
        return load(name).folder


@pytest.mark.xdist_group("trained")
@pytest.mark.parametrize(("error", "code"), [(OSError(28, "No space left on device"), 75), (KeyError("Erf"), 0)])
def test_only_a_networks_own_fault_leaves_it_without_an_int8_form(workspace, monkeypatch, error, code):
    monkeypatch.setattr(precision, "MIN_MULTIPLY_ADDS", 0)
    monkeypatch.setattr("ocuflow.packaging.int8.quantised", Mock(side_effect=error))
    shutil.rmtree(workspace / "work/models")
    assert ("no int8 form" in ocuflow("step", "evaluate", "sample-cnn", cwd=workspace, code=code).out) == (not code)


@pytest.fixture(scope="module")
def shared(trained, tmp_path_factory):
    root = shutil.copytree(trained, tmp_path_factory.mktemp("shared") / "workspace", symlinks=True)
    with editing(root / "params.yaml") as params:
        params["datasets"]["sample"]["preprocess"]["size"] = 96
        whole = {"dataset": "sample", "kind": "multilabel", "findings": ["normal", "exudates"], "against": "normal"}
        params["tasks"] = {
            "sample-all": whole,
            "sample-one": whole | {"kind": "binary", "findings": ["exudates"]},
        }
        params["runs"] = {
            "patches": {"task": "sample-all", "model": "foundation", "recipe": "frozen", "options": TINY, "epochs": 30},
            "cnn": {"task": "sample-all", **QUICK, "image_size": 48},
            "small": {"task": "sample-all", **QUICK, "image_size": 32, "epochs": 1},
        }
        params["blends"] = {"three": {"task": "sample-all", "runs": MEMBERS}}
        params["shares"] = {"shared": {"task": "sample-one", "source": "sample-all"}}
    run_stages(root)
    return root


@pytest.mark.xdist_group("trained")
def test_a_blend_is_the_mean_of_its_runs_each_at_its_own_size(shared, monkeypatch, tmp_path):
    monkeypatch.chdir(shared)
    image = save(tmp_path / "eye.png", fundus(1, "exudates"))
    members = [load(f"sample-all@{alias}").read(image).logits for alias in MEMBERS]
    assert load("sample-all@three").read(image).logits == pytest.approx(np.mean(members, axis=0), abs=1e-5)
    ocuflow("predict", "sample-all@three", image, "--out", tmp_path / "r.csv", "--heatmaps", tmp_path / "maps")
    assert pd.read_csv(tmp_path / "r.csv").set_index("finding").peak_x.notna()["exudates"]


@pytest.mark.xdist_group("trained")
@pytest.mark.parametrize(("lead", "winner"), [(0.002, "single"), (0.01, "blend")])
def test_a_blend_must_be_worth_its_time(shared, tmp_path, lead, winner):
    for name, run, score in ("blend", "three", 0.9 + lead), ("single", next(iter(MEMBERS)), 0.9):
        package = shutil.copytree(shared / "work/models/sample-all" / run / "package", tmp_path / name)
        write_json(package / "evaluation.json", read_json(package / "evaluation.json") | {"selection": score})
    assert best_on_validation([tmp_path / "blend", tmp_path / "single"]).name == winner


@pytest.mark.xdist_group("trained")
def test_a_blends_saved_logits_are_the_mean_of_its_runs(shared):
    folder = shared / "work/models/sample-all"
    members = [pd.read_csv(folder / run / "predictions.csv").logit for run in MEMBERS]
    blend = pd.read_csv(folder / "three/predictions.csv")
    assert blend.logit.to_numpy() == pytest.approx(np.mean(members, axis=0), abs=1e-4)


@pytest.mark.xdist_group("trained")
@pytest.mark.parametrize("folder", ["sample-all/three", "sample-one/shared"])
def test_a_blends_and_a_shares_saved_predictions_are_what_their_packages_answer(shared, folder):
    folder = shared / "work/models" / folder
    saved = pd.read_csv(folder / "predictions.csv")
    saved = saved[saved.image.isin(saved.image.unique()[-12:])].set_index(["image", "finding"])
    model = load(str(folder / "package"))
    for (image, finding), row in saved.iterrows():
        answer = model.predict(shared / "data/sample" / image).set_index("finding").loc[finding]
        assert row.probability == pytest.approx(answer.probability, abs=1e-4)
        assert row.positive == answer.positive


@pytest.mark.xdist_group("trained")
def test_a_shared_model_answers_only_its_own_task_and_knows_all_that_it_has_seen(shared, monkeypatch, tmp_path):
    monkeypatch.chdir(shared)
    model = load("sample-one")
    images = [save(tmp_path / f"{seed}.png", fundus(seed, *found)) for seed, found in ((1, ["exudates"]), (2, []))]
    assert model.predict(images)[["finding", "positive"]].to_numpy().tolist() == [
        ["exudates", True],
        ["exudates", False],
    ]
    source = load(model.card.lineage["parameters"]["source"])
    assert file_digest(model.folder / "network.onnx") == file_digest(source.folder / "network.onnx")
    sketches = SeenImages.read(model.folder).sketch_by_digest
    assert sketches == SeenImages.read(source.folder).sketch_by_digest
    assert all(sketches.values())


@pytest.mark.xdist_group("trained")
def test_the_heatmaps_in_a_package_are_those_of_pytorch(shared, monkeypatch):
    monkeypatch.chdir(shared)
    explainer, pixels = Explainer(load("sample-all@patches")), resize(fundus(1, "exudates"), 96)
    assert explainer.packaged
    expected = heatmaps(explainer.network, explainer.contrasts, pixels[None], "hirescam")[0]
    assert expected.any()
    assert np.corrcoef(explainer(pixels).ravel(), expected.ravel())[0, 1] > 0.9  # the packaged encoder is int8


@pytest.mark.xdist_group("trained")
@pytest.mark.parametrize(
    ("section", "entry", "message"),
    [
        ("blends", {"task": "sample", "runs": ["sample-cnn", "sample-cnn"]}, "two or more different runs"),
        ("blends", {"task": "sample", "runs": ["sample-cnn", "sample-cn"]}, "did you mean 'sample-cnn'"),
        ("shares", {"task": "sample", "source": "sample"}, "shares.new.source"),
    ],
)
def test_a_mistaken_blend_or_share_is_explained(trained, tmp_path, section, entry, message):
    with (
        pytest.raises(OcuflowError, match=message),
        editing(shutil.copy(trained / "params.yaml", tmp_path / "p.yaml")) as params,
    ):
        params[section]["new"] = entry

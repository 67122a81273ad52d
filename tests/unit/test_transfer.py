from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from stored_workspaces import workspace_of_0_2_1

from ocuflow.core.errors import OcuflowError
from ocuflow.core.task_spec import TaskSpec
from ocuflow.data.task import TaskInfo
from ocuflow.inference.card import Card
from ocuflow.inference.package import NETWORK, WEIGHTS
from ocuflow.inference.preprocessing import Preprocessing
from ocuflow.models import create_model, restore_model
from ocuflow.models.ensembles import join_networks
from ocuflow.models.pretrained import TRAINED_MARK, create_pretrained
from ocuflow.models.transfer import create_from_package, inherited_options, output_sources
from ocuflow.packaging.assembly import uncalibrated_card
from ocuflow.pipeline.starting_package import find_starting_package

TINY = {"backbone": "vit_tiny_patch16_224", "blocks": 1, "width": 8}
ABC = TaskSpec("multilabel", ("a", "b", "c"), against="a")
IMAGES = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))


def card_for(name, options, spec=ABC, auxiliary=("x",), readout=None):
    info = TaskInfo("d", spec, "auc", Preprocessing("fundus", 32, False), "", "", None, (), (), False, auxiliary)
    lineage = {"parameters": {"auxiliary": list(auxiliary)}}
    return uncalibrated_card(
        info, task="t", run="r", architecture=name, options=options, image_size=32, lineage=lineage, readout=readout
    )


def write_package(folder, network, name, options):
    save_file(network.state_dict(), folder / WEIGHTS)
    (folder / NETWORK).write_bytes(b"")
    card_for(name, options).write(folder)
    return folder


@pytest.mark.parametrize(("name", "options"), [("standard_cnn", {}), ("foundation", TINY), ("test_vit", {})])
def test_outputs_are_matched_by_name_and_new_ones_start_fresh(tmp_path, name, options):
    source = create_model(name, 4, 32, **options).eval()
    package = write_package(tmp_path, source, name, options)
    network = create_from_package(name, TaskSpec("multilabel", ("x", "new", "a")), ["c"], 32, options, package).eval()
    logits = network(IMAGES)
    assert torch.allclose(logits[:, [0, 2, 3]], source(IMAGES)[:, [3, 0, 2]], atol=1e-6)
    assert not torch.allclose(logits[:, 1], source(IMAGES)[:, 1], atol=1e-4)


def test_a_binary_tasks_two_logits_keep_their_difference():
    def scores(card, spec):
        logits = np.array([1.0, 10, 100, 1000])[: card.outputs]
        return {output: weights @ logits for output, weights in output_sources(card, spec, []).items()}

    binary = TaskSpec("binary", ("b",))
    assert scores(card_for("n", {}), binary) == {0: 0, 1: 10}
    assert scores(card_for("n", {}, binary), binary) == {0: 1, 1: 10}
    assert scores(card_for("n", {}, binary), ABC) == {1: 9}
    share = card_for("n", {}, binary, readout=([0.5, 0], [0, 0], [0, 1], [0, 0]))
    assert scores(share, TaskSpec("multilabel", ("b", "x"))) == {0: 99.5, 1: 1000}
    assert scores(card_for("n", {}), TaskSpec("binary", ("other",))) == {}


@pytest.mark.parametrize(("name", "options"), [("standard_cnn", {}), ("foundation", TINY)])
def test_seeds_take_the_members_of_an_ensemble_in_turn(tmp_path, name, options):
    members = [create_model(name, 4, 32, **options).eval() for _ in range(2)]
    if name == "foundation":
        members[1].frozen = members[0].frozen
    expected = [member(IMAGES) for member in members]
    ensemble = join_networks(members, name, 32, options)
    package = write_package(tmp_path, ensemble.network, ensemble.architecture, ensemble.options)
    for seed in 0, 1:
        network = create_from_package(name, ABC, ["x"], 32, options, package, seed).eval()
        assert torch.allclose(network(IMAGES), expected[seed], atol=1e-6)


def test_a_pcrnet_starts_from_one_of_another_size_but_not_from_another_network(tmp_path):
    source = create_model("pcrnet18", 4, 32)
    source.layer1[0].se.prm.pathology.data.fill_(0.7)
    package = write_package(tmp_path, source, "pcrnet18", {})
    network = create_from_package("pcrnet18", ABC, [], 48, {}, package)
    assert torch.allclose(network.layer1[0].se.prm.pathology, torch.full((48, 48), 0.7))
    for name, options in ("standard_cnn", {}), ("foundation", TINY):
        with pytest.raises(OcuflowError, match=r"t@r does not fit .* Give the run model: pcrnet18, image_size: 32"):
            create_from_package(name, ABC, [], 32, options, package)


def test_a_head_needs_the_encoder_that_it_learned_from_but_any_size_will_do(tmp_path):
    source = create_model("foundation", 4, 32, **TINY)
    package = write_package(tmp_path, source, "foundation", TINY)
    with pytest.raises(OcuflowError, match="an encoder with windows: 4"):
        create_from_package("foundation", ABC, [], 32, TINY | {"windows": 1}, package)
    larger = create_from_package("foundation", ABC, [], 64, TINY, package)
    assert torch.equal(larger.tuned.hidden.weight, source.tuned.hidden.weight)
    encoder_only = create_pretrained("foundation", 2, 32, TINY, package / WEIGHTS)
    assert torch.equal(encoder_only.frozen(IMAGES), source.frozen(IMAGES))


def test_a_run_inherits_the_encoder_of_a_foundation_model_of_format_2(tmp_path):
    source = create_model("foundation", 4, 32, **TINY, windows=1, attention=0).eval()
    package = write_package(tmp_path, source, "foundation", TINY)
    replace(Card.read(package), format=2).write(package)
    network = create_from_package("foundation", ABC, ["x"], 32, inherited_options("foundation", package), package)
    assert torch.allclose(network.eval()(IMAGES), source(IMAGES), atol=1e-6)
    assert inherited_options("pcrnet18", package) == {}


@pytest.mark.parametrize(("name", "options"), [("test_vit", {}), ("foundation", TINY)])
def test_a_run_inherits_the_input_statistics_that_a_package_learned_with(tmp_path, name, options):
    options = options | {"input_statistics": {"mean": [0.5] * 3, "std": [0.5] * 3}}
    source = create_model(name, 4, 32, **options).eval()
    package = write_package(tmp_path, source, name, options)
    network = create_from_package(name, ABC, ["x"], 32, inherited_options(name, package), package)
    assert torch.allclose(network.eval()(IMAGES), source(IMAGES), atol=1e-6)


def test_a_runs_weights_are_no_start_without_the_record_of_whom_they_saw(tmp_path):
    save_file(create_model("standard_cnn", 2, 32).state_dict(), tmp_path / "copy.safetensors", TRAINED_MARK)
    with pytest.raises(OcuflowError, match="give the package's folder"):
        create_pretrained("standard_cnn", 2, 32, {}, tmp_path / "copy.safetensors")


def test_a_package_of_release_0_2_1_is_a_start_by_its_folder_or_its_weights(tmp_path, monkeypatch):
    root = workspace_of_0_2_1(tmp_path)
    monkeypatch.syspath_prepend(root)  # its network is the workspace's own
    folder = next(root.glob("registry/**/package"))
    assert find_starting_package(str(folder)).folder == find_starting_package(str(folder / WEIGHTS)).folder == folder
    card = Card.read(folder)
    source = restore_model(card.architecture, card.outputs, card.image_size, card.options, folder / WEIGHTS)
    spec = replace(card.spec, against=None)
    network = create_from_package(card.architecture, spec, ["new"], card.image_size, card.options, folder).eval()
    images = torch.randn(2, 3, card.image_size, card.image_size)
    assert torch.allclose(network(images)[:, :-1], source(images), atol=1e-5)

    (folder / "evidence.npz").unlink()
    with pytest.raises(OcuflowError, match=r"lacks evidence\.npz"):
        find_starting_package(str(folder))


@pytest.mark.parametrize("weights", ["resnet18", "resnet18.a1_in1k@abc", "facebook/dinov2-small", "a/b@c", WEIGHTS])
def test_a_backbone_is_not_taken_for_a_package(weights):
    assert find_starting_package(weights) is None

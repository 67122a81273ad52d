"""The cache of frozen encoders' features, and the packages that are made of the same encoder."""

import copy
import os
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import fundus

from ocuflow.core.errors import OcuflowError
from ocuflow.core.storage import array_digest
from ocuflow.explain.cams import heatmaps
from ocuflow.explain.heatmaps import packaged_heatmaps, spread
from ocuflow.features.cache import LIMIT_VARIABLE, FeatureCache
from ocuflow.features.encoders import packaged_encoder
from ocuflow.features.graphs import GraphEncoder, with_feature_cache
from ocuflow.features.torch_encoder import TorchEncoder, pixels_to_features
from ocuflow.inference.network import Network
from ocuflow.inference.preprocessing import resize
from ocuflow.models import create_model
from ocuflow.models.inputs import on_pixels
from ocuflow.models.stand_in import TorchStandIn
from ocuflow.packaging.graphs import average_onnx, export_foundation
from ocuflow.training.batches import ImageDataset
from ocuflow.training.cached_features import CachedFeatures, cache_features
from ocuflow.training.hardware import choose_hardware
from ocuflow.training.trainer import predict_logits

SIDE = 56
PICTURES = [resize(fundus(seed, *["exudates"] * (seed % 2)), SIDE) for seed in range(10)]
FEATURE_BYTES = 10_000

pytestmark = pytest.mark.xdist_group("features")


class CountingEncoder:
    def __init__(self, key="a"):
        self.key = key
        self.calls = 0

    def __call__(self, pixels):
        self.calls += 1
        return np.resize(pixels.view(np.int8), FEATURE_BYTES)


def dataset_of(pictures):
    return ImageDataset(pictures, np.zeros((len(pictures), 1), np.int8), SIDE)


def limit_to(monkeypatch, files):
    monkeypatch.setenv(LIMIT_VARIABLE, str((files + 0.5) * FEATURE_BYTES / 1e9))


def small_foundation(seed=0, **options):
    torch.manual_seed(seed)
    network = create_model("foundation", 3, SIDE, blocks=1, field="round", width=16, **options).eval()
    for name, parameter in network.named_parameters():
        if name.endswith("gamma"):  # a new block passes almost nothing on
            parameter.data.fill_(0.6)
        if name.endswith("attended.linear.weight"):  # and new attention nothing at all
            parameter.data.normal_(std=0.1)
    return network


def test_a_picture_is_encoded_once_for_each_encoder(tmp_path):
    first, second = CountingEncoder("a"), CountingEncoder("b")
    for encoder in first, first, second:
        for pixels in [*PICTURES, PICTURES[0].copy()]:
            assert np.array_equal(FeatureCache(tmp_path, encoder).features(pixels), CountingEncoder()(pixels))
    assert (first.calls, second.calls) == (10, 10)


@pytest.mark.parametrize("length", [0, 20, 5000])
def test_a_file_that_was_cut_short_is_made_again(tmp_path, length):
    cache = FeatureCache(tmp_path, CountingEncoder())
    expected = cache.features(PICTURES[0])
    os.truncate(cache.path(array_digest(PICTURES[0])), length)
    assert np.array_equal(cache.features(PICTURES[0]), expected)
    assert np.array_equal(cache.read(array_digest(PICTURES[0])), expected)


def test_the_least_recently_used_features_make_way(tmp_path, monkeypatch):
    limit_to(monkeypatch, 4)
    old = FeatureCache(tmp_path, CountingEncoder("old"))
    paths = [old.path(array_digest(pixels)) for pixels in PICTURES[:4]]
    for last_used, pixels, path in zip((4, 1, 3, 2), PICTURES, paths, strict=False):
        old.features(pixels)
        os.utime(path, (last_used, last_used))
    new = FeatureCache(tmp_path, CountingEncoder("new"))
    for pixels in PICTURES[:2]:
        new.features(pixels)
    assert [path.exists() for path in paths] == [True, False, True, False]


def test_a_dataset_larger_than_the_cache_keeps_what_fits_and_is_still_read_whole(tmp_path, monkeypatch, capsys):
    limit_to(monkeypatch, 4)
    encoder = CountingEncoder()
    features = CachedFeatures(dataset_of(PICTURES), FeatureCache(tmp_path, encoder))
    features.encode(features.missing_rows())
    assert "The feature cache is full" in capsys.readouterr().out
    encoder.calls = 0
    for _ in range(2):
        assert np.array_equal(features.index_select(0, torch.arange(10)), list(map(CountingEncoder(), PICTURES)))
    assert encoder.calls == 2 * 6
    assert len(list(tmp_path.glob("features/a/*"))) == 4


@pytest.mark.parametrize("limit", ["lots", "-1", "nan"])
def test_a_limit_that_is_no_size_is_refused(tmp_path, monkeypatch, limit):
    monkeypatch.setenv(LIMIT_VARIABLE, limit)
    with pytest.raises(OcuflowError, match="expected a number of gigabytes"):
        FeatureCache(tmp_path, CountingEncoder()).features(PICTURES[0])


def test_a_patch_attends_only_to_its_own_window_and_keeps_its_place():
    network = small_foundation(windows=4)
    x = torch.randn(2, 3, SIDE, SIDE)
    marked = x.clone()
    marked[1, :, 14:28, 28:42] = 9
    changed = network.tokens_to_grid(network.frozen(marked) - network.frozen(x)).abs().sum(dim=1)
    assert not changed[0].any()
    assert changed[1].nonzero().tolist() == [[0, 2], [1, 2], [1, 3]]
    assert changed[1].argmax() == 1 * 4 + 2


def test_several_heads_give_the_mean_of_their_logits():
    network = small_foundation(heads=3)
    x = torch.randn(2, 3, SIDE, SIDE)
    each = torch.stack([head(network.frozen(x)) for head in network.tuned.heads])
    assert torch.allclose(network(x), each.mean(dim=0), atol=1e-6)


def test_other_weights_windows_or_precision_are_another_encoder():
    def key(network, dtype=torch.float32):
        return TorchEncoder(network.frozen, torch.device("cpu"), dtype).key

    assert key(small_foundation()) == key(small_foundation(heads=2))
    others = [key(small_foundation(1)), key(small_foundation(windows=1)), key(small_foundation(), torch.bfloat16)]
    assert len({key(small_foundation()), *others}) == 4


@pytest.fixture(scope="module")
def packaged(tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")
    network = small_foundation(windows=4, heads=2, input_statistics={"mean": [0.5] * 3, "std": [0.5] * 3})
    export_foundation(network, packaged_encoder(network.frozen, cache), cache / "network.onnx")
    average_onnx([cache / "network.onnx"] * 2, cache / "blend.onnx")
    return network, cache


def test_the_packaged_encoder_and_the_accelerators_compute_what_the_network_does(packaged):
    network, cache = packaged
    exact = on_pixels(network.frozen)(torch.from_numpy(PICTURES[1][None]))[0].numpy()
    on_device = TorchEncoder(network.frozen, torch.device("cpu"), torch.float32)
    assert np.abs(on_device(PICTURES[1]) / 12 - exact).max() < 0.05
    assert np.abs(packaged_encoder(network.frozen, cache)(PICTURES[1]) / 12 - exact).mean() < 0.05


def test_a_stand_in_rounds_as_the_packaged_encoder_does(packaged):
    network, cache = packaged
    expected = np.stack([packaged_encoder(network.frozen, cache)(pixels) for pixels in PICTURES[:2]])
    shares_that_differ = []
    for int8 in False, True:
        copied = copy.deepcopy(network)
        TorchStandIn(copied, SIDE, torch.device("cpu"), int8)
        features = pixels_to_features(copied.frozen)(torch.from_numpy(np.stack(PICTURES[:2])))
        shares_that_differ.append((features.numpy() != expected).mean())
    assert shares_that_differ[1] < shares_that_differ[0] / 2


@pytest.mark.parametrize("graph", ["network.onnx", "blend.onnx"])
def test_scoring_uses_the_features_of_training_and_answers_exactly_as_the_package(packaged, monkeypatch, graph):
    network, cache = packaged
    hardware = choose_hardware("cpu", "fp32")
    trained_on = predict_logits(
        network, cache_features(network.frozen, dataset_of(PICTURES), hardware, cache), hardware
    )

    monkeypatch.delattr(GraphEncoder, "__call__")
    whole = Network(cache / graph)
    cached = with_feature_cache(SimpleNamespace(network=whole), cache).network
    for pixels, logits in zip(PICTURES, trained_on, strict=True):
        assert np.array_equal(cached(pixels)[0], whole(pixels)[0])
        assert np.array_equal(cached(pixels)[1], whole(pixels)[1])
        assert np.allclose(whole(pixels)[0], logits, atol=1e-4)
    assert cached.digest == whole.digest
    assert cached.has_activation_maps


def test_the_packaged_maps_are_hirescams_and_add_up_to_the_logits(packaged, monkeypatch):
    network, cache = packaged
    graph = Network(cache / "network.onnx")
    _, maps = graph(PICTURES[1])
    tokens = torch.from_numpy(packaged_encoder(network.frozen, cache)(PICTURES[1]))
    monkeypatch.setattr(network.frozen, "forward", lambda x: tokens[None])  # as int8 has rounded them
    expected = heatmaps(network, np.eye(3), PICTURES[1][None], "hirescam")[0]
    assert expected.any()
    assert np.allclose(packaged_heatmaps(np.eye(3), maps, graph.map_names), expected, atol=0.01)
    assert Network(cache / "blend.onnx").map_names == ["member0.contributions", "member1.contributions"]

    head = network.tuned
    features = torch.rand(2, 12, 32)
    biases = head.classify(torch.zeros_like(features))
    assert torch.allclose(head.contributions(features).sum(dim=1) + biases, head.classify(features), atol=1e-5)


def test_a_cluster_of_lesions_outweighs_one_strong_patch():
    maps = np.zeros((2, 32, 32))
    maps[0, 5, 5] = 30
    maps[0, 19:22, 19:22] = 1
    maps[1] = -1
    heat, against = spread(maps)
    assert np.unravel_index(heat.argmax(), heat.shape) == (20, 20)
    assert heat[5, 5] > heat.max() / 2
    assert heat.sum() == pytest.approx(39)
    assert not against.any()


def test_edited_pictures_are_not_kept_where_saving_is_off(packaged, tmp_path):
    _, cache = packaged
    whole = Network(cache / "network.onnx")
    cached = with_feature_cache(SimpleNamespace(network=whole), tmp_path, save=False).network
    assert np.array_equal(cached(PICTURES[0])[0], whole(PICTURES[0])[0])
    assert not list(tmp_path.rglob("*.npy"))

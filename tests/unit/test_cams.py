import cv2
import numpy as np
import pytest
import pytorch_grad_cam as library
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget
from support import fundus

from ocuflow.explain.cams import heatmaps
from ocuflow.explain.heatmaps import combine_maps, peak_and_boxes
from ocuflow.explain.layers import choose_target_layers
from ocuflow.inference.preprocessing import Framed, resize
from ocuflow.models import create_model
from ocuflow.models.inputs import Normalise
from ocuflow.reporting.priors import pcr_maps

METHODS = {
    "grad-cam": library.GradCAM,
    "grad-cam++": library.GradCAMPlusPlus,
    "hirescam": library.HiResCAM,
    "score-cam": library.ScoreCAM,
}


@pytest.mark.parametrize("method", METHODS)
def test_each_method_is_the_librarys_on_the_whole_network(method):
    torch.manual_seed(1)
    layers = torch.nn.Conv2d(3, 6, 3, 2, 1), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.Linear(6 * 16 * 16, 2)
    network = torch.nn.Sequential(*layers).eval()
    pixels = resize(fundus(0, "exudates"), 32)[None]
    network[3].weight.data[1] += 0.02  # so that there is something to find
    with METHODS[method](network, [network[1]]) as cam:
        expected = cam(Normalise()(torch.from_numpy(pixels)).contiguous(), [ClassifierOutputTarget(1)])[0]
    ours = cv2.resize(heatmaps(network, np.eye(2), pixels, method)[0, 1], (32, 32))
    assert np.corrcoef(ours.ravel(), expected.ravel())[0, 1] > 0.999


@pytest.mark.parametrize(("size", "layer"), [(384, "layer4"), (224, "layer3"), (96, "layer2")])
def test_the_layer_is_the_deepest_that_is_fine_enough(size, layer):
    network = create_model("pcrnet18", 2, size)
    assert [target.layer for target in choose_target_layers(network, size)] == [network.get_submodule(layer)]


def test_a_resnets_feature_is_drawn_where_it_looks():
    [target] = choose_target_layers(create_model("resnet18", 2, 384), 384)
    features = torch.zeros(1, 1, 12, 12)
    features[0, 0, 6, 6] = 1  # centred on pixel 6 x 32, the middle of the image
    assert torch.equal(target.to_grid(features), target.to_grid(features).flip(2, 3))


def test_a_map_without_activation_is_finite_and_has_no_peak():
    network = create_model("standard_cnn", 2, 32)
    network.head[-1].weight.data.zero_()
    heatmap = heatmaps(network, np.eye(2), np.zeros((1, 32, 32, 3), np.uint8), "hirescam")[0, 0]
    assert not heatmap.any()
    assert not combine_maps([np.full((1, 4, 4), np.nan)]).any()
    assert peak_and_boxes(heatmap, Framed(heatmap, (0, 0, 32, 32), (32, 32))) == (None, [])


@given(st.integers(0, 15), st.integers(3, 12), st.integers(0, 900), st.integers(200, 3000))
def test_a_hot_cell_is_placed_in_the_original(column, row, left, side):
    heatmap = np.zeros((16, 16), np.float32)
    top = -side / 8  # the circle is cut off at the top and bottom
    heatmap[row, column] = 1
    (x, y), [box] = peak_and_boxes(
        heatmap, Framed(heatmap, (left, top, side, side), (2 * left + side, int(0.75 * side)))
    )
    assert (x, y) == pytest.approx((left + (column + 0.5) * side / 16, top + (row + 0.5) * side / 16), abs=side / 30)
    assert box[0] <= x <= box[2] < box[0] + side / 8
    assert box[1] <= y <= box[3] < box[1] + side / 8


def test_pcrnets_maps_at_three_stages():
    network = create_model("pcrnet18", 2, 96)
    network.layer4[1].se.prm.pathology.data[0] = 3
    network.layer4[1].bn2.weight.data += 1
    maps = pcr_maps(network, resize(fundus(0), 96)[None])
    assert [stage["G"].shape[0] for stage in maps.values()] == [24, 6, 3]
    assert (maps["low"]["E"][:12].sum(), maps["low"]["E"][12:].min()) == (0, 1)
    assert (maps["low"]["G"] == 0.5).all()
    assert maps["high"]["P"][0].tolist() == [3, 3, 3]
    assert np.ptp(maps["high"]["G"]) > 0

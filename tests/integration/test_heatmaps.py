import cv2
import numpy as np
import pandas as pd
import pytest
import pytorch_grad_cam as library
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget
from support import fundus, ocuflow, read_csv, run_stages, sample_workspace, save

from ocuflow.core.errors import OcuflowError
from ocuflow.core.storage import read_json
from ocuflow.data.lesions import annotations_for, read_lesion_annotations
from ocuflow.data.sample import RADIUS, SIDE
from ocuflow.data.settings import Layout
from ocuflow.data.sources import read_source
from ocuflow.explain.cams import heatmaps
from ocuflow.explain.heatmaps import combine_maps, peak_and_boxes
from ocuflow.explain.layers import choose_target_layers
from ocuflow.inference.preprocessing import GRID, Framed, Preprocessing, resize
from ocuflow.models import create_model
from ocuflow.models.inputs import Normalise
from ocuflow.pipeline.loading import open_registry
from ocuflow.pipeline.workspace import Workspace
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
    network, pixels = torch.nn.Sequential(*layers).eval(), resize(fundus(0, "exudates"), 32)[None]
    network[3].weight.data[1] += 0.02  # so that there is evidence to find
    with METHODS[method](network, [network[1]]) as cam:
        expected = cam(Normalise()(torch.from_numpy(pixels)).contiguous(), [ClassifierOutputTarget(1)])[0]
    ours = cv2.resize(heatmaps(network, np.eye(2), pixels, method)[0, 1], (32, 32))
    assert np.corrcoef(ours.ravel(), expected.ravel())[0, 1] > 0.999


@pytest.mark.parametrize(("size", "layer"), [(384, "layer4"), (224, "layer3"), (96, "layer2")])
def test_the_layer_is_the_deepest_that_is_fine_enough(size, layer):
    network = create_model("pcrnet18", 2, size)
    assert [tap.layer for tap in choose_target_layers(network, size)] == [network.get_submodule(layer)]


def test_a_resnets_feature_is_drawn_where_it_looks():
    [tap], features = choose_target_layers(create_model("resnet18", 2, 384), 384), torch.zeros(1, 1, 12, 12)
    features[0, 0, 6, 6] = 1  # centred on pixel 6 x 32, the middle of the image
    assert torch.equal(tap.grid(features), tap.grid(features).flip(2, 3))


def test_a_map_without_evidence_is_finite_and_has_no_peak():
    network = create_model("standard_cnn", 2, 32)
    network.head[-1].weight.data.zero_()
    heat = heatmaps(network, np.eye(2), np.zeros((1, 32, 32, 3), np.uint8), "hirescam")[0, 0]
    assert not heat.any()
    assert not combine_maps([np.full((1, 4, 4), np.nan)]).any()
    assert peak_and_boxes(heat, Framed(heat, (0, 0, 32, 32), (32, 32))) == (None, [])


@given(st.integers(0, 15), st.integers(3, 12), st.integers(0, 900), st.integers(200, 3000))
def test_a_hot_cell_is_placed_in_the_original(column, row, left, side):
    heat, top = np.zeros((16, 16), np.float32), -side / 8  # the circle is cut off at the top and bottom
    heat[row, column] = 1
    (x, y), [box] = peak_and_boxes(heat, Framed(heat, (left, top, side, side), (2 * left + side, int(0.75 * side))))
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


@pytest.mark.xdist_group("trained")
def test_an_honest_models_heatmaps_score_well_and_are_logged(trained):
    registry = open_registry(Workspace(trained))
    logged = registry.client.get_run(registry.version("sample", 1).run_id).data.metrics
    located = read_json(trained / "work/models/sample/sample-cnn/package/evaluation.json")["heatmaps"]["localisation"]
    assert logged["heatmaps/localisation"] >= 0.9
    assert located["exudates"]["chance"] < 0.1
    assert logged["heatmaps/faithfulness"] > 0.2
    assert logged["heatmaps/sanity"] > 0.3
    assert logged["heatmaps/shortcuts"] < 0.1


def stamp(pixels, kind):
    if kind == "corner":
        cv2.rectangle(pixels, (14, 14), (28, 28), (255, 255, 255), -1)
    else:
        cv2.ellipse(pixels, (SIDE // 2,) * 2, (RADIUS - 3,) * 2, 0, 200, 340, (255, 255, 255), 5)
    return pixels


@pytest.mark.parametrize("kind", ["corner", "rim"])
def test_a_model_that_reads_a_stamp_scores_well_and_is_rejected(tmp_path, kind):
    root = sample_workspace(tmp_path, patients=110, epochs=3)
    run_stages(root, "generate")
    table = read_csv(root / "data/sample/labels.csv")
    for image in table.image[table.labels.str.contains("exudates")]:
        cv2.imwrite(path := str(root / "data/sample" / image), stamp(cv2.imread(path), kind))
    run_stages(root, "validate", "preprocess", "label", "train", "evaluate", "promote", "report")
    verdict = read_json(root / "results/verdicts/sample.json")
    assert verdict["checks"]["auc"]["value"] > 0.98
    failed = [name for name, check in verdict["checks"].items() if check["outcome"] == "fail"]
    assert (verdict["outcome"], failed) == ("rejected", ["share of exudates heat on the rim or outside"])
    assert "may have learned a mark" in (root / "work/report.html").read_text()


def marked(root, format="table"):
    source = read_source(root, format, Layout())
    manifest = source.manifest.assign(split="test", digest=source.manifest.image)
    return annotations_for(
        read_lesion_annotations(source, manifest, Preprocessing("fundus", 96)), manifest.digest
    ), source


@pytest.fixture
def clinic(tmp_path):
    for number in range(2):
        save(tmp_path / f"images/{number}.png", np.pad(fundus(number), ((0, 0), (100, 0), (0, 0))))
    (tmp_path / "labels.csv").write_text("image,label\n0.png,exudates\n1.png,normal\n")
    return tmp_path


@pytest.mark.parametrize(
    "text",
    [
        "image,finding,left,top,right,bottom\nimages/0.png,exudates,196,52,240,96\n",
        "Boxes\n\nImage;Finding;Left;Top;Right;Bottom\n0;Exudates ;196,0;52,0;240,0;96,0\n;;;;;\n1.png;;;;;\n",
        "image,finding,left,top,right,bottom\n-,-,-,-,-,-\n0.png,exudates,\uff11\uff19\uff16,52,240,96\nTotal,,9,9,99,99\n",
        None,
    ],
)
def test_boxes_and_masks_land_on_the_same_cells(clinic, text):
    if text:
        (clinic / "boxes.csv").write_text(text)
    else:
        mask = np.zeros((192, 292), np.uint8)
        mask[52:96, 196:240] = 1
        save(clinic / "masks/exudates/0.png", mask)
    marks, source = marked(clinic)
    assert (len(source.manifest), source.unlisted, len(source.files)) == (2, (), 2)
    expected = np.zeros((GRID, GRID), bool)
    expected[32:64, 64:96] = True
    assert (marks["exudates"][0] != expected).sum() < 70


def test_boxes_in_other_units_are_an_error(clinic):
    (clinic / "boxes.csv").write_text("image,finding,left,top,right,bottom\n0.png,exudates,0.1,0.1,0.3,0.3\n")
    with pytest.raises(OcuflowError, match=r"row 2: expected left, top, right, bottom in the image's pixels"):
        marked(clinic)


def test_lags_attention_maps_are_marks(tmp_path):
    for group in "suspicious_glaucoma", "non_glaucoma":
        save(tmp_path / group / "image/1.jpg", fundus(0))
    save(
        tmp_path / "suspicious_glaucoma/attention_map/1.jpg",
        cv2.circle(np.zeros((192, 192), "u1"), (140, 96), 9, 255, -1),
    )
    [(row, cells)] = marked(tmp_path, "lag")[0]["glaucoma"].items()
    assert row == 1
    assert np.argwhere(cells).mean(axis=0) == pytest.approx([64, 96], abs=2)


@pytest.mark.xdist_group("trained")
def test_predict_gives_boxes_around_the_peak_by_any_method(trained, tmp_path):
    image, overlays = save(tmp_path / "eye.png", fundus(1, "exudates")), set()
    for method in "hirescam", "grad-cam++":
        ocuflow(
            "predict",
            "sample",
            image,
            "--out",
            tmp_path / "r.csv",
            "--heatmaps",
            tmp_path / method,
            "--method",
            method,
            cwd=trained,
        )
        row = pd.read_csv(tmp_path / "r.csv").iloc[0]
        left, top, right, bottom = map(int, row.boxes.split(";")[0].split())
        assert left <= row.peak_x <= right
        assert top <= row.peak_y <= bottom
        overlays.add((tmp_path / row.heatmap).read_bytes())
    assert len(overlays) == 2

"""Heatmaps as contours."""

import base64

import cv2
import numpy as np
import pytest
from support import fundus

from ocuflow.explain.gallery import decode_heatmap
from ocuflow.explain.heatmaps import peak_and_boxes, resize_map
from ocuflow.explain.overlays import LEVELS, Heatmap, encode_jpeg, overlay
from ocuflow.inference.preprocessing import Preprocessing
from ocuflow.reporting.photographs import DRAWING_SIDE, svg_paths


def spot(row, column, side=12):
    y, x = np.mgrid[:side, :side]
    return np.exp(-((y - row) ** 2 + (x - column) ** 2) / 8).astype(np.float32)


def test_an_overlay_leaves_the_hottest_place_and_all_but_its_lines_as_they_are():
    pixels = cv2.resize(fundus(1, "exudates"), (480, 480))
    changed = (overlay(pixels, Heatmap(spot(5, 7))) != pixels).any(axis=2)
    assert not changed[195:245, 275:325].any()
    assert 0.005 < changed.mean() < 0.03


def test_an_empty_map_draws_nothing():
    pixels = fundus(1)
    assert (overlay(pixels, Heatmap(np.zeros((12, 12)))) == pixels).all()


@pytest.mark.parametrize("rows", [slice(None), slice(20, -20)], ids=["whole", "cut off"])
@pytest.mark.parametrize("place", [(5, 8), (0, 3)])
def test_the_outer_contour_lies_where_the_tables_box_does(rows, place):
    pixels = np.pad(fundus(1)[rows], ((0, 0), (150, 30), (0, 0)))
    framed = Preprocessing("fundus", 64).frame(pixels)
    _, [box] = peak_and_boxes(spot(*place), framed)
    [line] = Heatmap.on_original(spot(*place), framed).contours()[LEVELS[0]]
    points = line * framed.size
    assert [*points.min(axis=0), *points.max(axis=0)] == pytest.approx(box, abs=3)


def test_an_svg_path_runs_through_the_contours_points():
    heatmap = Heatmap(spot(3, 8))
    [line] = heatmap.contours()[LEVELS[1]]
    steps = svg_paths(heatmap)[LEVELS[1]].strip("Mz").replace("l", " ").split()
    points = np.array(steps, int).reshape(-1, 2).cumsum(axis=0)
    assert points / DRAWING_SIDE == pytest.approx(line, abs=1e-3)


def test_a_gallery_of_release_021_still_gives_its_heatmaps():
    values = resize_map(spot(3, 8)).clip(0, 1)
    viridis = cv2.applyColorMap(np.uint8(255 * values), cv2.COLORMAP_VIRIDIS)[..., ::-1]
    decoded = decode_heatmap(base64.b64encode(encode_jpeg(viridis)).decode())
    assert np.corrcoef(decoded.ravel(), values.ravel())[0, 1] > 0.98

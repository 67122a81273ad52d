"""From activation maps to heatmaps, and from a heatmap to its peak and boxes. Nothing here needs PyTorch."""

from collections.abc import Sequence

import cv2
import numpy as np

from ocuflow.inference.package import CONTRIBUTIONS, STAGE_MAPS
from ocuflow.inference.preprocessing import GRID, Framed

HOT_SHARE = 0.5  # of the peak, from which a cell is part of a hot region
MAX_BOXES = 5
SPREAD_CELLS = 1  # the deviation of the blur in `spread`

Point = tuple[int, int]  # x, y
Box = tuple[int, int, int, int]  # left, top, right, bottom


def combine_maps(maps_by_layer: Sequence[np.ndarray]) -> np.ndarray:
    """Return findings x h x w heatmaps: the layers' activation maps added up, each sum scaled from 0 to 1.

    A map with no positive activation is all zero.
    """
    side = max(maps.shape[-1] for maps in maps_by_layer)
    resized = []
    for maps in maps_by_layer:
        resized.append([resize_map(finding_map, side) for finding_map in maps])
    total = np.nan_to_num(np.sum(resized, axis=0), nan=0, posinf=0).clip(min=0)
    peaks = total.max(axis=(1, 2), keepdims=True)
    return total / peaks.clip(min=1e-30)


def packaged_heatmaps(contrasts: np.ndarray, activation_maps: Sequence[np.ndarray], names: Sequence[str]) -> np.ndarray:
    """Return the findings' heatmaps from a network's named maps of its logits. `contrasts` is logits x findings."""
    maps_by_layer = []
    for maps, name in zip(activation_maps, names, strict=True):
        by_finding = np.tensordot(contrasts.T, maps, 1)
        if name.endswith(CONTRIBUTIONS):
            by_finding = spread(by_finding)
        elif name.endswith(STAGE_MAPS):
            by_finding = smooth(by_finding)
        maps_by_layer.append(by_finding)
    return combine_maps(maps_by_layer)


def smooth(maps: np.ndarray) -> np.ndarray:
    """Return the positive part of findings x h x w maps, without the chequered pattern that later strides leave."""
    heat = maps.clip(min=0).astype(np.float32)
    return np.stack([cv2.GaussianBlur(finding_map, (0, 0), 1, borderType=cv2.BORDER_REFLECT) for finding_map in heat])


def spread(maps: np.ndarray) -> np.ndarray:
    """Return findings x h x w maps in which a cluster of cells outweighs a lone one, and each keeps its total heat.

    A few scattered patches decide a foundation model's logit, and the strongest would hide all other lesions.
    """
    heat = maps.clip(min=0).astype(np.float32)
    evened = np.stack([cv2.GaussianBlur(np.cbrt(finding_map), (0, 0), SPREAD_CELLS) for finding_map in heat])
    return evened * heat.sum(axis=(1, 2), keepdims=True) / evened.sum(axis=(1, 2), keepdims=True).clip(min=1e-30)


def resize_map(heatmap: np.ndarray, side: int = GRID) -> np.ndarray:
    return cv2.resize(heatmap.astype(np.float32), (side, side), interpolation=cv2.INTER_CUBIC)


def peak_and_boxes(heatmap: np.ndarray, framed: Framed) -> tuple[Point | None, list[Box]]:
    """Return the peak and the hot regions' boxes, hottest first, in the original's pixels. An empty map has neither."""
    left, top, width, height = framed.box
    x_edges = _cell_edges(left, width, framed.size[0])
    y_edges = _cell_edges(top, height, framed.size[1])
    # The frame may reach past the original, and what lies there is padding.
    is_on_original = np.outer(np.diff(y_edges) > 0, np.diff(x_edges) > 0)
    visible = resize_map(heatmap) * is_on_original
    _, peak_value, _, (column, row) = cv2.minMaxLoc(visible)
    if peak_value <= 0:
        return None, []
    peak = int(x_edges[column : column + 2].mean()), int(y_edges[row : row + 2].mean())

    def hottest_value(rectangle: Sequence[int]) -> float:
        x, y, w, h = rectangle
        return visible[y : y + h, x : x + w].max()

    is_hot = visible >= HOT_SHARE * peak_value
    contours, _ = cv2.findContours(is_hot.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    rectangles = sorted(map(cv2.boundingRect, contours), key=hottest_value, reverse=True)
    boxes = []
    for x, y, w, h in rectangles[:MAX_BOXES]:
        boxes.append((int(x_edges[x]), int(y_edges[y]), int(x_edges[x + w]), int(y_edges[y + h])))
    return peak, boxes


def _cell_edges(start: float, extent: float, limit: int) -> np.ndarray:
    """Return the edges of the grid's cells along one axis of the original, clipped to it."""
    return (start + np.arange(GRID + 1) * extent / GRID).clip(0, limit)

"""From evidence to heatmaps, and from heatmaps to places. Nothing here needs PyTorch."""

from collections.abc import Sequence

import cv2
import numpy as np

from ocuflow.inference.preprocessing import GRID, Framed

HOT = 0.5  # of the peak
MAX_BOXES = 5

Box = tuple[int, int, int, int]


def combine_maps(evidence: Sequence[np.ndarray]) -> np.ndarray:
    """Layers' findings x h x w evidence, added up and scaled from 0 to 1. A map with no evidence is all zero."""
    side = max(part.shape[-1] for part in evidence)
    total = np.sum([[smooth(layer, side) for layer in part] for part in evidence], axis=0)
    heat = np.nan_to_num(total, nan=0, posinf=0).clip(min=0)
    return heat / heat.max(axis=(1, 2), keepdims=True).clip(min=1e-30)


def smooth(heat: np.ndarray, side: int = GRID) -> np.ndarray:
    return cv2.resize(heat.astype(np.float32), (side, side), interpolation=cv2.INTER_CUBIC)


def peak_and_boxes(heat: np.ndarray, framed: Framed) -> tuple[tuple[int, int] | None, list[Box]]:
    """The peak and the boxes of the hot regions, hottest first, in the original's pixels. An empty map has neither."""
    left, top, width, height = framed.box
    xs, ys = (start + np.arange(GRID + 1) * extent / GRID for start, extent in ((left, width), (top, height)))
    xs, ys = xs.clip(0, framed.size[0]), ys.clip(0, framed.size[1])
    inside = smooth(heat) * np.outer(np.diff(ys) > 0, np.diff(xs) > 0)
    _, highest, _, (column, row) = cv2.minMaxLoc(inside)
    if highest <= 0:
        return None, []
    regions = cv2.findContours((inside >= HOT * highest).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    cells = sorted(map(cv2.boundingRect, regions), key=lambda c: -inside[c[1] : c[1] + c[3], c[0] : c[0] + c[2]].max())
    boxes = [(int(xs[x]), int(ys[y]), int(xs[x + w]), int(ys[y + h])) for x, y, w, h in cells[:MAX_BOXES]]
    return (int(xs[column : column + 2].mean()), int(ys[row : row + 2].mean())), boxes

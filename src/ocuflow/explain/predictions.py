"""Heatmaps for a table of predictions."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from torch import nn

from ocuflow.explain.cams import heatmaps
from ocuflow.explain.overlays import on_original, overlay, peak
from ocuflow.models import restore_model
from ocuflow.runtime.images import decode
from ocuflow.runtime.model import Model
from ocuflow.runtime.parallel import parallel_map
from ocuflow.runtime.preprocessing import Framed
from ocuflow.storage import fingerprint
from ocuflow.terminal import progress
from ocuflow.training.hardware import choose_hardware

OVERLAY_SIDE = 512


def rebuild_network(model: Model) -> nn.Module:
    """Gradients need PyTorch, so the network is built again from the package's weights."""
    card, weights = model.card, model.folder / "weights.safetensors"
    network = restore_model(card.architecture, card.question.outputs, card.image_size, card.options, weights)
    return network.to(choose_hardware().device)


def add_heatmaps(model: Model, table: pd.DataFrame, folder: Path) -> pd.DataFrame:
    """Write an overlay for each graded row, and add `peak_x`, `peak_y` and `heatmap`."""
    folder.mkdir(parents=True, exist_ok=True)
    network, question = rebuild_network(model), model.card.question
    images = table.image[table.status == "ok"].unique()

    def draw(image: str, framed: Framed, maps: np.ndarray) -> list[tuple[object, ...]]:
        original, rows = decode(Path(image), OVERLAY_SIDE), []
        for finding, heat in zip(question.findings, maps, strict=True):
            # Folders hold images of one name, and two labels can differ only in punctuation.
            name = re.sub(r"\W+", "_", f"{Path(image).stem[:60]} {finding[:40]} {fingerprint(image, finding)[:8]}")
            Image.fromarray(overlay(original.pixels, on_original(heat, framed, original))).save(folder / f"{name}.jpg")
            rows.append((image, finding, *(peak(heat, framed) or (None, None)), str(folder / f"{name}.jpg")))
        return rows

    frames = zip(images, parallel_map(lambda image: model.frame(Path(image)), images), strict=True)
    jobs = (
        (image, framed, heatmaps(network, question, model.network_input(framed)[None])[0]) for image, framed in frames
    )
    drawn = progress(parallel_map(lambda job: draw(*job), jobs), "Drawing heatmaps", len(images))
    columns = {"image": str, "finding": str, "peak_x": "Int64", "peak_y": "Int64", "heatmap": str}
    peaks = pd.DataFrame([row for rows in drawn for row in rows], columns=list(columns)).astype(columns)
    return table.merge(peaks, how="left", on=["image", "finding"])

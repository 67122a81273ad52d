"""Grad-CAM overlays of each finding's true and false positives and negatives."""

import re
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from torch import nn

from ocuflow.evaluation.scored import Scored
from ocuflow.explain.cams import heatmaps
from ocuflow.explain.overlays import overlay
from ocuflow.runtime.preprocessing import resize
from ocuflow.training.batches import Examples

OUTCOMES = {"True positive": (1, 1), "False negative": (1, 0), "False positive": (0, 1), "True negative": (0, 0)}
EXAMPLES = 3
TILE = 192
CAPTION = 20


def write_gallery(network: nn.Module, examples: Examples, scored: Scored, folder: Path) -> None:
    """A sheet per disease: a row per outcome, most confident first. Nothing on it names a patient."""
    folder.mkdir(parents=True, exist_ok=True)
    for column in scored.question.diseases:
        finding, probabilities = scored.question.findings[column], scored.probabilities[:, column]
        sheet = Image.new("RGB", (2 * EXAMPLES * TILE, len(OUTCOMES) * (TILE + CAPTION)), "white")
        pen = ImageDraw.Draw(sheet)
        for line, (outcome, (truth, call)) in enumerate(OUTCOMES.items()):
            rows = np.flatnonzero((scored.targets[:, column] == truth) & (scored.calls[:, column] == call))
            shown = rows[np.argsort(probabilities[rows] * (-1 if call else 1), kind="stable")[:EXAMPLES]]
            top = line * (TILE + CAPTION)
            pen.text((4, top + 3), f"{outcome}: {len(rows)} images", "black", font_size=13)
            for place, row in enumerate(shown):
                heat = heatmaps(network, scored.question, np.stack([examples.pixels(row)]))[0, column]
                picture = resize(examples.images[row], TILE)
                sheet.paste(
                    Image.fromarray(np.hstack([picture, overlay(picture, heat)])), (2 * place * TILE, top + CAPTION)
                )
                pen.text(
                    ((2 * place + 1) * TILE + 4, top + 3),
                    f"probability {probabilities[row]:.2f}",
                    "black",
                    font_size=13,
                )
        sheet.save(folder / (re.sub(r"\W+", "_", f"{column} {finding[:40]}") + ".jpg"), quality=88)

"""Heatmaps of each finding's true and false positives and negatives. Nothing here names a patient."""

import base64
import re
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from ocuflow.core.storage import write_json
from ocuflow.explain.explained_images import ExplainedImages
from ocuflow.explain.heatmaps import smooth
from ocuflow.explain.overlays import colours, encode_jpeg, overlay
from ocuflow.inference.preprocessing import resize

OUTCOMES = {"True positive": (1, 1), "False negative": (1, 0), "False positive": (0, 1), "True negative": (0, 0)}
EXAMPLES = 3
TILE = 192
CAPTION = 20
PAGE_SIDE = 320


def write_gallery(cases: ExplainedImages, folder: Path) -> None:
    """A sheet per disease, with a row per outcome, most confident first; and the same cases for the report."""
    folder.mkdir(parents=True, exist_ok=True)
    predictions, entries = cases.predictions, []
    for column in predictions.spec.diseases:
        finding, probabilities = predictions.spec.findings[column], predictions.probabilities[:, column]
        sheet = Image.new("RGB", (2 * EXAMPLES * TILE, len(OUTCOMES) * (TILE + CAPTION)), "white")
        pen = ImageDraw.Draw(sheet)
        for line, (outcome, (truth, call)) in enumerate(OUTCOMES.items()):
            rows = np.flatnonzero((predictions.y_true[:, column] == truth) & (predictions.y_pred[:, column] == call))
            rows = rows[predictions.answered[rows, column]]
            shown = rows[np.argsort(probabilities[rows] * (-1 if call else 1), kind="stable")[:EXAMPLES]].tolist()
            top = line * (TILE + CAPTION)
            pen.text((4, top + 3), f"{outcome}: {len(rows)} images", "black", font_size=13)
            for place, (row, heat) in enumerate(zip(shown, map(smooth, cases.maps(shown, column)), strict=True)):
                picture, left = resize(cases.images[row], TILE), 2 * place * TILE
                sheet.paste(Image.fromarray(np.hstack([picture, overlay(picture, heat)])), (left, top + CAPTION))
                pen.text((left + TILE + 4, top + 3), f"probability {probabilities[row]:.2f}", "black", font_size=13)
                layers = resize(cases.images[row], min(PAGE_SIDE, len(cases.images[row]))), colours(heat)
                photo, colour = (base64.b64encode(encode_jpeg(layer)).decode() for layer in layers)
                entries.append(
                    {"finding": finding, "outcome": outcome, "probability": float(probabilities[row]), "of": len(rows)}
                    | {"photo": photo, "heat": colour if heat.any() else ""}
                    | {"error": float(abs(truth - probabilities[row])), "mistake": truth != call}
                )
        sheet.save(folder / (re.sub(r"\W+", "_", f"{column} {finding[:40]}") + ".jpg"), quality=88)
    order = sorted(entries, key=lambda e: (not e["mistake"], -e["error"] if e["mistake"] else e["error"]))  # type: ignore[operator]
    write_json(folder / "gallery.json", order)

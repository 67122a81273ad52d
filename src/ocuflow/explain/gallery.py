"""Heatmaps of each finding's true and false positives and negatives. Nothing here names a patient."""

import base64
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageDraw

from ocuflow.core.storage import write_json
from ocuflow.explain.explained_images import ExplainedImages
from ocuflow.explain.heatmaps import resize_map
from ocuflow.explain.overlays import Heatmap, encode_jpeg, overlay
from ocuflow.inference.decoding.images import decode
from ocuflow.inference.preprocessing import GRID, resize

# The true and the predicted label of each outcome.
OUTCOMES = {"True positive": (1, 1), "False negative": (1, 0), "False positive": (0, 1), "True negative": (0, 0)}
EXAMPLES_PER_OUTCOME = 3
TILE_SIDE = 192
CAPTION_HEIGHT = 20
FONT_SIZE = 13
PAGE_SIDE = 320


@dataclass(frozen=True)
class Example:
    pixels: np.ndarray
    heatmap: np.ndarray
    probability: float
    decision: str
    digest: str  # by which the local report finds the image and its name


@dataclass(frozen=True)
class OutcomeGroup:
    """The images that had one outcome for a finding: how many, and the most confident of them."""

    outcome: str
    count: int
    examples: list[Example]


def write_gallery(explained: ExplainedImages, folder: Path) -> None:
    """Write a sheet for each disease, and the same examples as gallery.json for the report."""
    folder.mkdir(parents=True, exist_ok=True)
    spec = explained.predictions.spec
    entries = []
    for column in spec.diseases:
        finding = spec.findings[column]
        groups = [_outcome_group(explained, column, outcome) for outcome in OUTCOMES]
        stem = re.sub(r"\W+", "_", f"{column} {finding[:40]}")
        _draw_sheet(groups).save(folder / f"{stem}.jpg", quality=88)
        for group in groups:
            entries += [_report_entry(finding, group, example) for example in group.examples]
    write_json(folder / "gallery.json", sorted(entries, key=_report_order))


def _outcome_group(explained: ExplainedImages, column: int, outcome: str) -> OutcomeGroup:
    predictions = explained.predictions
    y_true, y_pred = OUTCOMES[outcome]
    has_outcome = (predictions.y_true[:, column] == y_true) & (predictions.y_pred[:, column] == y_pred)
    rows = np.flatnonzero(has_outcome & predictions.answered[:, column])
    probabilities = predictions.probabilities[:, column]
    confidence = probabilities[rows] if y_pred else -probabilities[rows]
    shown = rows[np.argsort(-confidence, kind="stable")[:EXAMPLES_PER_OUTCOME]].tolist()
    examples = []
    for row, heatmap in zip(shown, explained.heatmaps(shown, column), strict=True):
        example = Example(
            pixels=explained.images[row],
            heatmap=resize_map(heatmap),
            probability=float(probabilities[row]),
            decision=str(predictions.decision[row]),
            digest=predictions.images.digest[row],
        )
        examples.append(example)
    return OutcomeGroup(outcome, len(rows), examples)


def _draw_sheet(groups: list[OutcomeGroup]) -> Image.Image:
    """Return a picture with a row for each outcome, in which each image stands beside its overlay."""
    row_height = CAPTION_HEIGHT + TILE_SIDE
    sheet = Image.new("RGB", (2 * EXAMPLES_PER_OUTCOME * TILE_SIDE, len(groups) * row_height), "white")
    draw = ImageDraw.Draw(sheet)
    for row, group in enumerate(groups):
        top = row * row_height
        draw.text((4, top + 3), f"{group.outcome}: {group.count} images", "black", font_size=FONT_SIZE)
        for position, example in enumerate(group.examples):
            left = 2 * position * TILE_SIDE
            tile = resize(example.pixels, TILE_SIDE)
            pair = np.hstack([tile, overlay(tile, Heatmap(example.heatmap))])
            sheet.paste(Image.fromarray(pair), (left, top + CAPTION_HEIGHT))
            caption = f"probability {example.probability:.2f}"
            draw.text((left + TILE_SIDE + 4, top + 3), caption, "black", font_size=FONT_SIZE)
    return sheet


def _report_entry(finding: str, group: OutcomeGroup, example: Example) -> dict[str, Any]:
    y_true, y_pred = OUTCOMES[group.outcome]
    photo = resize(example.pixels, min(PAGE_SIDE, len(example.pixels)))
    return {
        "finding": finding,
        "outcome": group.outcome,
        "probability": example.probability,
        "decision": example.decision,
        "of": group.count,
        "photo": _base64_jpeg(photo),
        "heat": _encode_heatmap(example.heatmap),
        "digest": example.digest,
        "error": abs(y_true - example.probability),
        "mistake": y_true != y_pred,
    }


def _report_order(entry: dict[str, Any]) -> tuple[int, float]:
    """Sort mistakes before right answers, and the most confident of each first."""
    if entry["mistake"]:
        return 0, -entry["error"]
    return 1, entry["error"]


def _encode_heatmap(values: np.ndarray) -> str:
    """Return a heatmap as a grey JPEG in base64, or an empty text if the map is empty."""
    if not values.any():
        return ""
    grey = cv2.convertScaleAbs(values.clip(min=0), alpha=255)
    return _base64_jpeg(cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB))


def decode_heatmap(text: str) -> np.ndarray:
    """Return the values of a heatmap in gallery.json. Release 0.2.1 stored viridis, whose green rises as grey does."""
    if not text:
        return np.zeros((1, 1))
    return decode(base64.b64decode(text), GRID).pixels[..., 1] / 255


def _base64_jpeg(pixels: np.ndarray) -> str:
    return base64.b64encode(encode_jpeg(pixels)).decode()

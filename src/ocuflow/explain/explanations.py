"""Grading images and explaining each answer in one pass."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ocuflow.core.errors import OcuflowError
from ocuflow.core.parallel import parallel_map
from ocuflow.core.storage import fingerprint
from ocuflow.explain.explainer import Explainer
from ocuflow.explain.heatmaps import Box, peak_and_boxes
from ocuflow.explain.overlays import (
    colourise,
    encode_jpeg,
    is_overlay,
    on_original,
    overlay,
    overlay_jpeg,
    shrink_to_fit,
)
from ocuflow.inference.decoding.images import UnreadableImage, decode
from ocuflow.inference.files import HEATMAP_NAME
from ocuflow.inference.listing import as_text

if TYPE_CHECKING:
    from ocuflow.inference.model import ImageResult

OVERLAY_SIDE = 512
PAGE_SIDE = 384
PAGE_QUALITY = 70  # of its JPEGs
COLUMNS = {"image": str, "finding": str, "peak_x": "Int64", "peak_y": "Int64", "boxes": str, "heatmap": str}
EMPTY = "empty"
MAX_NAME_BYTES = 240  # a file's name may have 255


@dataclass
class Explanations:
    """Collects the heatmaps of the images that it reads: as overlay files, as columns of results, and for the page."""

    explainer: Explainer
    folder: Path | None  # for overlays
    for_page: bool
    rows: list[tuple[object, ...]] = field(default_factory=list)  # with the values of COLUMNS
    photos: dict[str, bytes] = field(default_factory=dict)  # for the page, by image
    heatmaps: dict[tuple[str, str], bytes] = field(default_factory=dict)  # likewise, by image and finding

    def read_all(self, files: Mapping[str, Path]) -> Iterator["ImageResult"]:
        """Return the model's result for each file, and keep its explanation under the file's key."""
        if self.folder:
            self.folder.mkdir(parents=True, exist_ok=True)
        return parallel_map(lambda image: self._read(image, files[image]), files)

    def add_to(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return a table of results with each row's peak, boxes and overlay file."""
        explained = pd.DataFrame(self.rows, columns=list(COLUMNS)).astype(COLUMNS)
        return table.merge(explained, how="left", on=["image", "finding"])

    def _read(self, image: str, path: Path) -> "ImageResult":
        result = self.explainer.model.read(path)
        if result.status == "unreadable":
            return result
        try:
            original = decode(path, OVERLAY_SIDE).pixels
        except UnreadableImage:  # the file has changed since it was read, and the answer stands without a picture
            return result
        if self.for_page:
            self.photos[image] = encode_jpeg(shrink_to_fit(original, PAGE_SIDE), PAGE_QUALITY)
        if result.status == "ok":
            self._explain(image, original, result)
        return result

    def _explain(self, image: str, original: np.ndarray, result: "ImageResult") -> None:
        assert result.framed is not None
        assert result.logits is not None
        card = self.explainer.card
        probabilities = card.calibration.probabilities(card.spec, result.logits[None])
        [y_pred] = card.calibration.predicted_labels(card.spec, probabilities)
        heatmaps = self.explainer(self.explainer.model.network_input(result.framed), result.activation_maps)
        for column, finding in enumerate(card.spec.findings):
            if finding in card.calibration.unjudged:
                continue
            peak, boxes = peak_and_boxes(heatmaps[column], result.framed)
            heatmap = on_original(heatmaps[column], result.framed)
            file = self._write_overlay(image, finding, original, heatmap)
            if self.for_page and y_pred[column] and peak and column in card.spec.abnormal:
                self.heatmaps[image, finding] = encode_jpeg(colourise(heatmap), PAGE_QUALITY)
            peak_x, peak_y = peak or (None, None)
            self.rows.append((image, finding, peak_x, peak_y, _format_boxes(boxes), file))

    def _write_overlay(self, image: str, finding: str, original: np.ndarray, heatmap: np.ndarray) -> str:
        """Return the path written, or an empty text if no overlays were asked for."""
        if not self.folder:
            return ""
        path = self.folder / overlay_name(image, finding)
        path.write_bytes(overlay_jpeg(overlay(original, heatmap)))
        return as_text(path)


def _format_boxes(boxes: list[Box]) -> str:
    if not boxes:
        return EMPTY
    return ";".join(f"{left} {top} {right} {bottom}" for left, top, right, bottom in boxes)


def overlay_name(image: str, finding: str) -> str:
    """Return a name with a digest, since folders hold images of one name and labels may differ only in punctuation."""
    words = f"{PurePosixPath(image).stem[:60]} {finding[:40]}"
    words = words.encode()[:MAX_NAME_BYTES].decode(errors="ignore")
    digest = fingerprint(image, finding)[:8]
    return re.sub(r"\W+", "_", f"{words} {digest}") + ".jpg"


def check_overlays(folder: Path, images: Iterable[str], findings: Sequence[str]) -> None:
    """Raise an `OcuflowError` if an overlay would replace a file that is not one."""
    if not folder.is_dir():
        return
    for name in sorted(_overlay_names(images, findings).intersection(os.listdir(folder))):
        if not is_overlay(folder / name):
            raise OcuflowError(
                f"--heatmaps: {as_text(folder / name)} exists, and ocuflow did not write it; choose another folder"
            )


def earlier_overlays(files: Mapping[str, Path], findings: Sequence[str]) -> list[str]:
    """Return the keys of those files that are overlays of the others. Releases up to 0.2.1 left no mark in them."""
    suspects = {image: path for image, path in files.items() if HEATMAP_NAME.search(path.name)}
    names = _overlay_names(files, findings) if suspects else set()
    return [image for image, path in suspects.items() if path.name in names and is_overlay(path)]


def _overlay_names(images: Iterable[str], findings: Sequence[str]) -> set[str]:
    return {overlay_name(image, finding) for image, finding in product(images, findings)}

"""Grading images and explaining each answer in one pass."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ocuflow.core.errors import OcuflowError
from ocuflow.core.parallel import parallel_map
from ocuflow.core.storage import fingerprint
from ocuflow.explain.explainer import Explainer
from ocuflow.explain.heatmaps import peak_and_boxes
from ocuflow.explain.overlays import colours, encode_jpeg, is_overlay, on_original, overlay, overlay_jpeg, shrink_to_fit
from ocuflow.inference.decoding.images import UnreadableImage, decode
from ocuflow.inference.files import HEATMAP_NAME
from ocuflow.inference.listing import as_text

if TYPE_CHECKING:
    from ocuflow.inference.model import ImageResult

OVERLAY_SIDE = 512
PAGE_SIDE = 384
COLUMNS = {"image": str, "finding": str, "peak_x": "Int64", "peak_y": "Int64", "boxes": str, "heatmap": str}
EMPTY = "empty"
MAX_NAME_BYTES = 240  # a file's name may have 255


@dataclass
class Explanations:
    explainer: Explainer
    folder: Path | None  # for overlays
    for_page: bool
    rows: list[tuple[object, ...]] = field(default_factory=list)
    photos: dict[str, bytes] = field(default_factory=dict)  # for the page, by image
    heatmaps: dict[tuple[str, str], bytes] = field(default_factory=dict)  # likewise, by image and finding

    def read_all(self, files: Mapping[str, Path]) -> Iterator["ImageResult"]:
        """Return a reading of each file, and keep its explanation under the file's key."""
        if self.folder:
            self.folder.mkdir(parents=True, exist_ok=True)
        return parallel_map(lambda image: self._read(image, files[image]), files)

    def add_to(self, table: pd.DataFrame) -> pd.DataFrame:
        found = pd.DataFrame(self.rows, columns=list(COLUMNS)).astype(COLUMNS)
        return table.merge(found, how="left", on=["image", "finding"])

    def _read(self, image: str, path: Path) -> "ImageResult":
        reading = self.explainer.model.read(path)
        if reading.status == "unreadable":
            return reading
        try:
            original = decode(path, OVERLAY_SIDE).pixels
        except UnreadableImage:  # an older model reads with its own code, and its answer stands without a picture
            return reading
        if self.for_page:
            self.photos[image] = encode_jpeg(shrink_to_fit(original, PAGE_SIDE), 70)
        if reading.status == "ok":
            self._explain(image, original, reading)
        return reading

    def _explain(self, image: str, original: np.ndarray, reading: "ImageResult") -> None:
        model = self.explainer.model
        card = self.explainer.card
        framed = reading.framed
        assert framed is not None
        assert reading.logits is not None
        probabilities = card.calibration.probabilities(card.spec, reading.logits[None])
        [calls] = card.calibration.predicted_labels(card.spec, probabilities)
        maps = self.explainer(model.network_input(framed), reading.activation_maps)
        for column, (finding, heat) in enumerate(zip(card.spec.findings, maps, strict=True)):
            if finding in card.calibration.unjudged:
                continue
            peak, boxes = peak_and_boxes(heat, framed)
            moved = on_original(heat, framed)
            file = ""
            if self.folder:
                target = self.folder / overlay_name(image, finding)
                target.write_bytes(overlay_jpeg(overlay(original, moved)))
                file = as_text(target)
            if self.for_page and calls[column] and peak and column in card.spec.marked:
                self.heatmaps[image, finding] = encode_jpeg(colours(moved), 70)
            listed = ";".join(" ".join(map(str, box)) for box in boxes) or EMPTY
            self.rows.append((image, finding, *(peak or (None, None)), listed, file))


def overlay_name(image: str, finding: str) -> str:
    """Return a name with a digest, since folders hold images of one name and labels may differ only in punctuation."""
    words = f"{PurePosixPath(image).stem[:60]} {finding[:40]}".encode()[:MAX_NAME_BYTES].decode(errors="ignore")
    return re.sub(r"\W+", "_", f"{words} {fingerprint(image, finding)[:8]}") + ".jpg"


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
    return {overlay_name(image, finding) for image in images for finding in findings}

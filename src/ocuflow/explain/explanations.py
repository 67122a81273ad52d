"""Grading images and explaining each answer in one pass."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

import pandas as pd

from ocuflow.core.errors import OcuflowError
from ocuflow.core.parallel import parallel_map
from ocuflow.core.storage import fingerprint
from ocuflow.data.archives import file_stamp
from ocuflow.explain.explainer import Explainer
from ocuflow.explain.heatmaps import Box, peak_and_boxes
from ocuflow.explain.overlays import Heatmap, is_overlay, overlay, overlay_jpeg
from ocuflow.inference.decoding.images import UnreadableImage, decode
from ocuflow.inference.files import HEATMAP_NAME
from ocuflow.inference.listing import as_text

if TYPE_CHECKING:
    from ocuflow.inference.model import ImageResult

OVERLAY_SIDE = 512
COLUMNS = {"image": str, "finding": str, "peak_x": "Int64", "peak_y": "Int64", "boxes": str, "heatmap": str}
EMPTY = "empty"
MAX_NAME_BYTES = 240  # a file's name may have 255


@dataclass(frozen=True)
class GradedFile:
    """What a page needs to show an image."""

    path: Path
    stamp: str  # from before it was graded
    heatmaps: dict[str, Heatmap]  # by finding


@dataclass
class Explanations:
    """Collects the heatmaps of the images that it reads: as overlay files, as columns of results, and for the page."""

    explainer: Explainer
    folder: Path | None  # for overlays
    for_page: bool
    rows: list[tuple[object, ...]] = field(default_factory=list)  # with the values of COLUMNS
    files: dict[str, GradedFile] = field(default_factory=dict)  # for the page, by image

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
        stamp = file_stamp(path)
        result = self.explainer.model.read(path)
        if result.status == "unreadable":
            return result
        heatmaps = self._explain(image, path, result) if result.status == "ok" else {}
        if self.for_page:
            self.files[image] = GradedFile(path, stamp, heatmaps)
        return result

    def _explain(self, image: str, path: Path, result: "ImageResult") -> dict[str, Heatmap]:
        """Add an image's rows, write its overlays, and return its heatmaps by finding."""
        assert result.framed is not None
        card = self.explainer.card
        maps = self.explainer(self.explainer.model.network_input(result.framed), result.activation_maps)
        heatmaps = {}
        for finding, values in zip(card.spec.findings, maps, strict=True):
            if finding not in card.calibration.unjudged:
                heatmaps[finding] = Heatmap.on_original(values, result.framed)

        overlays = self._write_overlays(image, path, heatmaps)
        for finding, heatmap in heatmaps.items():
            peak, boxes = peak_and_boxes(heatmap.values, result.framed)
            peak_x, peak_y = peak or (None, None)
            self.rows.append((image, finding, peak_x, peak_y, _format_boxes(boxes), overlays.get(finding, "")))
        return heatmaps

    def _write_overlays(self, image: str, path: Path, heatmaps: Mapping[str, Heatmap]) -> dict[str, str]:
        """Return the paths written, by finding. There are none if no overlays were asked for."""
        if not self.folder:
            return {}
        try:
            original = decode(path, OVERLAY_SIDE).pixels
        except UnreadableImage:  # the file has changed since it was read, and the answer stands without a picture
            return {}
        written = {}
        for finding, heatmap in heatmaps.items():
            target = self.folder / overlay_name(image, finding)
            target.write_bytes(overlay_jpeg(overlay(original, heatmap)))
            written[finding] = as_text(target)
        return written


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

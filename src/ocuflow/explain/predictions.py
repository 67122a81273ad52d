"""Grading images and explaining each answer in one pass."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from ocuflow.explain.explainer import Explainer
from ocuflow.explain.heat import places
from ocuflow.explain.overlays import colours, fitted, jpeg, on_original, overlay
from ocuflow.runtime.images import decode
from ocuflow.runtime.parallel import parallel_map
from ocuflow.storage import fingerprint

if TYPE_CHECKING:
    from ocuflow.runtime.model import Reading

OVERLAY_SIDE = 512
PAGE_SIDE = 384
COLUMNS = {"image": str, "finding": str, "peak_x": "Int64", "peak_y": "Int64", "boxes": str, "heatmap": str}
EMPTY = "empty"


@dataclass
class Explanations:
    explainer: Explainer
    folder: Path | None  # for overlays
    for_page: bool
    rows: list[tuple[object, ...]] = field(default_factory=list)
    photos: dict[str, bytes] = field(default_factory=dict)  # for the page, by image
    heats: dict[tuple[str, str], bytes] = field(default_factory=dict)  # likewise, by image and finding

    def read_all(self, images: Sequence[Path]) -> Iterator["Reading"]:
        if self.folder:
            self.folder.mkdir(parents=True, exist_ok=True)
        return parallel_map(self._read, images)

    def add_to(self, table: pd.DataFrame) -> pd.DataFrame:
        found = pd.DataFrame(self.rows, columns=list(COLUMNS)).astype(COLUMNS)
        return table.merge(found, how="left", on=["image", "finding"])

    def _read(self, image: Path) -> "Reading":
        model, card = self.explainer.model, self.explainer.card
        reading = model.read(image)
        if reading.status == "unreadable":
            return reading
        original = decode(image, OVERLAY_SIDE).pixels
        if self.for_page:
            self.photos[str(image)] = jpeg(fitted(original, PAGE_SIDE), 70)
        if reading.status != "ok" or reading.logits is None:
            return reading
        framed, evidence = (reading.framed, reading.evidence) if card.format > 1 else (model.frame(image), ())
        assert framed is not None
        calls = card.calibration.calls(
            card.question, card.calibration.probabilities(card.question, reading.logits[None])
        )
        maps = self.explainer(model.network_input(framed), evidence)
        for column, (finding, heat) in enumerate(zip(card.question.findings, maps, strict=True)):
            (peak, boxes), moved, file = places(heat, framed), on_original(heat, framed), ""
            if self.folder:
                # Folders hold images of one name, and two labels can differ only in punctuation.
                name = f"{image.stem[:60]} {finding[:40]} {fingerprint(str(image), finding)[:8]}"
                (path := self.folder / (re.sub(r"\W+", "_", name) + ".jpg")).write_bytes(jpeg(overlay(original, moved)))
                file = str(path)
            if self.for_page and calls[0, column] and peak and column in card.question.marked:
                self.heats[str(image), finding] = jpeg(colours(moved), 70)
            listed = ";".join(" ".join(map(str, box)) for box in boxes) or EMPTY
            self.rows.append((str(image), finding, *(peak or (None, None)), listed, file))
        return reading

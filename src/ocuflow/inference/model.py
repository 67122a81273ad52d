"""A packaged model: files in, a table of findings out."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from ocuflow.core.parallel import parallel_map
from ocuflow.inference.card import Card
from ocuflow.inference.decoding.images import ImageSource, UnreadableImage
from ocuflow.inference.listing import AnyPath, as_text, find_files
from ocuflow.inference.network import Network
from ocuflow.inference.preprocessing import Framed, resize
from ocuflow.inference.quality import assess

COLUMNS = {
    "image": "string",
    "status": "string",
    "finding": "string",
    "probability": "float64",
    "positive": "boolean",
    "model": "string",
    "threshold": "float64",
    "reason": "string",
    "caveat": "string",
}
UNJUDGED = "the model cannot judge this finding"


@dataclass(frozen=True)
class ImageResult:
    status: str
    reason: str = ""
    logits: np.ndarray | None = None
    activation_maps: tuple[np.ndarray, ...] = ()
    framed: Framed | None = None


class Model:
    def __init__(self, folder: Path, name: str | None = None) -> None:
        self.folder, self.card = folder, Card.read(folder)
        self.name = name or f"{self.card.task}@{self.card.run}"
        self.network = Network(folder / "network.onnx")

    def predict(self, paths: AnyPath | Iterable[AnyPath]) -> pd.DataFrame:
        """Return a row per image and finding, and one with a reason for each file that was not graded.

        The table's `attrs["skipped"]` counts the files that are surely no pictures to grade, and have no row.
        """
        listing = find_files(paths)
        table = self.table([as_text(file) for file in listing.files], self.read_all(listing.files))
        table.attrs["skipped"] = len(listing.skipped)
        return table

    def frame(self, source: ImageSource) -> Framed:
        return self.card.preprocessing.frame(source)

    def network_input(self, framed: Framed) -> np.ndarray:
        return resize(self.card.preprocessing.enhance(framed.pixels), self.card.image_size)

    def read(self, source: ImageSource) -> ImageResult:
        try:
            framed = self.frame(source)
        except UnreadableImage as error:
            return ImageResult("unreadable", str(error))
        refusal = assess(framed.pixels, self.card.preprocessing.modality).refusal(self.card.traits)
        return ImageResult(
            "ungradable" if refusal else "ok", refusal, *self.network(self.network_input(framed)), framed
        )

    def read_all(self, sources: Iterable[ImageSource]) -> Iterator[ImageResult]:
        return parallel_map(self.read, sources)

    def table(self, names: Sequence[str], readings: Iterable[ImageResult]) -> pd.DataFrame:
        caveat = " ".join((*self.card.caveats, *self.card.calibration.caveats))
        rows: list[dict[str, object]] = []
        for name, reading in zip(names, readings, strict=True):
            row = {"image": name, "status": reading.status, "model": self.name, "caveat": caveat}
            if reading.status != "ok" or reading.logits is None:
                rows.append({**row, "reason": reading.reason})
            else:
                rows += [{**row, **answer} for answer in self._answers(reading.logits)]
        return pd.DataFrame(rows, columns=list(COLUMNS)).astype(COLUMNS)

    def _answers(self, logits: np.ndarray) -> Iterator[dict[str, object]]:
        """Yield an image's cells for each finding. One that the model cannot judge is neither positive nor negative."""
        spec = self.card.spec
        calibration = self.card.calibration
        probabilities = calibration.probabilities(spec, logits[None])
        calls = calibration.predicted_labels(spec, probabilities)
        for column, finding in enumerate(spec.findings):
            if finding in calibration.unjudged:
                yield {"finding": finding, "reason": UNJUDGED}
                continue
            yield {
                "finding": finding,
                "probability": probabilities[0, column],
                "positive": calls[0, column],
                "threshold": calibration.thresholds[column],
                "reason": "",
            }

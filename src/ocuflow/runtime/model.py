"""A packaged model: files in, a table of findings out."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from .card import Card
from .files import list_images
from .images import ImageSource, UnreadableImage
from .network import Network
from .parallel import parallel_map
from .preprocessing import Framed, resize
from .quality import assess

AnyPath: TypeAlias = str | os.PathLike[str]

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


@dataclass(frozen=True)
class Reading:
    status: str
    reason: str = ""
    logits: np.ndarray | None = None
    evidence: tuple[np.ndarray, ...] = ()
    framed: Framed | None = None


class Model:
    def __init__(self, folder: Path, name: str | None = None) -> None:
        self.folder, self.card = folder, Card.read(folder)
        self.name = name or f"{self.card.task}@{self.card.run}"
        self.network = Network(folder / "network.onnx")

    def predict(self, paths: AnyPath | Iterable[AnyPath]) -> pd.DataFrame:
        """A row per image and finding, for files and for all images in folders."""
        images = expand(paths)
        return self.table([str(image) for image in images], self.read_all(images))

    def frame(self, source: ImageSource) -> Framed:
        return self.card.preprocessing.frame(source)

    def network_input(self, framed: Framed) -> np.ndarray:
        return resize(self.card.preprocessing.enhance(framed.pixels), self.card.image_size)

    def read(self, source: ImageSource) -> Reading:
        try:
            framed = self.frame(source)
        except UnreadableImage as error:
            return Reading("unreadable", str(error))
        refusal = assess(framed.pixels, self.card.preprocessing.modality).refusal(self.card.traits)
        return Reading("ungradable" if refusal else "ok", refusal, *self.network(self.network_input(framed)), framed)

    def read_all(self, sources: Iterable[ImageSource]) -> Iterator[Reading]:
        return parallel_map(self.read, sources)

    def table(self, names: Sequence[str], readings: Iterable[Reading]) -> pd.DataFrame:
        question, calibration = self.card.question, self.card.calibration
        rows: list[dict[str, object]] = []
        for name, reading in zip(names, readings, strict=True):
            row = {"image": name, "status": reading.status, "model": self.name, "caveat": " ".join(self.card.caveats)}
            if reading.status != "ok" or reading.logits is None:
                rows.append(row | {"reason": reading.reason})
                continue
            probabilities = calibration.probabilities(question, reading.logits[None])
            answers = question.findings, probabilities[0], calibration.calls(question, probabilities)[0]
            rows += [
                row | {"finding": finding, "probability": p, "positive": call, "threshold": threshold, "reason": ""}
                for finding, p, call, threshold in zip(*answers, calibration.thresholds, strict=True)
            ]
        return pd.DataFrame(rows, columns=list(COLUMNS)).astype(COLUMNS)


def expand(paths: AnyPath | Iterable[AnyPath]) -> list[Path]:
    """Each file once, a folder standing for the images below it."""
    images: list[Path] = []
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        images += [path / name for name in list_images(path)] if path.is_dir() else [path]
    return list(dict.fromkeys(images))

"""A packaged model: images in, a table of findings out."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from ocuflow.core.parallel import parallel_map
from ocuflow.inference.card import Card
from ocuflow.inference.decoding.images import ImageSource, UnreadableImage
from ocuflow.inference.listing import Images, find_images
from ocuflow.inference.network import Network
from ocuflow.inference.package import CARD, NETWORK, InvalidPackage, Registration, is_edited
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
EDITED = "Edited: this model's settings or network have been changed, so its test results do not apply."


@dataclass(frozen=True)
class ImageResult:
    """What a model made of one image. An ungradable image has logits too; an unreadable one has none."""

    status: str
    reason: str = ""
    logits: np.ndarray | None = None
    activation_maps: tuple[np.ndarray, ...] = ()
    framed: Framed | None = None


class Model:
    """The model in a package's folder. Unless given a `name`, it answers under the one that it was registered with."""

    def __init__(self, folder: Path, name: str | None = None) -> None:
        self.folder = folder
        self.card = Card.read(folder)
        self.network = Network(folder / NETWORK)
        self.name = name or _own_name(folder, self.card)
        if is_edited(folder, self.network.digest):
            self.name += " (edited)"
            self.card = replace(self.card, caveats=(EDITED, *self.card.caveats))

    def predict(self, paths: Images) -> pd.DataFrame:
        """Return a row per image and finding, and one with a reason for each image that was not graded.

        `paths` is a file, a folder, an array, a PIL image or a file's contents, or several of these.
        The table's `attrs["skipped"]` counts the files that are surely no pictures to grade, and have no row.
        """
        found = find_images(paths)
        table = self.table(found.names, self.read_all(found.sources))
        table.attrs["skipped"] = found.skipped
        return table

    def frame(self, source: ImageSource) -> Framed:
        return self.card.preprocessing.frame(source)

    def network_input(self, framed: Framed) -> np.ndarray:
        return resize(self.card.preprocessing.enhance(framed.pixels), self.card.image_size)

    def read(self, source: ImageSource) -> ImageResult:
        """Return the status of one image, and the network's output for it."""
        try:
            framed = self.frame(source)
        except UnreadableImage as error:
            return ImageResult("unreadable", str(error))
        refusal = assess(framed.pixels, self.card.preprocessing.modality).refusal(self.card.traits)
        logits, activation_maps = self.network(self.network_input(framed))
        if logits.shape != (self.card.outputs,):
            problem = f"expected {self.card.outputs} logits, as {CARD} says, found {logits.size}"
            raise InvalidPackage(self.network.path, problem)
        status = "ungradable" if refusal else "ok"
        return ImageResult(status, refusal, logits, activation_maps, framed)

    def read_all(self, sources: Iterable[ImageSource]) -> Iterator[ImageResult]:
        return parallel_map(self.read, sources)

    def table(self, names: Sequence[str], results: Iterable[ImageResult]) -> pd.DataFrame:
        """Return the rows of results.csv for the images with these names."""
        caveat = " ".join((*self.card.caveats, *self.card.calibration.caveats))
        rows: list[dict[str, object]] = []
        for name, result in zip(names, results, strict=True):
            row = {"image": name, "status": result.status, "model": self.name, "caveat": caveat}
            if result.status != "ok" or result.logits is None:
                rows.append({**row, "reason": result.reason})
            else:
                rows += [{**row, **cells} for cells in self._cells_by_finding(result.logits)]
        return pd.DataFrame(rows, columns=list(COLUMNS)).astype(COLUMNS)

    def _cells_by_finding(self, logits: np.ndarray) -> Iterator[dict[str, object]]:
        """Yield an image's cells for each finding. One that the model cannot judge is neither positive nor negative."""
        spec = self.card.spec
        calibration = self.card.calibration
        probabilities = calibration.probabilities(spec, logits[None])
        y_pred = calibration.predicted_labels(spec, probabilities)
        for column, finding in enumerate(spec.findings):
            if finding in calibration.unjudged:
                yield {"finding": finding, "reason": UNJUDGED}
                continue
            yield {
                "finding": finding,
                "probability": probabilities[0, column],
                "positive": y_pred[0, column],
                "threshold": calibration.thresholds[column],
                "reason": "",
            }


def _own_name(folder: Path, card: Card) -> str:
    """Return `TASK/version`, or `TASK@run` for a package that has no number yet."""
    registration = Registration.read(folder)
    return registration.name if registration else f"{card.task}@{card.run}"

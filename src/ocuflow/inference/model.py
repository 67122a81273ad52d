"""A packaged model: images in, a table of findings and decisions out."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from ocuflow.core.parallel import parallel_map
from ocuflow.inference.cameras import SIGNATURE_LENGTH, camera_signature
from ocuflow.inference.card import Card
from ocuflow.inference.decisions import BEHIND_LENS, RETAKE, REVIEW, decide, image_probabilities, photo_grade
from ocuflow.inference.decoding.images import ImageSource, UnreadableImage
from ocuflow.inference.familiarity import UNFAMILIAR, is_familiar, thresholds_for
from ocuflow.inference.listing import Images, find_images
from ocuflow.inference.network import Network
from ocuflow.inference.package import CARD, NETWORK, InvalidPackage, Registration, is_edited
from ocuflow.inference.photo_quality import PhotoQuality, assess_photo
from ocuflow.inference.preprocessing import Framed, resize
from ocuflow.inference.refusal import assess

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
    "decision": "string",
    "quality": "float64",
    "risk": "float64",
    "predicted": "boolean",
    "familiar": "boolean",
}
UNJUDGED = "the model cannot judge this finding"
EDITED = "Edited: this model's settings or network have been changed, so its test results do not apply."

NetworkOutput = tuple[np.ndarray, tuple[np.ndarray, ...]]  # logits and activation maps


@dataclass(frozen=True)
class ImageResult:
    """What a model made of one image. An ungradable image has logits too; an unreadable one has none."""

    status: str
    reason: str = ""
    logits: np.ndarray | None = None
    activation_maps: tuple[np.ndarray, ...] = ()
    framed: Framed | None = None
    quality: PhotoQuality | None = None
    signature: np.ndarray | None = None  # of its camera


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
        """Return the status and quality of one image, and the network's output for it."""
        return self.read_with(self.network, source)

    def read_with(self, network: Callable[[np.ndarray], NetworkOutput], source: ImageSource) -> ImageResult:
        try:
            framed = self.frame(source)
        except UnreadableImage as error:
            return ImageResult("unreadable", str(error))
        card = self.card
        logits, activation_maps = network(self.network_input(framed))
        if logits.shape != (card.outputs,):
            problem = f"expected {card.outputs} logits, as {CARD} says, found {logits.size}"
            raise InvalidPackage(self.network.path, problem)
        modality = card.preprocessing.modality
        quality = assess_photo(framed, modality, card.image_size, card.traits)
        refusal = assess(framed.thumbnail, modality).refusal(card.traits)
        signature = camera_signature(framed, modality)
        if not refusal:
            return ImageResult("ok", "", logits, activation_maps, framed, quality, signature)
        quality = PhotoQuality(0.0, (refusal, *quality.reasons))  # a bleached or half-covered fundus may be refused
        return ImageResult("ungradable", refusal, logits, activation_maps, framed, quality, signature)

    def read_all(self, sources: Iterable[ImageSource]) -> Iterator[ImageResult]:
        return parallel_map(self.read, sources)

    def table(self, names: Sequence[str], results: Iterable[ImageResult]) -> pd.DataFrame:
        """Return the rows of results.csv for the images with these names."""
        caveat = " ".join((*self.card.caveats, *self.card.calibration.caveats))
        images = []
        for name, result in zip(names, results, strict=True):
            quality = result.quality
            images.append(
                {
                    "image": name,
                    "status": result.status,
                    "reason": "; ".join(quality.reasons) if quality else result.reason,
                    "quality": quality.score if quality else np.nan,
                    "photo": photo_grade(quality) if quality else "",
                    "logits": result.logits,
                    "signature": result.signature,
                }
            )
        by_image = pd.DataFrame(
            images, columns=["image", "status", "reason", "quality", "photo", "logits", "signature"]
        )
        is_graded = by_image.status == "ok"
        parts = [by_image[~is_graded].assign(decision=RETAKE), self._rows_by_finding(by_image[is_graded])]
        table = pd.concat(parts).sort_index(kind="stable", ignore_index=True).assign(model=self.name, caveat=caveat)
        return table[list(COLUMNS)].astype(COLUMNS)

    def _rows_by_finding(self, images: pd.DataFrame) -> pd.DataFrame:
        """Return each graded image's row once for each finding, with the answers.

        A finding that the model cannot judge, or that an opaque lens hides, is neither positive nor negative.
        """
        spec = self.card.spec
        calibration = self.card.calibration
        logits = np.array(images.logits.tolist()).reshape(-1, self.card.outputs)
        photos = images.photo.to_numpy()
        familiar = is_familiar(calibration, np.array(images.signature.tolist()).reshape(-1, SIGNATURE_LENGTH))
        probabilities = image_probabilities(spec, calibration, logits, photos)
        decisions = decide(spec, calibration, probabilities, photos, familiar)

        width = len(spec.findings)
        answers = images.assign(decision=decisions.decision, risk=decisions.risk, familiar=familiar)
        rows = answers.loc[images.index.repeat(width)]
        unjudged = np.tile(~calibration.judged(spec), len(images))
        hidden = decisions.hidden.ravel()
        cases = [rows.decision == RETAKE, unjudged, hidden, (rows.decision == REVIEW) & ~rows.familiar]
        return rows.assign(
            finding=np.tile(spec.findings, len(images)),
            probability=np.where(unjudged, np.nan, probabilities.ravel()),
            threshold=np.where(unjudged, np.nan, thresholds_for(calibration, familiar).ravel()),
            positive=pd.arrays.BooleanArray(decisions.positive.ravel(), mask=unjudged | hidden),
            predicted=pd.arrays.BooleanArray(decisions.predicted.ravel(), mask=unjudged | hidden),
            reason=np.select(cases, [rows.reason, UNJUDGED, BEHIND_LENS, UNFAMILIAR], ""),
        )


def _own_name(folder: Path, card: Card) -> str:
    """Return `TASK/version`, or `TASK@run` for a package that has no number yet."""
    registration = Registration.read(folder)
    return registration.name if registration else f"{card.task}@{card.run}"

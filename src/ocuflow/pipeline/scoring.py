"""Scoring labelled images with a model, by the path that `predict` uses."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from ocuflow.core.behaviour import behaviour
from ocuflow.core.console import progress
from ocuflow.core.errors import OcuflowError
from ocuflow.core.frames import cached_rows
from ocuflow.core.storage import fingerprint
from ocuflow.data.archives import locate
from ocuflow.data.digests import content_digests
from ocuflow.data.manifest import UNREADABLE
from ocuflow.data.targets import targets_of
from ocuflow.evaluation.predictions import Predictions
from ocuflow.inference.accelerated import AcceleratedModel
from ocuflow.inference.cameras import SIGNATURE_LENGTH
from ocuflow.inference.decisions import POOR, photo_grade
from ocuflow.inference.model import Model
from ocuflow.pipeline.image_sets import ImageSet


def predict_images(model: Model, image_set: ImageSet, cache: Path | None) -> Predictions:
    """Return what `predict` answers for each image, refused ones included.

    `cache` is a folder, with which a picture passes through a network once, whichever stage or command asks.
    """
    card = model.card
    images = image_set.images
    status = np.full(len(images), UNREADABLE, object)
    logits = np.full((len(images), card.outputs), np.nan)
    quality = np.full(len(images), np.nan)
    photos = np.full(len(images), POOR, object)
    signatures = np.full((len(images), SIGNATURE_LENGTH), np.nan)

    readable = (images.digest != "").to_numpy()  # a manifest has no digest for a file that cannot be decoded
    if readable.any():
        read = partial(_read_images, model, image_set.root, cache)
        if cache:
            results = cached_rows(_cache_file(model, cache), images[readable], read)
        else:
            results = pd.DataFrame(read(images[readable]))
        status[readable] = results.status
        logits[readable] = results.logits.tolist()
        quality[readable] = results.quality
        photos[readable] = results.photo
        signatures[readable] = results.signature.tolist()

    y_true = targets_of(images, card.spec)
    readings = logits, status, quality, photos, signatures
    return Predictions.from_logits(card.spec, card.calibration, images, y_true, *readings)


def cache_logits(model: Model, predictions: Predictions, cache: Path) -> None:
    """Save logits that are known without running `model`, as a blend's are, for `predict_images` to find."""
    columns = {
        "status": predictions.status,
        "logits": list(predictions.logits.astype(np.float32)),
        "quality": predictions.quality,
        "photo": predictions.photos,
        "signature": list(predictions.signatures.astype(np.float32)),
    }
    known = predictions.images.assign(**columns)
    cached_rows(_cache_file(model, cache), known, lambda new: new[list(columns)].to_dict("records"))


def _cache_file(model: Model, cache: Path) -> Path:
    """Return a file named by all that decides a status, quality and logits. Calibration does not, so shares use it."""
    card = model.card
    settings = card.preprocessing, card.image_size, card.traits, card.outputs
    key = fingerprint(model.network.digest, settings, behaviour(Model.read, photo_grade))
    if isinstance(model, AcceleratedModel):  # no gate may read a GPU's logits, which suit only this calibration
        key = fingerprint(key, card.calibration, behaviour(AcceleratedModel))
    return cache / "predictions" / f"{key}.parquet"


def _read_images(model: Model, root: Path, cache: Path | None, images: pd.DataFrame) -> Iterator[dict[str, object]]:
    """Yield each image's status, quality, logits and camera signature."""
    # Results are kept by digest, so a file that has changed must not be scored as the one that it replaced.
    digests = content_digests(root, images.image)
    changed = images.image[images.image.map(digests) != images.digest]
    if len(changed):
        raise OcuflowError(
            f"{root / changed.iloc[0]} is missing, or has changed since it was validated; "
            "run `dvc repro` or `dvc pull` first"
        )

    if cache:
        from ocuflow.features.graphs import with_feature_cache  # ONNX is slow to import

        model = with_feature_cache(model, cache)
    results = model.read_all(locate(root, image) for image in images.image)
    for result, image in zip(progress(results, f"Scoring {model.name}", len(images)), images.image, strict=True):
        # It was decoded before, so the cause of a failure may pass, and must not be cached.
        if result.logits is None or result.quality is None:
            raise OcuflowError(f"{root / image}: {result.reason}")
        yield {
            "status": result.status,
            "logits": result.logits.astype(np.float32),
            "quality": result.quality.score,
            "photo": photo_grade(result.quality),
            "signature": result.signature,
        }

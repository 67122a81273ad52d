"""Sorting pictures into sources: those of one site and one camera.

These are not the `sources:` of params.yaml, which are a task's further datasets.
"""

from collections import Counter

import numpy as np
import pandas as pd

from ocuflow.inference.cameras import describe

RADIUS = 0.6  # around a camera's typical signature
MIN_IMAGES = 5  # of a camera
COMMON_SIZE = 0.1  # as a share of a camera's images
MAX_CAMERAS = 40
SAMPLE = 600  # signatures among which the next camera is sought
UNCLEAR = "unclear outline"  # the camera of a picture that is like few others, often because it is very dark


def find_cameras(signatures: np.ndarray, modality: str) -> np.ndarray:
    """Return the name of each signature's camera, whatever the order of the rows. A row of NaN gets "".

    A name describes the camera, so it stays as a dataset grows, and is the same in another dataset.
    """
    is_known = ~np.isnan(signatures).any(axis=1)
    known = signatures[is_known]
    centres = _centres(known)
    names = []
    repeats: Counter[str] = Counter()
    for centre in centres:
        name = describe(centre, modality)
        repeats[name] += 1
        names.append(name if repeats[name] == 1 else f"{name} ({repeats[name]})")

    distances = [np.linalg.norm(known - centre, axis=1) for centre in centres]
    nearest = np.argmin([*distances, np.full(len(known), RADIUS)], axis=0)
    cameras = np.full(len(signatures), "", object)
    cameras[is_known] = np.array([*names, UNCLEAR], object)[nearest]
    return cameras


def name_sources(images: pd.DataFrame, cameras: np.ndarray) -> pd.Series:
    """Return each image's source: the `site` and `camera` that it states, if any, and what `find_cameras` gave.

    A camera with several common values of `width` and `height` is a source for each.
    """
    stated = images.reindex(columns=["site", "camera", "width", "height"], fill_value="").astype(str)
    cameras = _split_by_size(pd.Series(cameras, images.index, dtype=str), stated.width + "x" + stated.height)
    names = [" / ".join(filter(None, parts)) for parts in zip(stated.site, stated.camera, cameras, strict=True)]
    return pd.Series(names, images.index, dtype=str)


def _split_by_size(cameras: pd.Series, sizes: pd.Series) -> np.ndarray:
    """Return the cameras' names, with the file's size where that is too near another for a signature to tell."""
    counts = sizes.groupby([cameras, sizes]).transform("size")
    is_common = (counts >= MIN_IMAGES) & (counts >= COMMON_SIZE * sizes.groupby(cameras).transform("size"))
    is_split = is_common & (sizes.where(is_common).groupby(cameras).transform("nunique") > 1) & (cameras != UNCLEAR)
    return cameras.mask(is_split, cameras + ", " + sizes).to_numpy()


def _centres(signatures: np.ndarray) -> list[np.ndarray]:
    """Return the typical signature of each camera: the densest spot, then the densest of the rest, and so on."""
    needed = min(MIN_IMAGES, len(signatures))
    rest = signatures[np.lexsort(signatures.T)].astype(float)
    centres: list[np.ndarray] = []
    while len(rest) and len(centres) < MAX_CAMERAS:
        sample = rest[:: -(-len(rest) // SAMPLE)]
        lengths = (sample**2).sum(axis=1)
        is_near = lengths[:, None] + lengths - 2 * sample @ sample.T < (RADIUS / 2) ** 2
        centre = np.median(sample[is_near[is_near.sum(axis=1).argmax()]], axis=0)
        is_member = np.linalg.norm(rest - centre, axis=1) < RADIUS
        if is_member.sum() < needed:
            break
        centres.append(centre)
        rest = rest[~is_member]
    return centres

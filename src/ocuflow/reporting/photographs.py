"""Photographs for a page: a preview of each, and every pixel either inside the page or in a folder beside it."""

import hashlib
import io
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self
from urllib.parse import quote

import cv2
import numpy as np
from PIL import ExifTags, Image

from ocuflow.core.console import progress
from ocuflow.core.parallel import parallel_map
from ocuflow.core.storage import atomic
from ocuflow.data.archives import file_stamp
from ocuflow.explain.explanations import GradedFile
from ocuflow.explain.overlays import Heatmap, Level, encode_jpeg, marked, shrink_to_fit
from ocuflow.inference.decoding.images import UnreadableImage, decode
from ocuflow.inference.decoding.limits import MAX_PIXELS
from ocuflow.inference.files import file_kind

PREVIEW_SIDE = 384
PREVIEW_QUALITY = 70
FULL_QUALITY = 92
MAX_EMBEDDED_BYTES = 60_000_000  # of full-size photographs in one page, where they take a third more
COPY_NAME = re.compile(r"[0-9a-f]{16}_[0-9a-f]{8}\.jpg")
DRAWING_SIDE = 4000  # units across a heatmap's SVG, as its viewBox says


@dataclass(frozen=True)
class Photograph:
    """The picture at full size is in `embedded` or at `link`. With neither, the preview is all that there is."""

    preview: bytes
    size: tuple[int, int]  # the original's width and height
    embedded: bytes = b""
    link: str = ""  # relative to the page

    @classmethod
    def of_jpeg(cls, content: bytes) -> Self:
        """Return a photograph of which nothing is known but this copy."""
        return cls(content, Image.open(io.BytesIO(content)).size)


def gather_photographs(files: Mapping[str, GradedFile], folder: Path | None) -> dict[str, Photograph]:
    """Return the photograph of each file that is still as it was graded.

    If they are too large for one page, all are copied into `folder`. Without one, the first to fit stay at full size.
    """
    photographs = {}
    total = 0
    loaded = progress(parallel_map(_load, files.values()), "Writing the page", len(files))
    for image, photograph in zip(files, loaded, strict=True):
        if photograph is None:
            continue
        total += len(photograph.embedded)
        photographs[image] = photograph if total <= MAX_EMBEDDED_BYTES else _moved_out(photograph, folder)
    if folder and total > MAX_EMBEDDED_BYTES:
        for image, photograph in photographs.items():
            if photograph.embedded:
                photographs[image] = _moved_out(photograph, folder)
    return photographs


def remove_unused_copies(folder: Path, photographs: Collection[Photograph]) -> None:
    """Remove the copies that an earlier page of the same name used, and the folder if that leaves it empty."""
    used = {photograph.link.rpartition("/")[2] for photograph in photographs}
    copies = [path for path in folder.glob("*.jpg") if COPY_NAME.fullmatch(path.name)]
    unused = [path for path in copies if path.name not in used and file_kind(path) == "other"]
    for path in unused:
        path.unlink()
    if unused and not folder.is_symlink() and not any(folder.iterdir()):
        folder.rmdir()


def svg_paths(heatmap: Heatmap) -> dict[Level, str]:
    """Return the SVG path of each of a heatmap's contours."""
    paths = {}
    for level, lines in heatmap.contours().items():
        parts = []
        for line in lines:
            steps = np.diff(np.round(line * DRAWING_SIDE).astype(int), axis=0, prepend=0)
            start, *rest = [f"{x} {y}" for x, y in steps.tolist()]
            parts.append(f"M{start}l{' '.join(rest) or '0 0'}z")
        paths[level] = "".join(parts)
    return paths


def for_browser(content: bytes) -> bytes:
    """Return a JPEG with all of an image file's pixels, which a browser shows as the model saw them."""
    return content if _is_plain_jpeg(content) else encode_jpeg(decode(content, MAX_PIXELS).pixels, FULL_QUALITY)


def _load(file: GradedFile) -> Photograph | None:
    """Return None for a file that has changed, since it may now hold somebody else's eye."""
    try:
        content = file.path.read_bytes()
        is_shown_as_it_is = _is_plain_jpeg(content)
        decoded = decode(content, PREVIEW_SIDE if is_shown_as_it_is else MAX_PIXELS)
    except (OSError, UnreadableImage):
        return None
    if file_stamp(file.path) != file.stamp:
        return None
    preview = encode_jpeg(shrink_to_fit(_thinned(decoded.pixels), PREVIEW_SIDE), PREVIEW_QUALITY)
    full = content if is_shown_as_it_is else encode_jpeg(decoded.pixels, FULL_QUALITY)
    return Photograph(preview, decoded.size, full)


def _thinned(pixels: np.ndarray) -> np.ndarray:
    """Return a large picture at twice the preview's size. To average all its pixels would take many times as long."""
    scale = 2 * PREVIEW_SIDE / max(pixels.shape[:2])
    return cv2.resize(pixels, None, fx=scale, fy=scale) if scale < 0.5 else pixels


def _is_plain_jpeg(content: bytes) -> bool:
    """Return whether a browser shows these bytes as the model saw them."""
    try:
        image = Image.open(io.BytesIO(content), formats=["JPEG"])
        is_upright = image.getexif().get(ExifTags.Base.Orientation, 1) == 1
    except Exception:  # parsers raise many types on damaged input
        return False
    is_lossy = bool(getattr(image, "quantization", None))
    return is_lossy and is_upright and image.mode in ("RGB", "L")


def _moved_out(photograph: Photograph, folder: Path | None) -> Photograph:
    """Return the photograph with a link in place of its pixels, which are dropped if there is no folder."""
    if folder is None:
        return replace(photograph, embedded=b"")
    # Named by its content, so that an older page can never show a newer patient's eye.
    digest = hashlib.sha256(photograph.embedded).hexdigest()
    name = f"{digest[:16]}_{digest[16:24]}.jpg"
    with atomic(folder / name, durable=False) as partial:
        partial.write_bytes(marked(photograph.embedded))
    return replace(photograph, embedded=b"", link=f"{quote(os.fsencode(folder.name))}/{name}")

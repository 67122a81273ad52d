"""Where lesions are, if a dataset says: a table of boxes, masks, or LAG's attention maps.

They only score heatmaps. Nothing is trained on them.
"""

import base64
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from posixpath import splitext

import cv2
import numpy as np
import pandas as pd

from ocuflow.core.console import private
from ocuflow.core.errors import OcuflowError
from ocuflow.core.parallel import parallel_map
from ocuflow.core.spellings import plain
from ocuflow.data.archives import locate
from ocuflow.data.sources.names import ImageIndex, is_boxes, is_mask
from ocuflow.data.sources.rows import ColumnsNotFound
from ocuflow.data.sources.source import Source
from ocuflow.data.sources.tables import find_column, read_tables
from ocuflow.inference.decoding.images import UnreadableImage, decode
from ocuflow.inference.preprocessing import GRID, Framed, Preprocessing, brightest_channel

EDGES = ("left", "top", "right", "bottom")
MAX_IMAGES = 300
MASK_SIDE = 1024

Region = Path | list[float]  # a mask, or a box
LesionAnnotation = dict[str, str]  # a digest, a finding, and GRID x GRID bits that cover the framed image


def read_lesion_annotations(
    source: Source,
    manifest: pd.DataFrame,
    preprocessing: Preprocessing,
    unions: Mapping[str, Sequence[str]] | None = None,
) -> list[LesionAnnotation]:
    """Return an annotation for each finding that the source locates, in up to MAX_IMAGES test images.

    Each of `unions` is a label that has the lesions of all those that it joins.
    """
    test_images = manifest[manifest.split == "test"]
    digests = dict(zip(test_images.image, test_images.digest, strict=True))
    index = ImageIndex(manifest.image)
    regions: dict[str, dict[str, list[Region]]] = defaultdict(dict)  # by image, then by finding
    for name, finding, region in _list_regions(source):
        images = index.find(name)
        if len(images) == 1 and images[0] in digests:
            regions[images[0]].setdefault(plain(finding), []).append(region)
    for by_finding in regions.values():
        for union, labels in (unions or {}).items():
            joined = [region for label in labels for region in by_finding.get(plain(label), [])]
            if joined:
                by_finding.setdefault(union, []).extend(joined)

    def annotate(image: str) -> list[LesionAnnotation]:
        framed = preprocessing.frame(locate(source.root, image))
        annotations = []
        for finding, finding_regions in sorted(regions[image].items()):
            mask = np.logical_or.reduce([_grid_mask(region, framed) for region in finding_regions])
            if mask.any():
                packed = base64.b64encode(np.packbits(mask).tobytes()).decode()
                annotations.append({"digest": digests[image], "finding": finding, "cells": packed})
        return annotations

    sample = sorted(regions, key=lambda image: digests[image])[:MAX_IMAGES]
    return list(chain.from_iterable(parallel_map(annotate, sample)))


def annotations_for(annotations: list[LesionAnnotation], digests: Iterable[str]) -> dict[str, dict[int, np.ndarray]]:
    """Return the annotations of these images as boolean masks, by finding and then by position in `digests`."""
    rows = {digest: row for row, digest in enumerate(digests)}
    masks: dict[str, dict[int, np.ndarray]] = defaultdict(dict)
    for annotation in annotations:
        row = rows.get(annotation["digest"])
        if row is not None:
            bits = np.unpackbits(np.frombuffer(base64.b64decode(annotation["cells"]), np.uint8))
            masks[annotation["finding"]][row] = bits.reshape(GRID, GRID).view(bool)
    return masks


def _list_regions(source: Source) -> Iterator[tuple[str, str, Region]]:
    """Yield the name of an image, a finding and a region, for every box and mask."""
    for file in source.files:
        marked = marked_by(file)
        if is_boxes(file):
            yield from _read_boxes(source.root / file)
        elif marked:
            yield *marked, source.root / file


def marked_by(file: str) -> tuple[str, str] | None:
    """Return the name of the image and the finding that a mask or attention map marks, or None for another file."""
    *folders, name = file.split("/")
    stem = splitext(name)[0]
    if is_mask(file):
        _, finding, *image_folders = folders
        return "/".join([*image_folders, stem]), finding
    if folders and folders[-1].casefold() == "attention_map":
        return "/".join([*folders[:-1], "image", stem]), "glaucoma"
    return None


def _read_boxes(path: Path) -> Iterator[tuple[str, str, Region]]:
    columns = ("image", "finding", *EDGES)
    try:
        sheets = read_tables(path, [(name,) for name in columns])
    except ColumnsNotFound as error:  # it may be there for another program
        private.print(f"{error}. Heatmaps are not scored against it.")
        return
    for sheet in sheets:
        table = pd.DataFrame({name: find_column(sheet, [name]) for name in columns})
        cells = table[list(EDGES)].map(plain).astype(str)
        edges = cells.apply(lambda column: pd.to_numeric(column.str.replace(",", "."), errors="coerce"))
        is_in_pixels = edges.right > 1  # and not in fractions of the width
        is_box = (edges.left < edges.right) & (edges.top < edges.bottom) & is_in_pixels
        invalid = cells[~is_box & (cells != "").any(axis=1)]
        if len(invalid):
            found = ", ".join(invalid.iloc[0])
            raise OcuflowError(f"{invalid.index[0]}: expected {', '.join(EDGES)} in the image's pixels, found {found}")
        yield from zip(table.image[is_box], table.finding[is_box], edges[is_box].to_numpy().tolist(), strict=True)


def _grid_mask(region: Region, framed: Framed) -> np.ndarray:
    """Return which cells of the framed square a box or a mask touches."""
    origin = np.array(framed.box[:2])
    cell_size = np.array(framed.box[2:]) / GRID
    mask = np.zeros((GRID, GRID), bool)
    if isinstance(region, list):
        corners = ((np.reshape(region, (2, 2)) - origin) / cell_size).clip(0, GRID)
        left, top = np.floor(corners[0]).astype(int)
        right, bottom = np.ceil(corners[1]).astype(int)
        mask[top:bottom, left:right] = True
    else:
        cells = np.floor((_mask_points(region, framed.size) - origin) / cell_size).astype(int)
        is_inside = ((cells >= 0) & (cells < GRID)).all(axis=1)
        x, y = cells[is_inside].T
        mask[y, x] = True
    return mask


def _mask_points(path: Path, image_size: tuple[int, int]) -> np.ndarray:
    """Return the x and y of a mask's bright pixels, scaled to the size of its image."""
    try:
        brightness = brightest_channel(decode(path, MASK_SIDE).pixels)
    except UnreadableImage as error:
        raise OcuflowError(f"{path}: {error}") from None
    points = cv2.findNonZero((brightness > brightness.max() / 2).view(np.uint8))
    if points is None:
        return np.empty((0, 2))
    return (points.reshape(-1, 2) + 0.5) * image_size / brightness.shape[::-1]

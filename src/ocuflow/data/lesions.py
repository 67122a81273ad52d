"""Where lesions are, if a dataset says: a table of boxes, masks, or LAG's attention maps.

They only score heatmaps. Nothing is trained on them.
"""

import base64
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from posixpath import basename, splitext

import cv2
import numpy as np
import pandas as pd

from ocuflow.core import spellings as cells
from ocuflow.core.console import private
from ocuflow.core.errors import OcuflowError
from ocuflow.core.parallel import parallel_map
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

Place = Path | list[float]  # a mask, or a box
LesionAnnotation = dict[str, str]  # a digest, a finding, and GRID x GRID bits that cover the framed image


def read_lesion_annotations(
    source: Source, manifest: pd.DataFrame, preprocessing: Preprocessing
) -> list[LesionAnnotation]:
    """Of the test split."""
    tested, index = manifest[manifest.split == "test"], ImageIndex(manifest.image)
    digests = dict(zip(tested.image, tested.digest, strict=True))
    places: dict[str, dict[str, list[Place]]] = defaultdict(lambda: defaultdict(list))
    for name, finding, place in _listed(source):
        if len(images := index.find(name)) == 1 and images[0] in digests:
            places[images[0]][cells.plain(finding)].append(place)

    def draw(image: str) -> list[LesionAnnotation]:
        framed = preprocessing.frame(locate(source.root, image))
        masks = {
            finding: np.any([_cells(p, framed) for p in found], axis=0) for finding, found in places[image].items()
        }
        return [
            {"digest": digests[image], "finding": finding, "cells": base64.b64encode(np.packbits(mask)).decode()}  # type: ignore[arg-type]
            for finding, mask in sorted(masks.items())
            if mask.any()
        ]

    return [
        mark for marks in parallel_map(draw, sorted(places, key=digests.__getitem__)[:MAX_IMAGES]) for mark in marks
    ]


def annotations_for(marks: list[LesionAnnotation], digests: Iterable[str]) -> dict[str, dict[int, np.ndarray]]:
    """By finding, then by place among `digests`."""
    rows = {digest: row for row, digest in enumerate(digests)}
    found: dict[str, dict[int, np.ndarray]] = defaultdict(dict)
    for mark in (mark for mark in marks if mark["digest"] in rows):
        bits = np.unpackbits(np.frombuffer(base64.b64decode(mark["cells"]), np.uint8))
        found[mark["finding"]][rows[mark["digest"]]] = bits.reshape(GRID, GRID).view(bool)
    return found


def _listed(source: Source) -> Iterator[tuple[str, str, Place]]:
    """The name of an image, a finding and a place."""
    for file in source.files:
        folders, stem = file.split("/")[:-1], splitext(basename(file))[0]
        if is_boxes(file):
            yield from _boxes(source.root / file)
        elif is_mask(file):
            yield "/".join([*folders[2:], stem]), folders[1], source.root / file
        elif folders and folders[-1].casefold() == "attention_map":
            yield "/".join([*folders[:-1], "image", stem]), "glaucoma", source.root / file


def _boxes(path: Path) -> Iterator[tuple[str, str, Place]]:
    columns = [(name,) for name in ("image", "finding", *EDGES)]
    try:
        sheets = read_tables(path, columns)
    except ColumnsNotFound as error:  # it may be there for another program
        private.print(f"{error}. Heatmaps are not scored against it.")
        return
    for sheet in sheets:
        table = pd.DataFrame({names[0]: find_column(sheet, names) for names in columns})
        table[list(EDGES)] = table[list(EDGES)].map(cells.plain).astype(str)
        edges = table[list(EDGES)].apply(lambda column: pd.to_numeric(column.str.replace(",", "."), errors="coerce"))
        valid = (edges.left < edges.right) & (edges.top < edges.bottom) & (edges.right > 1)
        if (wrong := table[~valid & (table[list(EDGES)] != "").any(axis=1)]).size:
            found = ", ".join(wrong[list(EDGES)].iloc[0])
            raise OcuflowError(f"{wrong.index[0]}: expected {', '.join(EDGES)} in the image's pixels, found {found}")
        yield from zip(table.image[valid], table.finding[valid], edges[valid].to_numpy().tolist(), strict=True)


def _cells(place: Place, framed: Framed) -> np.ndarray:
    """The cells of the framed square that a box or a mask touches."""
    origin, step = np.array(framed.box[:2]), np.array(framed.box[2:]) / GRID
    marked = np.zeros((GRID, GRID), bool)
    if isinstance(place, list):
        (left, top), (right, bottom) = ((np.reshape(place, (2, 2)) - origin) / step).clip(0, GRID)
        marked[int(top) : int(np.ceil(bottom)), int(left) : int(np.ceil(right))] = True
        return marked
    try:
        value = brightest_channel(decode(place, MASK_SIDE).pixels)
    except UnreadableImage as error:
        raise OcuflowError(f"{place}: {error}") from None
    if (points := cv2.findNonZero((value > value.max() / 2).view(np.uint8))) is not None:
        at = np.floor(((points.reshape(-1, 2) + 0.5) * framed.size / value.shape[::-1] - origin) / step).astype(int)
        x, y = at[((at >= 0) & (at < GRID)).all(axis=1)].T
        marked[y, x] = True
    return marked

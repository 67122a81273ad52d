"""The cases in a model's gallery, with their names and original pictures wherever the workspace still has them.

A gallery goes to MLflow, so it knows its images only by their digests. Names are added here, for the local page.
"""

import base64
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from ocuflow.core.parallel import parallel_map
from ocuflow.core.storage import read_json
from ocuflow.data.archives import locate
from ocuflow.data.digests import content_digests
from ocuflow.explain.gallery import decode_heatmap
from ocuflow.explain.overlays import Heatmap, Level, encode_jpeg, shrink_to_fit
from ocuflow.inference.decoding.images import decode
from ocuflow.inference.preprocessing import Preprocessing
from ocuflow.pipeline.workspace import Workspace
from ocuflow.reporting.photographs import PREVIEW_SIDE, Photograph, svg_paths

MISTAKE_SIDE = 1024


@dataclass(frozen=True)
class Original:
    root: Path
    image: str
    patient: str
    eye: str


@dataclass(frozen=True)
class Case:
    entry: dict[str, Any]  # of gallery.json
    original: Original | None
    photograph: Photograph
    heatmap: dict[Level, str]  # SVG paths


def read_cases(workspace: Workspace, gallery: Path, preprocessing: Preprocessing) -> list[Case]:
    """Return the cases of a gallery.json, or none if there is no such file."""
    if not gallery.exists():
        return []
    entries = read_json(gallery)
    originals = _find_originals(workspace, {entry["digest"] for entry in entries if "digest" in entry})
    return list(parallel_map(lambda entry: _case(entry, originals.get(entry.get("digest")), preprocessing), entries))


def _find_originals(workspace: Workspace, digests: set[str]) -> dict[str, Original]:
    """Return the images with these digests, less any whose file has changed since it was validated."""
    originals = {}
    for name, dataset in workspace.config.datasets.items():
        path = workspace.dataset(name) / "manifest.parquet"
        root = workspace.root / dataset.path
        if not path.exists() or not root.exists():
            continue
        manifest = pd.read_parquet(path, columns=["image", "patient", "eye", "digest"])
        wanted = manifest[manifest.digest.isin(digests)]
        present = content_digests(root, wanted.image)
        for row in wanted.to_dict("records"):
            if present[row["image"]] == row["digest"]:
                originals[row["digest"]] = Original(root, row["image"], row["patient"], row["eye"])
    return originals


def _case(entry: dict[str, Any], original: Original | None, preprocessing: Preprocessing) -> Case:
    values = decode_heatmap(entry["heat"])
    if original is None:
        photograph = Photograph.of_jpeg(base64.b64decode(entry["photo"]))
        return Case(entry, None, photograph, svg_paths(Heatmap(values)))

    side = MISTAKE_SIDE if entry["mistake"] else PREVIEW_SIDE
    decoded = decode(locate(original.root, original.image), side)
    photograph = Photograph(encode_jpeg(shrink_to_fit(decoded.pixels, side)), decoded.size)
    heatmap = Heatmap.on_original(values, preprocessing.frame(decoded.pixels))
    return Case(entry, original, photograph, svg_paths(heatmap))

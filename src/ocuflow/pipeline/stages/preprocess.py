"""Crop and resize each usable image once."""

import numpy as np
import pandas as pd

from ocuflow.core.console import out
from ocuflow.data.archives import locate
from ocuflow.data.manifest import usable
from ocuflow.data.store import update_store
from ocuflow.pipeline.workspace import Workspace


def run(workspace: Workspace, name: str) -> None:
    dataset = workspace.config.datasets[name]
    manifest = usable(pd.read_parquet(workspace.dataset(name) / "manifest.parquet"))
    images = dict(zip(manifest.digest, manifest.image, strict=True))
    root = workspace.root / dataset.path
    preprocessing = dataset.preprocessing

    def prepare(digest: str) -> np.ndarray:
        return preprocessing(locate(root, images[digest]))

    new = update_store(workspace.images(name), preprocessing, images, prepare)
    out.print(f"{len(images):,} images stored at {preprocessing.size} px, {new:,} of them new")

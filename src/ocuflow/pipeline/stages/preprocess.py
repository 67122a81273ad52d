"""Crop and resize each usable image once, and once more for each task that wants it otherwise."""

from functools import partial

import numpy as np
import pandas as pd

from ocuflow.core.console import out
from ocuflow.data.archives import locate
from ocuflow.data.manifest import usable
from ocuflow.data.store import update_store
from ocuflow.inference.preprocessing import Preprocessing
from ocuflow.pipeline.workspace import Workspace


def run(workspace: Workspace, name: str) -> None:
    dataset = workspace.config.datasets[name]
    manifest = usable(pd.read_parquet(workspace.dataset(name) / "manifest.parquet"))
    images = dict(zip(manifest.digest, manifest.image, strict=True))
    root = workspace.root / dataset.path

    def prepare(preprocessing: Preprocessing, digest: str) -> np.ndarray:
        return preprocessing(locate(root, images[digest]))

    wanted = [Preprocessing(dataset.modality, one.size, one.clahe) for one in workspace.config.stored_forms(name)]
    for preprocessing in wanted:
        new = update_store(workspace.images(name), preprocessing, images, partial(prepare, preprocessing), wanted)
        out.print(f"{len(images):,} images stored at {preprocessing.size} px, {new:,} of them new")

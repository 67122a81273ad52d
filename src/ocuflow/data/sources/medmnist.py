"""OCTMNIST (MedMNIST, CC BY 4.0) at any of its sizes, with the official split."""

import zipfile
from pathlib import Path

import numpy as np
import pandas as pd

from ocuflow.core.errors import OcuflowError
from ocuflow.core.task_spec import TaskSpec
from ocuflow.data.archives import archive_array, member_name
from ocuflow.data.manifest import SPLITS
from ocuflow.data.settings import Layout
from ocuflow.data.sources.messages import describe_splits, describe_task
from ocuflow.data.sources.source import Source, to_manifest

CLASSES = ("cnv", "dme", "drusen", "normal")
RECORD = "https://zenodo.org/records/10519652/files"
CHECKSUMS = {
    "octmnist": "c68d92d5b585d8d81f7112f81e2d0842",
    "octmnist_64": "e229e9440236b774d9f0dfef9d07bdaf",
    "octmnist_128": "0a97e76651ace45c5d943ee3f65b63ae",
    "octmnist_224": "abc493b6d529d5de7569faaef2773ba3",
}


def read_medmnist(root: Path, files: list[str], layout: Layout) -> Source:
    """Return a row for each image in the one archive."""
    archives = [layout.file] if layout.file else [name for name in files if name.lower().endswith(".npz")]
    if len(archives) != 1:
        raise OcuflowError(f"{root}: expected one .npz file, found {', '.join(archives) or 'none'}; name one as PATH")
    rows = pd.concat(_read_split(root, archives[0], split) for split in SPLITS)
    spec = TaskSpec("multiclass", CLASSES, "normal")
    understood = (f"Archive: {archives[0]}.", *describe_splits(rows.split, "the archive"), describe_task("", spec))
    return Source(root, to_manifest(rows), {"": spec}, (archives[0],), understood=understood)


def _read_split(root: Path, file: str, split: str) -> pd.DataFrame:
    path = root / file
    try:
        images = archive_array(path, f"{split}_images")
        labels = archive_array(path, f"{split}_labels")
    except (KeyError, ValueError, zipfile.BadZipFile) as error:
        raise OcuflowError(f"{path}: expected the arrays {split}_images and {split}_labels ({error})") from None
    if images.dtype != np.uint8 or images.ndim != 3 or labels.size != len(images):
        raise OcuflowError(
            f"{path}: expected grey 8-bit images and one label each, "
            f"found {images.dtype} {images.shape} and labels {labels.shape} in {split}"
        )
    invalid = set(labels.ravel().tolist()) - set(range(len(CLASSES)))
    if invalid:
        raise OcuflowError(f"{path}: expected OCTMNIST's labels 0 to 3 in {split}_labels, found {min(invalid)}")
    names = [member_name(file, f"{split}_images", row) for row in range(len(images))]
    return pd.DataFrame({"image": names, "split": split, "labels": np.array(CLASSES)[labels.ravel().astype(int)]})

"""The `folder` format, a folder per class; and LAG, which is one with its photographs a level down."""

from pathlib import Path

import pandas as pd

from ocuflow.data.settings import Layout
from ocuflow.data.sources.cells import SPLIT_NAMES
from ocuflow.data.sources.labels import read_labels
from ocuflow.data.sources.names import identify
from ocuflow.data.sources.source import Source, to_manifest
from ocuflow.errors import OcuflowError
from ocuflow.runtime.files import is_image
from ocuflow.runtime.question import Question

LAG_CLASSES = {"suspicious_glaucoma": "glaucoma", "non_glaucoma": "non_glaucoma"}


def read_folder(root: Path, files: list[str], layout: Layout) -> Source:
    images = [file for file in files if is_image(root, file)]
    folders = {image: image.casefold().split("/")[:-1] for image in images}
    if any("attention_map" in path for path in folders.values()):
        raise OcuflowError(f"{root} has attention maps among its images; read it with --format lag")
    splits = {image: next((SPLIT_NAMES[f] for f in path if f in SPLIT_NAMES), "") for image, path in folders.items()}
    below = {image: [f for f in path if f not in SPLIT_NAMES] for image, path in folders.items()}
    below = {image: path for image, path in below.items() if path}
    while below and len({path[0] for path in below.values()}) == 1:  # a wrapper, as archives unpack to
        below = {image: path[1:] for image, path in below.items() if path[1:]}
    if not below:
        raise OcuflowError(f"{root}: expected a folder of images for each of two or more classes")
    rows = pd.DataFrame({"image": list(below), "split": [splits[image] for image in below]}, index=list(below))
    labelled, questions = read_labels(pd.DataFrame({"class": [path[0] for path in below.values()]}, rows.index), layout)
    manifest = to_manifest(rows.join([labelled, identify(rows.image, layout.patient_pattern)]))
    return Source(root, manifest, questions, unlisted=tuple(image for image in images if image not in below))


def read_lag(root: Path, files: list[str], layout: Layout) -> Source:
    photographs, maps = {}, []
    for image in (file for file in files if is_image(root, file)):
        *_, group, folder, _ = ["", "", *image.casefold().split("/")]
        if group in LAG_CLASSES and folder == "image":
            photographs[image] = LAG_CLASSES[group]
        elif group in LAG_CLASSES and folder == "attention_map":
            maps.append(image)
    if not photographs:
        raise OcuflowError(f"{root}: expected photographs in {' and '.join(f'{g}/image' for g in LAG_CLASSES)}")
    rows = pd.DataFrame({"image": list(photographs), "labels": list(photographs.values())})
    manifest = to_manifest(rows.join(identify(rows.image, layout.patient_pattern)))
    return Source(root, manifest, {"": Question("binary", ("glaucoma",), "non_glaucoma")}, tuple(maps))

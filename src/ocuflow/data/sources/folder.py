"""The `folder` format, a folder per class; and LAG, which is one with its photographs a level down."""

import re
from collections import defaultdict
from itertools import chain
from pathlib import Path

import pandas as pd

from ocuflow.core.errors import OcuflowError
from ocuflow.core.spellings import SPLIT_NAMES, counted
from ocuflow.core.task_spec import TaskSpec
from ocuflow.data.settings import Layout
from ocuflow.data.sources.classes import healthy_candidates
from ocuflow.data.sources.labels import read_labels
from ocuflow.data.sources.messages import describe_folder, describe_splits, describe_task, single_option
from ocuflow.data.sources.names import classify_files, split_in, words
from ocuflow.data.sources.source import Source, to_manifest

LAG_CLASSES = {"suspicious_glaucoma": "glaucoma", "non_glaucoma": "non_glaucoma"}
SPLIT_WORDS = {*SPLIT_NAMES, "set", "data", "dataset", "images", "split"}


def read_folder(root: Path, files: list[str], layout: Layout) -> Source:
    """Return a row for each file in a class's folder that is, or may be, an image."""
    pictures = classify_files(root, files, layout)
    folders = {file: file.casefold().split("/")[:-1] for file in (*pictures.images, *pictures.unknown)}
    if any("attention_map" in folders[image] for image in pictures.images):
        raise OcuflowError(f"{root} has attention maps among its images; read it with --format lag")
    split_names = _split_folders(set(chain.from_iterable(folders[image] for image in pictures.images)))
    paths = {file: _without_splits(path, split_names) for file, path in folders.items()}

    depth = 0
    images = [image for image in pictures.images if paths[image]]
    while len({paths[image][depth] for image in images}) == 1:  # a wrapper, as archives unpack to
        depth += 1
        images = [image for image in images if paths[image][depth:]]
    if not images:
        raise OcuflowError(f"{root}: expected a folder of images for each of two or more classes")
    wrapper = paths[images[0]][:depth]
    listed = images + [file for file in pictures.unknown if paths[file][:depth] == wrapper and paths[file][depth:]]

    splits = [_split_of_path(folders[file], split_names) for file in listed]
    rows = pd.DataFrame({"image": listed, "split": splits}, index=listed)
    classes = pd.DataFrame({"class": [paths[file][depth] for file in listed]}, rows.index)
    labels = read_labels(classes, layout, {"class": "the class folders"})
    understood = [*describe_folder(listed), *describe_splits(rows.split, "the folders' names"), *labels.understood]
    nested = [image for image in images if paths[image][depth + 1 :]]
    if nested:
        understood.append(f"Subfolders of a class are not classes; they hold {counted(len(nested), 'image')}.")
    doubts = _depth_doubts(nested, paths, depth) + labels.doubts
    unlisted = tuple(sorted(set(pictures.images) - set(images)))
    manifest = to_manifest(rows.join(labels.rows))
    return Source(root, manifest, labels.specs, (), unlisted, tuple(understood), tuple(doubts))


def _split_folders(folders: set[str]) -> dict[str, str]:
    """Return the split of each folder that is named for one. A name like `a. Training Set` needs a counterpart."""
    splits = {}
    for folder in folders:
        if set(words(re.sub(r"^\w[.)] ", "", folder))) <= SPLIT_WORDS and split_in(folder):
            splits[folder] = split_in(folder)
    return splits if len(set(splits.values())) > 1 else SPLIT_NAMES


def _split_of_path(folders: list[str], split_names: dict[str, str]) -> str:
    """Return the split of the outermost folder that is named for one, or an empty string."""
    return next((split_names[folder] for folder in folders if folder in split_names), "")


def _without_splits(folders: list[str], split_names: dict[str, str]) -> list[str]:
    return [folder for folder in folders if folder not in split_names]


def _depth_doubts(nested: list[str], paths: dict[str, list[str]], depth: int) -> list[str]:
    """Return a doubt if the classes seem to lie a level further down, as under two renditions of the images."""
    parents = defaultdict(set)
    for image in nested:
        parents[paths[image][depth + 1]].add(paths[image][depth])
    outer = sorted(set().union(*parents.values()))
    repeated = sorted(name for name, found in parents.items() if len(found) > 1)
    if not healthy_candidates(repeated)[0] or healthy_candidates(outer)[0]:
        return []
    choices = {}
    for image in nested:
        parts = image.split("/")
        name = paths[image][depth]
        choices[name] = "/".join(parts[: [part.casefold() for part in parts].index(name) + 1])
    options = " or ".join(single_option("image-folder", folder) for folder in list(choices.values())[:3])
    return [f"the classes seem to be the subfolders of {len(outer)} folders; choose one, as in {options}"]


def read_lag(root: Path, files: list[str], layout: Layout) -> Source:
    """Return a row for each of LAG's photographs. Its attention maps are kept beside them."""
    pictures = classify_files(root, files, layout)
    photographs = {}
    maps = []
    for image in (*pictures.images, *pictures.unknown):
        *_, group, folder, _ = ["", "", *image.casefold().split("/")]
        if group in LAG_CLASSES and folder == "image":
            photographs[image] = LAG_CLASSES[group]
        elif group in LAG_CLASSES and folder == "attention_map" and image not in pictures.unknown:
            maps.append(image)
    if not photographs:
        raise OcuflowError(f"{root}: expected photographs in {' and '.join(f'{g}/image' for g in LAG_CLASSES)}")
    rows = pd.DataFrame({"image": list(photographs), "labels": list(photographs.values())})
    spec = TaskSpec("binary", ("glaucoma",), "non_glaucoma")
    understood = (*describe_folder(photographs), describe_task("", spec))
    return Source(root, to_manifest(rows), {"": spec}, tuple(maps), understood=understood)

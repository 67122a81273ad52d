"""Which file each row of a table means."""

from collections import Counter
from itertools import chain
from posixpath import dirname

import pandas as pd

from ocuflow.core.errors import OcuflowError
from ocuflow.core.spellings import SPLIT_NAMES, parse_eye, plain
from ocuflow.data.sources.listing import Listing
from ocuflow.data.sources.messages import single_option
from ocuflow.data.sources.names import SourceFiles, split_in

MAX_RENDITIONS = 6  # more folders with the same names in them are patients or visits


def match_files(listing: Listing, pictures: SourceFiles, among_others: bool) -> pd.DataFrame:
    """Return the `row`, its `name` for the image, and the `files` that fit. Several files mean an ambiguous name.

    A table `among_others` never takes the images of another split, or those beside another table.
    """
    rows = listing.rows
    folder = dirname(listing.file)
    own_split = split_in(listing.place)
    has_own_images = folder and any(image.startswith(f"{folder}/") for image in pictures.images)
    folder_splits = {name: split_in(name) for name in set(map(dirname, [*pictures.images, *pictures.unknown]))}

    def narrow(files: list[str], split: str) -> list[str]:
        if among_others:
            files = [file for file in files if not has_own_images or file.startswith(f"{folder}/")]
            files = [file for file in files if not own_split or folder_splits.get(dirname(file)) in ("", own_split)]
        if len(files) > 1 and split:
            return [file for file in files if folder_splits.get(dirname(file)) == split] or files
        return files

    splits = [own_split] * len(rows)
    if "split" in rows:
        splits = [SPLIT_NAMES.get(plain(cell), own_split) for cell in rows.split]
    found = []
    if "image" in rows:
        for row, name, split in zip(rows.index.tolist(), rows.image.tolist(), splits, strict=True):
            found.append((row, name, narrow(pictures.index.find(name), split)))
    else:
        for row, patient, cell, split in zip(rows.index, rows.patient, rows.eye, splits, strict=True):
            eye = parse_eye(cell)
            files = narrow(pictures.by_patient.find(patient, eye), split) if eye or not cell else []
            is_total = not files and plain(patient) in ("total", "sum", "mean")
            name = f"{patient} {eye}".strip() if patient and not is_total else ""
            if files and not pictures.by_patient.is_ambiguous(files):
                found += [(row, name, [file]) for file in files]
            else:
                found.append((row, name, files))
    return pd.DataFrame(found, columns=["row", "name", "files"])


def require_one_rendition(matches: pd.DataFrame) -> None:
    """Stop if most names fit a file in each of a few folders."""
    ambiguous = [files for files in matches.files if len(files) > 1]
    if len(ambiguous) <= sum(len(files) == 1 for files in matches.files):
        return
    folders = Counter(chain.from_iterable(map(_differing_folders, ambiguous)))
    if 1 < len(folders) <= MAX_RENDITIONS:
        choices = sorted(folders, key=lambda folder: (-folders[folder], len(folder), folder))
        raise OcuflowError(
            f"the table's images are in each of {len(choices)} folders; choose one with "
            + " or ".join(single_option("image-folder", folder) for folder in choices)
        )


def _differing_folders(files: list[str]) -> set[str]:
    """Return the files' folders without the subfolders that all of them have."""
    paths = [file.split("/")[:-1] for file in files]
    while all(paths) and len({path[-1] for path in paths}) == 1:
        paths = [path[:-1] for path in paths]
    return {"/".join(path) or "." for path in paths}

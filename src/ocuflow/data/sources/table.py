"""The `table` format: CSV or Excel files beside a tree of images."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from posixpath import commonpath, dirname

import pandas as pd

from ocuflow.core.errors import OcuflowError
from ocuflow.core.spellings import counted, parse_ages, parse_eyes, parse_patients, parse_sexes, parse_splits, plain
from ocuflow.data.manifest import CONFLICT, MISSING
from ocuflow.data.settings import Layout
from ocuflow.data.sources.choosing import choose_labelled, find_listings, require_named_columns
from ocuflow.data.sources.labels import read_labels
from ocuflow.data.sources.listing import Listing
from ocuflow.data.sources.matching import match_files, require_one_rendition
from ocuflow.data.sources.messages import describe_folder, describe_splits, option, single_option
from ocuflow.data.sources.names import SourceFiles, classify_files, eye_in, split_in
from ocuflow.data.sources.source import Source, to_manifest
from ocuflow.data.sources.tables import TABLE_SUFFIXES, named_tables

READERS: dict[str, Callable[[pd.Series], pd.Series]] = {
    "patient": parse_patients,
    "eye": parse_eyes,
    "age": parse_ages,
    "sex": parse_sexes,
    "site": lambda column: column.map(plain),
    "split": parse_splits,
}
SHEET_SUFFIXES = tuple(suffix for suffix in TABLE_SUFFIXES if suffix != ".txt")
EXPECTED = {"eye": "left or right", "age": "an age in years"}


@dataclass(frozen=True)
class MatchedRows:
    """A sheet's rows, by whether their images are there."""

    rows: pd.DataFrame  # `image` and the other roles, for the rows that name one file
    labels: pd.DataFrame  # of the same rows
    absent: pd.DataFrame  # `image` and `status`
    ambiguous: list[str]  # files of which a row may mean several
    understood: list[str]


def read_table(root: Path, files: list[str], layout: Layout) -> Source:
    """Return a row for each image that the tables of labels name, with what any table says of its patient."""
    pictures = classify_files(root, files, layout)
    listings = find_listings(root, files, layout, pictures)
    side_tables = [listing for listing in listings if not listing.labels.shape[1]]
    labelled = [listing for listing in listings if listing.labels.shape[1]]
    if len({listing.file for listing in labelled}) > 1 and not layout.tables:  # a split's images may not be here
        labelled = [listing for listing in labelled if _has_images(listing, pictures)] or labelled[:1]
    labelled = choose_labelled(root, labelled, [side for side in side_tables if side.rows.shape[1] > 1], layout)
    are_parts = len({listing.place if layout.tables else listing.file for listing in labelled}) > 1

    matches = [match_files(listing, pictures, are_parts) for listing in labelled]
    _require_images(root, labelled[0], pd.concat(matches), pictures)
    found = [_read_rows(listing, matched, are_parts) for listing, matched in zip(labelled, matches, strict=True)]
    rows = pd.concat(one.rows for one in found).fillna("")
    understood = list(chain.from_iterable(one.understood for one in found))

    used = list(labelled)
    are_splits = len({split_in(side.place) for side in side_tables} - {""}) > 1
    for side in side_tables:
        side_found = _read_rows(side, match_files(side, pictures, among_others=True), are_splits)
        has_other_images = len(side_found.rows) and not side_found.rows.image.isin(rows.image).any()
        if side.may_have_labels and has_other_images and (layout.tables or labelled[0].guessed):
            raise OcuflowError(side.label_doubt)
        filled = _fill(rows, side_found.rows)
        if not filled.equals(rows):
            rows = filled
            used.append(side)
            understood += side_found.understood
    require_named_columns(root, used, layout)
    if len(used) < len(listings):
        understood.append(f"Not used: {counted(len(listings) - len(used), 'other table')} naming images (--tables).")
    unread = {file for file in files if file.lower().endswith(SHEET_SUFFIXES)} - {one.file for one in listings}
    if unread and not named_tables(layout):
        understood.append(f"Not used: {counted(len(unread), 'table')} from which nothing could be taken.")
    understood += describe_folder(rows.image.tolist())
    if "split" in rows:
        understood += describe_splits(rows.split, "the tables")
    elif len({split_in(listing.place) for listing in labelled} - {""}) > 1:
        understood.append(f"The sheets' names are not taken as splits without {option('tables', labelled[0].file)}.")

    labels = read_labels(pd.concat(one.labels for one in found), layout, labelled[0].titles)
    role_doubts = _role_doubts(used) + _split_doubts(labelled, rows, layout)
    present = rows.assign(**{name: labels.rows[name].to_numpy() for name in labels.rows})
    # Files that a name fits too many of belong to a copy, where the name must fit as many.
    ambiguous = chain.from_iterable(one.ambiguous for one in found)
    needed = [*(listing.file for listing in used), *layout.tables, *ambiguous]
    return Source(
        root,
        to_manifest(pd.concat([present, *(one.absent for one in found)])),
        labels.specs,
        files=tuple(dict.fromkeys(needed)),
        unlisted=tuple(sorted(set(pictures.images) - set(rows.image.tolist()))),
        understood=(*understood, *labels.understood),
        doubts=(*role_doubts, *labels.doubts),
        role_doubts=tuple(role_doubts),
        label_columns=labelled[0].label_columns,
    )


def _has_images(listing: Listing, pictures: SourceFiles) -> bool:
    return any(match_files(listing, pictures, among_others=True).files)


def _role_doubts(listings: list[Listing]) -> list[str]:
    """Return the doubts about roles for which no table has a column."""
    doubts: dict[str, str] = {}
    stated = set()
    for listing in listings:
        doubts |= listing.doubts
        stated |= {role for role, title in listing.titles.items() if title}
    return [doubt for role, doubt in doubts.items() if role not in stated]


def _require_images(root: Path, first: Listing, matches: pd.DataFrame, pictures: SourceFiles) -> None:
    matches = matches[matches["name"] != ""]
    if matches.empty:
        raise OcuflowError(f"{root / first.file} has no rows")
    require_one_rendition(matches)
    if not any(len(files) == 1 for files in matches.files):
        row, name, files = matches.iloc[0]
        fitting = ", ".join(files[:2]) or f"none of the {len(pictures.images)} images in {root}"
        raise OcuflowError(f"no row names one image: {row} names {name!r}, which fits {fitting}")


def _read_rows(listing: Listing, matches: pd.DataFrame, is_part: bool) -> MatchedRows:
    """Return the rows with their cells read. A table that `is_part` of several gives the split or eye in its name."""
    fitting = matches.files.map(len)
    has_labels = (listing.labels.loc[matches.row] != "").any(axis=1).to_numpy()
    present = matches[fitting == 1]
    is_named = matches["name"] != ""
    absent = matches[(fitting > 1) | ((fitting == 0) & has_labels & is_named)]

    raw = listing.rows.loc[present.row]
    rows = raw.assign(image=[files[0] for files in present.files])
    rows = rows.assign(**{role: read(raw[role]) for role, read in READERS.items() if role in raw and len(raw)})
    for role, value in ("split", split_in(listing.place)), ("eye", eye_in(listing.place)):
        if is_part and value and role not in rows:
            rows[role] = value

    understood = list(listing.understood)
    for role, expected in EXPECTED.items():
        if role in raw:
            unread = raw.index[(raw[role].map(plain) != "") & (rows[role] == "")]
            understood += _describe_rows(unread, f"Read as unknown in {listing.titles[role]}, for not being {expected}")
    if "sex" in raw:
        strange = raw.index[~rows.sex.isin(["", "female", "male"])]
        understood += _describe_rows(strange, f"Kept as written in {listing.titles['sex']}, for being neither sex")
    understood += _describe_rows(pd.Index(matches.row[~is_named & has_labels]), "Skipped for naming no image")
    if listing.labels.shape[1]:
        notes = matches.row[is_named & (fitting == 0) & ~has_labels]
        understood += _describe_rows(pd.Index(notes), "Skipped for having neither a label nor a file")

    statuses = pd.DataFrame({"image": absent["name"], "status": [_why_absent(files) for files in absent.files]})
    ambiguous = list(chain.from_iterable(absent.files))
    return MatchedRows(rows, listing.labels.loc[present.row], statuses, ambiguous, understood)


def _describe_rows(places: pd.Index, what: str) -> list[str]:
    return [f"{what}: {counted(len(places), 'row')}, first in {places[0]}."] if len(places) else []


def _why_absent(matches: list[str]) -> str:
    if len(matches) > 1:
        return f"{CONFLICT}: the name fits {len(matches)} files, such as {matches[0]} and {matches[1]}"
    return MISSING


def _fill(rows: pd.DataFrame, side: pd.DataFrame) -> pd.DataFrame:
    """Return the rows with their blanks filled from a table that has no labels."""
    for role in side.columns.drop("image"):
        stated = side[side[role] != ""].drop_duplicates(["image", role])
        stated = stated[stated.image.isin(rows.image)]
        clashes = stated[stated.image.duplicated(keep=False)].sort_values("image", kind="stable")
        if len(clashes):
            raise OcuflowError(
                f"{clashes.index[0]} and {clashes.index[1]} differ in the {role} of one image; "
                "correct that, or name the tables to read with --tables"
            )
        if len(stated):
            values = rows.image.map(dict(zip(stated.image, stated[role], strict=True))).fillna("")
            if role in rows:
                values = rows[role].where(rows[role] != "", values.to_numpy())
            rows = rows.assign(**{role: values})
    return rows


def _split_doubts(listings: list[Listing], rows: pd.DataFrame, layout: Layout) -> list[str]:
    """Return a doubt if a table is named for one split and all its images lie in the folder of another."""
    table_split = split_in(listings[0].file)
    folder = commonpath(set(map(dirname, rows.image.tolist())))
    if layout.image_folder or not table_split or split_in(folder) in ("", table_split) or listings[1:]:
        return []
    return [
        f"{listings[0].file} is named for the {table_split} split, but the images that it names are in {folder!r}; "
        f"if they are the right ones, say {single_option('image-folder', folder)}"
    ]

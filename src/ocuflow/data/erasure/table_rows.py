"""Which rows of a dataset's tables are about some patients, as the dataset's own reader understands them."""

import re
from dataclasses import dataclass, field

import pandas as pd

from ocuflow.core.spellings import parse_patients, plain
from ocuflow.data.settings import Format, Layout
from ocuflow.data.sources import Source
from ocuflow.data.sources.choosing import find_listings
from ocuflow.data.sources.listing import Listing
from ocuflow.data.sources.matching import match_files
from ocuflow.data.sources.names import ImageIndex, classify_files, is_boxes, is_mask
from ocuflow.data.sources.odir import find_odir_tables
from ocuflow.data.sources.rows import ColumnsNotFound
from ocuflow.data.sources.tables import find_column, read_tables
from ocuflow.inference.people import GUESSES, patient_key

PLACE = re.compile(r"(?P<row>(?P<sheet>.*), row \d+)(, (left|right) eye)?", re.DOTALL)


@dataclass(frozen=True)
class TableRows:
    rows: dict[str, set[str]] = field(default_factory=dict)  # by file, as in "labels.csv, row 7"
    sheets: set[tuple[str, str]] = field(default_factory=set)  # all that were understood, with their files
    absent: set[str] = field(default_factory=set)  # the images that their rows name, and that are not there

    def add(self, file: str, is_theirs: pd.Series) -> None:
        """Note one sheet. `is_theirs` is indexed as its table is."""
        for place, flag in is_theirs.items():
            parts = PLACE.fullmatch(str(place))
            assert parts
            self.sheets.add((file, parts["sheet"]))
            if flag:
                self.rows.setdefault(file, set()).add(parts["row"])


def find_rows(
    source: Source, format: Format, layout: Layout, files: list[str], theirs: pd.DataFrame, others: pd.DataFrame
) -> TableRows:
    """Return the rows about `theirs`. These and `others` are the source's images, with their patients."""
    found = TableRows()
    data_files = [file for file in files if not is_boxes(file) and not is_mask(file)]
    if format == "odir":
        identifiers = set(theirs.identifier.map(patient_key))
        for file, sheets in find_odir_tables(source.root, data_files, layout).items():
            for sheet in sheets:
                column = find_column(sheet, ["id"])
                assert column is not None
                found.add(file, parse_patients(column).map(patient_key).isin(identifiers))
    if format == "table":
        _add_listings(found, source, layout, data_files, theirs, others)
    for file in filter(is_boxes, files):
        _add_boxes(found, source, file, set(theirs.image))
    return found


def _add_listings(
    found: TableRows, source: Source, layout: Layout, files: list[str], theirs: pd.DataFrame, others: pd.DataFrame
) -> None:
    pictures = classify_files(source.root, files, layout)
    listings = find_listings(source.root, files, layout, pictures)
    labelled = [one for one in listings if one.labels.shape[1] and one.file in source.files]
    are_parts = len({one.place if layout.tables else one.file for one in labelled}) > 1
    their_images = set(theirs.image)
    other_images = set(others.image)
    for listing in listings:
        is_named = _names_them(listing, theirs, others)
        flags = pd.Series(False, listing.rows.index)
        for row, name, fitting in match_files(listing, pictures, are_parts or not listing.labels.shape[1]).to_numpy():
            is_theirs = is_named[row] or name in their_images or not their_images.isdisjoint(fitting)
            if is_theirs and other_images.isdisjoint(fitting):
                flags[row] = True
                found.absent.update([] if fitting or not name else [name])
        found.add(listing.file, flags)


def _names_them(listing: Listing, theirs: pd.DataFrame, others: pd.DataFrame) -> pd.Series:
    """Return which rows state one of their identifiers, at a site where it is nobody else's."""
    if "patient" not in listing.rows:
        return pd.Series(False, listing.rows.index)
    identifiers = parse_patients(listing.rows.patient).map(patient_key)
    sites = listing.rows.site.map(plain) if "site" in listing.rows else pd.Series("", listing.rows.index)
    is_named = pd.Series(False, listing.rows.index)
    for identifier, scope, basis in theirs[["identifier", "scope", "basis"]].drop_duplicates().to_numpy():
        site = "" if basis in GUESSES else plain(scope)
        has_namesakes = (others.identifier.map(patient_key) == patient_key(identifier)).any()
        may_be_their_site = not has_namesakes and (sites == "") | (site == "")
        is_their_site = may_be_their_site | ((sites == site) & (site != ""))
        is_named |= (identifiers == patient_key(identifier)) & (identifiers != "") & is_their_site
    return is_named


def _add_boxes(found: TableRows, source: Source, file: str, images: set[str]) -> None:
    index = ImageIndex(source.manifest.image)
    try:
        sheets = read_tables(source.root / file, [("image",)])
    except ColumnsNotFound:  # it is there for another program
        return
    for sheet in sheets:
        column = find_column(sheet, ["image"])
        assert column is not None
        found.add(file, column.map(lambda name: bool(index.find(name)) and images.issuperset(index.find(name))))

"""Which of a folder's tables describe its images."""

from dataclasses import replace
from pathlib import Path
from posixpath import basename

import pandas as pd

from ocuflow.core.errors import OcuflowError
from ocuflow.data.settings import Layout
from ocuflow.data.sources.columns import USUAL_LABELS, USUAL_NAMES
from ocuflow.data.sources.contents import discover_tables
from ocuflow.data.sources.listing import Listing, read_listing
from ocuflow.data.sources.messages import NONE, listed, option, single_option
from ocuflow.data.sources.names import SourceFiles, eye_in, split_in, words
from ocuflow.data.sources.rows import ENCODINGS, ColumnsNotFound
from ocuflow.data.sources.tables import TABLE_SUFFIXES, column_key, named_tables, read_tables

PREDICTIONS_START = b"image,patient,group,split,site,eye,age,sex,"


def find_listings(root: Path, files: list[str], layout: Layout, pictures: SourceFiles) -> list[Listing]:
    """Return every sheet that names images or their patients. At least one has labels."""
    tables = [file for file in files if file.lower().endswith(TABLE_SUFFIXES) and "submission" not in words(file)]
    tables = [file for file in tables if not _holds_predictions(root / file)]
    notes = [file for file in tables if file.lower().endswith(".txt") and not split_in(basename(file))]
    rounds = [named_tables(layout)] if named_tables(layout) else [sorted(set(tables) - set(notes)), notes]
    listings: list[Listing] = []
    failures: list[OcuflowError] = []
    for names in rounds:
        read_errors = []
        has_usual_table = False
        for file in names:
            try:
                sheets = _read_by_names(root / file, layout)
            except ColumnsNotFound as failure:
                failures.append(failure)
                try:
                    listings += _discover(root, file, layout, pictures)
                except ColumnsNotFound:
                    pass  # it is no text
                except OcuflowError as error:
                    read_errors.append(error)
            else:
                listings += _listings(file, sheets, layout, pictures)
                has_usual_table = True
            if file in layout.tables and file not in [listing.file for listing in listings]:
                raise (read_errors or failures)[-1]
        if read_errors and not has_usual_table:  # beside such a table, the others are likely there for other programs
            raise read_errors[0]
        if any(listing.labels.shape[1] for listing in listings):
            return listings

    unclear = [listing for listing in listings if listing.label_doubt]
    if unclear:
        raise OcuflowError(max(unclear, key=lambda listing: listing.may_have_labels).label_doubt)
    for listing in listings:
        _read_by_names(root / listing.file, layout)  # its error says which column is lacking
    raise failures[0] if failures else OcuflowError(f"{root}: expected a CSV or Excel table, found none")


def _holds_predictions(path: Path) -> bool:
    """Return whether `ocuflow evaluate` wrote a table. Its column `finding` would be taken for labels."""
    if path.name != "predictions.csv" or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(PREDICTIONS_START)) == PREDICTIONS_START


def _discover(root: Path, file: str, layout: Layout, pictures: SourceFiles) -> list[Listing]:
    return _listings(file, discover_tables(root / file, _encodings(layout), pictures), layout, pictures)


def _listings(file: str, sheets: list[pd.DataFrame], layout: Layout, pictures: SourceFiles) -> list[Listing]:
    listings = [read_listing(file, sheet, layout, pictures) for sheet in sheets]
    return [listing for listing in listings if listing]


def _read_by_names(path: Path, layout: Layout) -> list[pd.DataFrame]:
    named = {role: (getattr(layout, role),) for role in USUAL_NAMES if getattr(layout, role) not in (None, NONE)}
    labels: list[tuple[str, ...]] = [(name,) for name in layout.labels] or [USUAL_LABELS]
    try:
        return read_tables(path, [(USUAL_NAMES | named)["image"], *labels, *named.values()], _encodings(layout))
    except ColumnsNotFound as error:
        raise ColumnsNotFound(f"{error}\nOptions such as --image and --labels say which column is which.") from None


def _encodings(layout: Layout) -> tuple[str, ...]:
    return (layout.encoding,) if layout.encoding else ENCODINGS


def choose_labelled(root: Path, listings: list[Listing], sides: list[Listing], layout: Layout) -> list[Listing]:
    """Return the sheets to take labels from. Several files are read together only as splits, as eyes or if named."""
    files = list(dict.fromkeys(listing.file for listing in listings))
    are_parts = _are_distinct([split_in(file) for file in files]) or _are_distinct([eye_in(file) for file in files])
    if len(files) > 1 and not layout.tables and not are_parts:
        by_name = [listing for listing in listings if not listing.guessed]
        if len({listing.file for listing in by_name}) == 1:
            return by_name
        extra = list(dict.fromkeys(side.file for side in sides))
        one = option("tables", files[0], *extra) if extra else single_option("file", files[0])
        raise OcuflowError(
            f"{root}: expected one table of labels, found {', '.join(files)}; "
            f"read them together with {option('tables', *files, *extra)}, or name one, as in {one}"
        )

    first = listings[0]
    spellings = {column_key(name): name for name in first.labels}
    for listing in listings:
        if set(map(column_key, listing.labels)) != set(spellings):
            raise OcuflowError(
                f"{first.place} has the labels {listed(first.labels)}, but {listing.place} has "
                f"{listed(listing.labels)}; name one table with --file, or the columns with --labels"
            )
    return [
        replace(listing, labels=listing.labels.rename(columns=lambda name: spellings[column_key(name)]))
        for listing in listings
    ]


def _are_distinct(names: list[str]) -> bool:
    return all(names) and len(set(names)) == len(names)


def require_named_columns(root: Path, listings: list[Listing], layout: Layout) -> None:
    """Stop if an option names a column that none of the sheets has."""
    for role in USUAL_NAMES:
        if getattr(layout, role) not in (None, NONE) and not any(role in listing.rows for listing in listings):
            _read_by_names(root / listings[0].file, layout.model_copy(update={"labels": (getattr(layout, role),)}))

"""Taking patients out of an export: their files, their rows in tables and workbooks, and their rows in archives."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from posixpath import basename, splitext

import pandas as pd

from ocuflow.core.errors import OcuflowError
from ocuflow.data.archives import file_of
from ocuflow.data.erasure.mentions import Mentions
from ocuflow.data.erasure.rewriting import read_rows, write_archive_without, write_table_without
from ocuflow.data.erasure.table_rows import TableRows, find_rows
from ocuflow.data.forgotten import shows_picture
from ocuflow.data.ingestion import ANONYMOUS_PREFIX, identify_patients
from ocuflow.data.inspection import inspect_images
from ocuflow.data.lesions import marked_by
from ocuflow.data.manifest import MISSING, causes
from ocuflow.data.sample import GENERATED_MARK
from ocuflow.data.settings import Format, Layout, Modality
from ocuflow.data.sources import Source, read_source
from ocuflow.data.sources.names import ImageIndex
from ocuflow.data.sources.odir import odir_encodings
from ocuflow.data.sources.tables import TABLE_SUFFIXES
from ocuflow.data.visits import split_identifiers
from ocuflow.inference.files import list_files


@dataclass(frozen=True)
class Roster:
    """An export, and who is in each of its images."""

    source: Source
    format: Format
    layout: Layout
    modality: Modality
    # `people.identify`'s table with `image`, `digest`, `descriptor` and `person`, which joins a patient's visits.
    images: pd.DataFrame


@dataclass(frozen=True)
class Erasure:
    """What an export is to lose."""

    roster: Roster
    images: set[str]  # as a manifest names them, also those that are listed and missing
    files: list[str]  # that go whole
    rows: dict[str, set[str]]  # by table
    members: dict[str, list[str]]  # by archive
    mentions: Mentions
    unread: int  # files that are no part of the dataset, and were not looked into

    @property
    def rewritten(self) -> list[str]:
        return [*self.rows, *self.members]

    def write_view(self, folder: Path) -> Source:
        """Make `folder` the export without them, with a link for each file that stays as it is, and read it."""
        roster = self.roster
        root = roster.source.root.resolve()
        for file in sorted(set(list_files(root)) - set(self.files)):
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            if file in self.rows:
                write_table_without(root / file, self.rows[file], odir_encodings(roster.layout), folder / file)
            elif file in self.members:
                write_archive_without(root / file, self.members[file], folder / file)
            else:
                (folder / file).symlink_to(root / file)
        remaining = read_source(folder, roster.format, roster.layout)
        self._require_exact(remaining)
        return remaining

    def _require_exact(self, remaining: Source) -> None:
        """Raise an error unless the export has lost their images, and no other."""
        listed = self.roster.source.manifest.image
        expected = listed[~listed.isin(self.images)].map(file_of)  # an archive's rows are numbered anew
        if sorted(expected) != sorted(remaining.manifest.image.map(file_of)):
            raise OcuflowError(
                f"{self.roster.source.root}: a forgotten patient's rows cannot be taken out without changing how other "
                "patients' rows are read; remove their rows by hand, and try again"
            )


def read_roster(source: Source, format: Format, layout: Layout, modality: Modality, cache: Path | None) -> Roster:
    """Return an export with its patients. An image without one stands for a patient, as in a manifest."""
    manifest = source.manifest
    present = manifest.image[causes(manifest) != MISSING].tolist()
    metadata = inspect_images(source.root, present, modality, cache).metadata
    metadata = metadata.reindex(manifest.image).set_axis(manifest.index).fillna({"descriptor": b""}).fillna("")
    images = identify_patients(source, metadata, layout.patient_pattern)
    identifiers = split_identifiers(images)
    is_visit = identifiers != images.identifier
    stands_alone = (images.patient == "") & (metadata.digest != "")
    patients = images.patient.mask(stands_alone, ANONYMOUS_PREFIX + metadata.digest.str[:16])
    images = images.assign(
        image=manifest.image,
        digest=metadata.digest,
        descriptor=metadata.descriptor,
        patient=patients,
        person=patients.mask(is_visit, identifiers).mask(patients == "", "file " + manifest.image),
        identifier=identifiers.mask(stands_alone, ANONYMOUS_PREFIX + metadata.pixels.str[:16]),
        scope=images.scope.mask(is_visit, ""),
    )
    return Roster(source, format, layout, modality, images)


def plan_erasure(roster: Roster, images: Collection[str]) -> Erasure:
    """Return all that an export must lose with these images, which are all that their patients have."""
    source = roster.source
    is_theirs = roster.images.image.isin(images)
    theirs = roster.images[is_theirs]
    others = roster.images[~is_theirs]
    files = list_files(source.root)
    mentions = Mentions.of(theirs, others)

    found = find_rows(source, roster.format, roster.layout, files, theirs, others)
    tables = {file: _read_sheets(roster, file) for file in files if file.lower().endswith(TABLE_SUFFIXES)}
    rows = {file: _rows_in(file, sheets, found, mentions) for file, sheets in tables.items() if sheets}

    members: dict[str, list[str]] = {}
    for image in theirs.image:
        if file_of(image) != image:
            members.setdefault(file_of(image), []).append(image)
    index = ImageIndex(roster.images.image)
    masks = [file for file in source.files if _marks_only(file, index, set(theirs.image))]
    whole = {*theirs.image, *masks, *_unlisted_copies(roster, theirs)} & set(files)
    understood = {GENERATED_MARK, *rows, *source.files, *roster.images.image.map(file_of)}
    return Erasure(
        roster=roster,
        images={*theirs.image, *found.absent},
        files=sorted(whole),
        rows={file: places for file, places in rows.items() if places},
        members=members,
        mentions=mentions,
        unread=len(set(files) - whole - understood),
    )


def _read_sheets(roster: Roster, file: str) -> dict[str, list[list[str]]]:
    """Return a table's sheets, or none if it cannot be read and the dataset does not need it."""
    try:
        return read_rows(roster.source.root / file, odir_encodings(roster.layout))
    except OcuflowError:
        if file in roster.source.files:
            raise
        return {}


def _rows_in(file: str, sheets: Mapping[str, list[list[str]]], found: TableRows, mentions: Mentions) -> set[str]:
    """Return their rows in a table. In a sheet that the dataset does not read, those are the rows that mention them."""
    places = set(found.rows.get(file, ()))
    for place, rows in sheets.items():
        if (file, place) not in found.sheets:
            places |= {f"{place}, row {number}" for number in mentions.rows_in(rows)}
    return places


def _marks_only(file: str, index: ImageIndex, images: set[str]) -> bool:
    marked = marked_by(file)
    fitting = index.find(marked[0]) if marked else []
    return bool(fitting) and images.issuperset(fitting)


def _unlisted_copies(roster: Roster, theirs: pd.DataFrame) -> list[str]:
    """Return the files that no row names and that have both the name and the picture of one of theirs."""

    def stem(file: str) -> str:
        return splitext(basename(file))[0].casefold()

    stems = set(theirs.image.map(stem))
    listed = {*roster.images.image, *roster.source.files}
    namesakes = [file for file in list_files(roster.source.root) if stem(file) in stems and file not in listed]
    metadata = inspect_images(roster.source.root, namesakes, roster.modality, None).metadata
    return metadata.index[shows_picture(metadata, theirs)].tolist()

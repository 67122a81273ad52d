"""A dataset with its annotations: corrected labels, and the graded photographs that its export lacks."""

import os
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import pandas as pd

from ocuflow.core.spellings import counted
from ocuflow.data.annotations import PHOTOGRAPHS, Annotations
from ocuflow.data.corrections import with_corrections
from ocuflow.data.duplicates import Descriptors, recognise
from ocuflow.data.ingestion import ANONYMOUS_PREFIX, IngestedDataset
from ocuflow.data.inspection import inspect_images
from ocuflow.data.linking import components
from ocuflow.data.manifest import NO_PATIENT, OK, UNLABELLED, causes
from ocuflow.data.sources import Source

NO_LABEL = "no label that counts; a test patient needs a blind one"


def ingest_annotated(
    source: Source,
    folder: Path,
    define: Callable[[Source], Source],
    ingest: Callable[[Source], IngestedDataset],
    cache: Path | None,
) -> IngestedDataset:
    """Return a source checked and split, with the annotations in `folder`. `define` adds its derived labels."""
    export = ingest(define(source))
    annotations = Annotations.read(folder)
    if annotations.labels.empty:
        return export
    files = _inspect_photographs(annotations.photographs, folder, export, cache)
    pictures, labels = _find_pictures(export, annotations.labels, files)
    # Someone who saw the model's answer must not take a photograph out of the test split by calling it ungradable.
    is_gradable = labels.groupby(["picture", "for_test"]).gradable.last().groupby("picture").any()
    new = files.merge(labels[["digest", "picture"]].drop_duplicates()).drop_duplicates("picture")
    new = new[~new.picture.isin(pictures) & new.picture.map(is_gradable).ne(False)]

    # Only the finished manifest says who is in the test split, and who is left out. Both sets only grow.
    held_out = set(pictures[_is_held_out(export)])
    reasons: Counter[str] = Counter()
    while True:
        row_pictures = pd.concat([pictures, new.picture], ignore_index=True)
        counting = labels[labels.for_test == labels.picture.isin(held_out)]
        corrections = counting.merge(row_pictures.rename("picture").rename_axis("row").reset_index())
        ingested = ingest(with_corrections(_with_photographs(source, new), corrections, define))

        now_held_out = set(row_pictures[_is_held_out(ingested) & row_pictures.isin(labels.picture)])
        if not now_held_out <= held_out:
            held_out |= now_held_out
            continue
        refusals = _why_refused(ingested.manifest[len(pictures) :], new, export)
        if (refusals == "").all():
            unheeded = set(labels.picture[~labels.for_test]) & set(pictures) & held_out - set(counting.picture)
            lines = _describe(export, ingested, len(unheeded), reasons)
            return replace(ingested, understood=(*ingested.understood, *lines), decoded=export.decoded)
        reasons.update(refusals[refusals != ""])
        new = new[(refusals == "").to_numpy()]


def _inspect_photographs(
    photographs: pd.DataFrame, folder: Path, export: IngestedDataset, cache: Path | None
) -> pd.DataFrame:
    """Return the photographs with their `descriptor`, and with an `image` that leads from the export to their file."""
    root = folder / PHOTOGRAPHS
    metadata = inspect_images(root, photographs.file.tolist(), export.modality, cache).metadata
    way = Path(os.path.relpath(root.resolve(), export.source.root.resolve())).as_posix()
    return photographs.assign(image=f"{way}/" + photographs.file, descriptor=metadata.descriptor.to_numpy())


def _find_pictures(
    export: IngestedDataset, labels: pd.DataFrame, files: pd.DataFrame
) -> tuple[pd.Series, pd.DataFrame]:
    """Return a number for the picture in each of the export's rows, and the labels with that of their `picture`."""
    record = export.identities.rows
    described = pd.concat([record[["digest", "descriptor"]], files[["digest", "descriptor"]]])
    described = described[described.descriptor != b""].drop_duplicates("digest")
    exported = described[described.digest.isin(export.manifest.digest)]
    graded = described[described.digest.isin(labels.digest)]

    links = [(record.digest, record.picture), (graded.digest, graded.descriptor.map(bytes.hex).astype(str))]
    for ones, others in (exported, graded), (graded, exported):  # either side may have a picture in several files
        places = recognise(Descriptors.of(ones.descriptor), Descriptors.of(others.descriptor))
        links.append((ones.digest[places >= 0], others.digest.iloc[places[places >= 0]]))
    pictures, graded_pictures = components(links, [export.manifest.digest, labels.digest])
    return pd.Series(pictures), labels.assign(picture=graded_pictures)


def _is_held_out(ingested: IngestedDataset) -> pd.Series:
    """Return which rows are a test patient's, whether or not they are left out."""
    is_test = ingested.identities.test_rows()
    digests = ingested.identities.rows.digest[is_test.index[is_test]]
    manifest = ingested.manifest
    return (manifest.split == "test") | ((manifest.split == "") & manifest.digest.isin(digests))


def _with_photographs(source: Source, photographs: pd.DataFrame) -> Source:
    """Return the source with a row for each photograph, which has no label yet."""
    rows = photographs.drop(columns="digest").reindex(columns=source.manifest.columns, fill_value="")
    rows = rows.assign(status=UNLABELLED).astype(str)
    manifest = pd.concat([source.manifest, rows], ignore_index=True)
    return replace(source, manifest=manifest, graded=tuple(photographs.image))


def _why_refused(rows: pd.DataFrame, photographs: pd.DataFrame, export: IngestedDataset) -> pd.Series:
    """Return why each graded photograph cannot join the dataset, or an empty string if it can."""
    reasons = causes(rows).replace({OK: "", UNLABELLED: NO_LABEL})
    # Among named patients, a nameless photograph could be a test patient's.
    may_be_nameless = export.manifest.identifier.str.startswith(ANONYMOUS_PREFIX).any()
    is_nameless = rows.identifier.str.startswith(ANONYMOUS_PREFIX) | (rows.patient == "")
    return reasons.mask(is_nameless & ~(may_be_nameless & (photographs.patient == "").to_numpy()), NO_PATIENT)


def _describe(export: IngestedDataset, annotated: IngestedDataset, unheeded: int, reasons: Counter[str]) -> list[str]:
    columns = ["labels", "extra_labels"]
    before = export.source.manifest
    after = annotated.source.manifest[: len(before)]
    relabelled = int(((before[columns] != after[columns]).any(axis=1) | (before.status != after.status)).sum())
    added = counted(len(annotated.source.graded), "graded photograph")
    lines = [f"Annotations: {counted(relabelled, 'image')} relabelled, {added} added."]
    if unheeded:
        lines.append(f"Keeping the export's label for want of a blind grade: {counted(unheeded, 'test image')}.")
    for reason, count in sorted(reasons.items()):
        lines.append(f"Not added: {counted(count, 'graded photograph')} ({reason}).")
    return lines

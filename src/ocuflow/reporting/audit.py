"""A dataset's audit, in the terminal and as a page with thumbnails."""

from collections.abc import Hashable
from pathlib import Path
from typing import Any

import pandas as pd

from ocuflow.core.console import out, private
from ocuflow.data.archives import locate
from ocuflow.data.audit import copy_pairs
from ocuflow.data.checking import CheckResult
from ocuflow.data.manifest import BAD, MISSING, OK, SPLITS, causes, usable
from ocuflow.explain.overlays import encode_jpeg, shrink_to_fit
from ocuflow.inference.decoding.images import UnreadableImage, decode
from ocuflow.reporting.counts import count_rows, findings_of, shortcut_checks, source_table
from ocuflow.reporting.pages import data_uri, write_page
from ocuflow.reporting.tables import print_table

MAX_PRINTED = 20  # images that are left out, and pairs of copies
MAX_EXAMPLES = 3  # of images that are missing or not listed
MAX_COLUMNS = 13  # of the table of sources; the page has all
MAX_ON_PAGE = 60
SOURCE_EXAMPLES = 6
THUMBNAIL = 128


def remarks(result: CheckResult) -> list[str]:
    """Return a sentence for each problem in the audit, each failed expectation and each caveat."""
    lines = findings_of(result.audit)
    for expectation in result.expectations:
        if not expectation.passed:
            severity = "Failed" if expectation.required else "Warning"
            lines.append(f"{severity}: {expectation.describe()}.")
    return [*lines, *result.ingested.caveats]


def print_audit(result: CheckResult) -> None:
    """Print the counts on standard output, and the images concerned on standard error."""
    ingested = result.ingested
    manifest = ingested.manifest
    out.print(*ingested.understood, sep="\n")
    out.print(f"{len(manifest):,} {ingested.modality} images listed, {ingested.decoded:,} decoded now.\n")
    print_table(("Finding", *SPLITS, "left out"), count_rows(result.audit))
    header, rows = source_table(result.audit)
    print_table(header[:MAX_COLUMNS], [row[:MAX_COLUMNS] for row in rows])
    out.print(*remarks(result), sep="\n")

    _print_first([f"{row.image}: {row.status}" for row in _left_out(manifest).itertuples()], MAX_PRINTED)
    _print_first(_describe_copies(copy_pairs(ingested)), MAX_PRINTED)
    _print_first([f"{image}: missing" for image in _missing(manifest)], MAX_EXAMPLES)
    _print_first([f"{image}: not listed" for image in ingested.source.unlisted], MAX_EXAMPLES)


def _print_first(lines: list[str], count: int) -> None:
    for line in lines[:count]:
        private.print(f"  {line}")
    if len(lines) > count:
        private.print(f"  and {len(lines) - count:,} more")


def _describe_copies(pairs: pd.DataFrame) -> list[str]:
    """Return a line for each pair of copies that differ in their patient or labels."""
    lines = []
    for pair in pairs.itertuples():
        match = f"{pair.image} matches {pair.other_image}"
        if pair.labels != pair.other_labels:
            lines.append(f"{match}, but is labelled {pair.labels!r}, not {pair.other_labels!r}")
        elif pair.patient != pair.other_patient:
            lines.append(match)
    return lines


def write_audit_page(result: CheckResult, name: str, path: Path) -> None:
    ingested = result.ingested
    manifest = ingested.manifest

    def thumbnail(image: str) -> str:
        try:
            pixels = decode(locate(ingested.source.root, image), THUMBNAIL).pixels
        except UnreadableImage:
            return ""
        return data_uri(encode_jpeg(shrink_to_fit(pixels, THUMBNAIL)))

    write_page(
        path,
        "audit.html",
        name=name,
        counts=count_rows(result.audit),
        source_table=source_table(result.audit),
        examples=_source_examples(result),
        understood=[*ingested.source.understood, *ingested.understood],
        remarks=remarks(result),
        checks=shortcut_checks(result.audit),
        expectations=result.expectations,
        left_out=_left_out(manifest).to_dict("records"),
        pairs=copy_pairs(ingested).to_dict("records"),
        missing=_missing(manifest),
        unlisted=ingested.source.unlisted,
        thumbnail=thumbnail,
        shown=MAX_ON_PAGE,
    )


def _source_examples(result: CheckResult) -> dict[str, list[dict[Hashable, Any]]]:
    """Return a few images of each source, with as many different labels as it has."""
    images = usable(result.ingested.manifest).sort_values("digest")
    turns = images.groupby(["source", "labels"]).cumcount()
    images = images.loc[turns.sort_values(kind="stable").index]
    examples = {name: images[images.source == name].head(SOURCE_EXAMPLES) for name in result.audit.sources}
    return {name: rows.to_dict("records") for name, rows in examples.items() if len(rows)}


def _left_out(manifest: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of images that are there but not used, starting with the bad ones."""
    cause = causes(manifest)
    return pd.concat([manifest[cause.isin(BAD)], manifest[~cause.isin([*BAD, OK, MISSING])]])


def _missing(manifest: pd.DataFrame) -> list[str]:
    return manifest.image[causes(manifest) == MISSING].tolist()

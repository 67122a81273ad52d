"""A dataset's audit, in the terminal and as a page with thumbnails."""

from pathlib import Path

import pandas as pd

from ocuflow.core.console import out, private
from ocuflow.data.archives import locate
from ocuflow.data.audit import copy_pairs
from ocuflow.data.checking import CheckResult
from ocuflow.data.manifest import BAD, MISSING, OK, SPLITS, causes
from ocuflow.explain.overlays import encode_jpeg, shrink_to_fit
from ocuflow.inference.decoding.images import UnreadableImage, decode
from ocuflow.reporting.counts import count_rows, findings_of
from ocuflow.reporting.pages import data_uri, write_page
from ocuflow.reporting.tables import print_table

NAMED = 20  # in the terminal
SHOWN = 60  # on the page
THUMBNAIL = 128


def remarks(checked: CheckResult) -> list[str]:
    lines = findings_of(checked.audit)
    for outcome in checked.outcomes:
        if not outcome.passed:
            lines.append(
                f"{'Failed' if outcome.required else 'Warning'}: expected {outcome.expectation}, found {outcome.found}."
            )
    return [*lines, *checked.ingested.caveats]


def print_audit(checked: CheckResult) -> None:
    ingested = checked.ingested
    out.print(*ingested.understood, sep="\n")
    out.print(f"{len(ingested.manifest):,} {ingested.modality} images listed, {ingested.decoded:,} decoded now.\n")
    print_table(("Finding", *SPLITS, "left out"), count_rows(checked.audit))
    out.print(*remarks(checked), sep="\n")
    cause = causes(ingested.manifest)
    lines = [f"{row.image}: {row.status}" for row in _left_out(ingested.manifest).itertuples()]
    pairs = copy_pairs(ingested).query("patient != other_patient or labels != other_labels")
    copies = [
        f"{pair.image} matches {pair.other_image}"
        + (f", but is labelled {pair.labels!r}, not {pair.other_labels!r}" if pair.labels != pair.other_labels else "")
        for pair in pairs.itertuples()
    ]
    missing = [f"{image}: missing" for image in ingested.manifest.image[cause == MISSING]]
    unlisted = [f"{image}: not listed" for image in ingested.source.unlisted]
    for group, most in (lines, NAMED), (copies, NAMED), (missing, 3), (unlisted, 3):
        for line in group[:most] + [f"and {len(group) - most:,} more"] * (len(group) > most):
            private.print(f"  {line}")


def write_audit_page(checked: CheckResult, name: str, path: Path) -> None:
    ingested = checked.ingested
    manifest, cause = ingested.manifest, causes(ingested.manifest)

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
        counts=count_rows(checked.audit),
        understood=[*ingested.source.understood, *ingested.understood],
        remarks=remarks(checked),
        outcomes=checked.outcomes,
        left_out=_left_out(manifest).to_dict("records"),
        pairs=copy_pairs(ingested).to_dict("records"),
        missing=manifest.image[cause == MISSING].tolist(),
        unlisted=ingested.source.unlisted,
        thumbnail=thumbnail,
        shown=SHOWN,
    )


def _left_out(manifest: pd.DataFrame) -> pd.DataFrame:
    """Of the images that are there; bad ones first."""
    cause = causes(manifest)
    return pd.concat([manifest[cause.isin(BAD)], manifest[~cause.isin([*BAD, OK, MISSING])]])

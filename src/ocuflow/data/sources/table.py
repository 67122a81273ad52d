"""The `table` format: a CSV or Excel file beside a tree of images."""

from pathlib import Path

import pandas as pd

from ocuflow.data.manifest import CONFLICT, MISSING
from ocuflow.data.settings import Layout
from ocuflow.data.sources import cells
from ocuflow.data.sources.labels import read_labels
from ocuflow.data.sources.names import ImageIndex, identify
from ocuflow.data.sources.rows import ColumnsNotFound
from ocuflow.data.sources.source import Source, to_manifest
from ocuflow.data.sources.tables import find_column, search_tables
from ocuflow.errors import OcuflowError
from ocuflow.runtime.files import is_image

USUAL_NAMES = {
    "image": ("image", "image name", "image id", "image path", "file", "file name", "path"),
    "patient": ("patient", "patient id", "subject", "subject id", "participant", "participant id", "mrn"),
    "eye": ("eye", "laterality"),
    "age": ("age", "patient age"),
    "sex": ("sex", "gender", "patient sex"),
    "site": ("site",),
    "split": ("split",),
}
USUAL_LABELS = ("labels", "label", "diagnosis", "class")
READERS = {
    "patient": cells.patients,
    "eye": cells.eyes,
    "age": cells.ages,
    "sex": cells.sexes,
    "site": lambda column: column.map(cells.plain),
    "split": cells.splits,
}


def read_table(root: Path, files: list[str], layout: Layout) -> Source:
    named = {role: (name,) for role in USUAL_NAMES if (name := getattr(layout, role))}
    names = USUAL_NAMES | named
    label_names: dict[str, tuple[str, ...]]
    label_names = {name: (name,) for name in layout.labels} or {"label": USUAL_LABELS}
    wanted = [names["image"], *label_names.values(), *named.values()]
    try:
        found = search_tables(root, [layout.file] if layout.file else files, wanted)
    except ColumnsNotFound as error:
        raise OcuflowError(f"{error}\nOptions such as --image and --labels say which column is which.") from None
    if len(found) > 1:
        raise OcuflowError(f"{root}: expected one table, found {', '.join(found)}; name one as PATH or with --file")
    [(file, sheets)] = found.items()
    rows, labels = _columns(sheets, names), _columns(sheets, label_names)
    if (rows := rows[rows.image != ""]).empty:
        raise OcuflowError(f"{root / file} has no rows")

    images = [name for name in files if is_image(root, name)]
    matches = rows.image.map(ImageIndex(images).find)
    present = matches.map(len) == 1
    if not present.any():
        fitting = ", ".join(matches.iloc[0][:2]) or f"none of the {len(images)} images in {root}"
        raise OcuflowError(
            f"no row names one image: {rows.index[0]} names {rows.image.iloc[0]!r}, which fits {fitting}"
        )
    is_note = (matches.map(len) == 0) & (labels.loc[rows.index] == "").all(axis=1)  # or a line of totals
    absent = pd.DataFrame({"image": rows.image, "status": matches.map(_why_absent)})[~present & ~is_note]

    rows = rows[present].assign(image=matches[present].str[0])
    rows = rows.assign(**{role: read(rows[role]) for role, read in READERS.items() if role in rows})
    in_name = identify(rows.image, layout.patient_pattern)
    if "patient" not in rows or (layout.patient_pattern and not layout.patient):
        rows["patient"] = in_name.patient
    if "eye" not in rows:
        rows["eye"] = in_name.eye
    labelled, questions = read_labels(labels.loc[rows.index], layout)
    unlisted = tuple(sorted(set(images) - set(rows.image)))
    return Source(root, to_manifest(pd.concat([rows.join(labelled), absent])), questions, (file,), unlisted)


def _columns(sheets: list[pd.DataFrame], names: dict[str, tuple[str, ...]]) -> pd.DataFrame:
    picked = [
        {role: column for role, choices in names.items() if (column := find_column(sheet, choices)) is not None}
        for sheet in sheets
    ]
    return pd.concat(map(pd.DataFrame, picked)).fillna("")


def _why_absent(matches: list[str]) -> str:
    if len(matches) > 1:
        return f"{CONFLICT}: the name fits {len(matches)} files, such as {matches[0]} and {matches[1]}"
    return MISSING

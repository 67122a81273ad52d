"""ODIR-5K, from its workbook, Kaggle's full_df.csv, or both.

The columns N to O describe the patient and `labels` keeps one finding of several, so an eye's findings
come from its diagnostic keywords.
"""

from collections import defaultdict
from functools import cache
from itertools import chain
from pathlib import Path
from posixpath import basename, dirname

import pandas as pd

from ocuflow.core.errors import OcuflowError
from ocuflow.core.spellings import parse_ages, parse_patients, parse_sexes, plain
from ocuflow.core.task_spec import ODIR_FINDINGS, TaskSpec
from ocuflow.data.manifest import MISSING, OK, UNLABELLED, join
from ocuflow.data.settings import Layout
from ocuflow.data.sources.messages import describe_folder, describe_task
from ocuflow.data.sources.names import ImageIndex, classify_files
from ocuflow.data.sources.odir_keywords import EXTRA_LABELS, extra_labels_of, findings_of
from ocuflow.data.sources.rows import ENCODINGS
from ocuflow.data.sources.source import Source, to_manifest
from ocuflow.data.sources.tables import find_column, named_tables, search_tables

TASKS = {"": TaskSpec("multilabel", ODIR_FINDINGS, "normal")} | {
    disease: TaskSpec("binary", (disease,), "normal") for disease in ("amd", "cataract", "glaucoma", "myopia")
}
TASKS["dr"] = TaskSpec("binary", ("referable_dr",))
REQUIRED = ("ID", "Left-Fundus", "Right-Fundus", "Left-Diagnostic Keywords", "Right-Diagnostic Keywords")


def read_odir(root: Path, files: list[str], layout: Layout) -> Source:
    """Return a row for each eye that the tables list."""
    tables = find_odir_tables(root, files, layout)
    table_names = ", ".join(tables)
    parts = []
    for sheet in chain.from_iterable(tables.values()):
        parts += [_read_eyes(sheet, "left"), _read_eyes(sheet, "right")]
    eyes = pd.concat(parts, ignore_index=True)
    if eyes.empty:
        raise OcuflowError(f"{root}: {table_names} has no rows")
    _check_agreement(eyes)
    eyes = _with_extra_labels(eyes)

    pictures = classify_files(root, files, layout)
    images = _without_test_folders(pictures.images)
    index = ImageIndex(images, _without_test_folders(pictures.unknown))
    copies = eyes.image.map(index.find)
    if not copies.any():
        raise OcuflowError(f"{root}: none of the {len(eyes)} photographs listed in {table_names} is here")
    originals = copies.map(_best_copy)
    eyes["status"] = eyes.status.where(originals.notna(), MISSING)
    eyes["image"] = originals.fillna(eyes.image)
    unlisted = tuple(sorted(set(images) - set(chain.from_iterable(copies))))

    understood = [f"Table: {table_names}. Each eye's findings come from its diagnostic keywords."]
    understood += describe_folder(originals.dropna())
    understood += [describe_task(name, spec) for name, spec in TASKS.items()]
    return Source(root, to_manifest(eyes), TASKS, tuple(tables), unlisted, tuple(understood), extra_labels=EXTRA_LABELS)


def odir_encodings(layout: Layout) -> list[str]:
    return [layout.encoding] if layout.encoding else [*ENCODINGS, "gb18030"]  # as a Chinese Excel saves it


def find_odir_tables(root: Path, files: list[str], layout: Layout) -> dict[str, list[pd.DataFrame]]:
    """Return the sheets that have ODIR's columns, by their file."""
    return search_tables(root, named_tables(layout) or files, [(name,) for name in REQUIRED], odir_encodings(layout))


def _without_test_folders(files: list[str]) -> list[str]:
    """Return the files less the challenge's test photographs, which have no labels."""
    return [file for file in files if "test" not in basename(dirname(file)).casefold()]


def _best_copy(files: list[str]) -> str | None:
    """Return a file that is not preprocessed, if there is one. Kaggle's archive has an image up to three times."""
    return min(files, key=lambda file: ("preprocessed" in file.casefold(), file), default=None)


def _read_eyes(sheet: pd.DataFrame, eye: str) -> pd.DataFrame:
    """Return the manifest's columns for the left or the right eyes, with each one's `row` in the sheet."""

    def column(name: str) -> pd.Series:
        found = find_column(sheet, [name])
        return pd.Series("", sheet.index, dtype=str) if found is None else found

    keywords = column(f"{eye} diagnostic keywords")
    labels = keywords.map({cell: join(findings_of(cell)) for cell in keywords.unique()})
    eyes = pd.DataFrame(
        {
            "image": column(f"{eye} fundus"),
            "key": column(f"{eye} fundus").map(plain),
            "patient": parse_patients(column("id")),
            "keywords": keywords,
            "labels": labels,
            "status": labels.map(lambda found: OK if found else f"{UNLABELLED}: no finding among its keywords"),
            "eye": eye,
            "age": parse_ages(column("patient age")).replace("1", ""),  # 1 stands for unknown
            "sex": parse_sexes(column("patient sex")),
        }
    )
    return eyes[eyes.key != ""].rename_axis("row").reset_index()


def _with_extra_labels(eyes: pd.DataFrame) -> pd.DataFrame:
    """Return one row for each photograph, with the extra labels that all its rows give it."""
    statements: dict[str, set[str]] = defaultdict(set)
    for key, keywords in zip(eyes.key.tolist(), eyes.keywords.tolist(), strict=True):
        statements[key].add(keywords)
    read = cache(extra_labels_of)  # few eyes differ in their keywords
    eyes = eyes.drop_duplicates("key")
    found = [read(frozenset(statements[key])) for key in eyes.key.tolist()]
    return eyes.assign(
        extra_labels=[join(present) for present, _ in found],
        extra_unknown=[join(unknown) for _, unknown in found],
    )


def _check_agreement(eyes: pd.DataFrame) -> None:
    """Stop if two rows give one photograph different patients or findings."""
    distinct = eyes.drop_duplicates(["key", "patient", "labels"])
    conflicts = distinct[distinct.key.duplicated(keep=False)].sort_values("key", kind="stable")
    if len(conflicts):
        one = conflicts.iloc[0]
        other = conflicts.iloc[1]
        raise OcuflowError(
            f"{one.image} is patient {one.patient} with {one.labels or 'no finding'} in {one.row}, but patient "
            f"{other.patient} with {other.labels or 'no finding'} in {other.row}; correct one or remove it"
        )

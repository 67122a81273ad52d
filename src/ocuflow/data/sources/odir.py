"""ODIR-5K, from its workbook, Kaggle's full_df.csv, or both.

The columns N to O describe the patient and `labels` keeps one finding of several, so an eye's findings
come from its diagnostic keywords.
"""

import re
from pathlib import Path
from posixpath import basename, dirname

import pandas as pd

from ocuflow.core import spellings as cells
from ocuflow.core.errors import OcuflowError
from ocuflow.core.task_spec import ODIR_FINDINGS, TaskSpec
from ocuflow.data.manifest import MISSING, OK, UNLABELLED, join
from ocuflow.data.settings import Layout
from ocuflow.data.sources.messages import describe_folder, describe_task
from ocuflow.data.sources.names import ImageIndex, find_pictures
from ocuflow.data.sources.rows import ENCODINGS
from ocuflow.data.sources.source import Source, to_manifest
from ocuflow.data.sources.tables import find_column, named_tables, search_tables

KEYWORDS = {
    "normal fundus": "normal",
    "proliferative retinopathy": "diabetes",
    "diabetic retinopathy": "diabetes",
    "glaucoma": "glaucoma",
    "cataract": "cataract",
    "age-related macular": "amd",
    "hypertensive": "hypertension",
    "myopia": "myopia",
    "myopic": "myopia",
}
QUALITY_TERMS = (
    "lens dust",
    "low image quality",
    "optic disk photographically invisible",
    "image offset",
    "anterior segment image",
    "no fundus image",
)
QUESTIONS = {"": TaskSpec("multilabel", ODIR_FINDINGS, "normal")} | {
    disease: TaskSpec("binary", (disease,), "normal") for disease in ("amd", "cataract", "glaucoma", "myopia")
}
REQUIRED = ("ID", "Left-Fundus", "Right-Fundus", "Left-Diagnostic Keywords", "Right-Diagnostic Keywords")


def findings_of(keywords: str) -> list[str]:
    found: set[str] = set()
    # The full-width comma is the only character beyond ASCII here, whatever an encoding has made of it.
    for term in filter(None, map(cells.plain, re.split(r"[,;?]|[^\x00-\x7f\u2010-\u2014]+", cells.plain(keywords)))):
        term = re.sub("[\u2010-\u2014]", "-", term)
        named = {finding for keyword, finding in KEYWORDS.items() if re.search(f"(?<!ab){keyword}", term)}
        if re.search("[a-z]{3}", term) and (named or not any(quality in term for quality in QUALITY_TERMS)):
            found |= named or {"other"}
    return [finding for finding in ODIR_FINDINGS if finding in found and (finding != "normal" or len(found) == 1)]


def read_odir(root: Path, files: list[str], layout: Layout) -> Source:
    tables = named_tables(layout) or files
    encodings = [layout.encoding] if layout.encoding else [*ENCODINGS, "gb18030"]  # as a Chinese Excel saves it
    found = search_tables(root, tables, [(name,) for name in REQUIRED], encodings)
    eyes = pd.concat(_eyes(sheet, eye) for sheets in found.values() for sheet in sheets for eye in ("left", "right"))
    if eyes.empty:
        raise OcuflowError(f"{root}: {', '.join(found)} has no rows")
    _check_agreement(eyes)
    eyes = eyes.drop_duplicates("key")

    # The challenge's test photographs have no labels, and Kaggle's archive holds the rest up to three times.
    pictures = find_pictures(root, files, layout)
    images = [name for name in pictures.images if "test" not in basename(dirname(name)).casefold()]
    index = ImageIndex(images, [name for name in pictures.unknown if "test" not in basename(dirname(name)).casefold()])
    matches = eyes.image.map(index.find)
    if not matches.any():
        raise OcuflowError(f"{root}: none of the {len(eyes)} photographs listed in {', '.join(found)} is here")
    best = matches.map(lambda copies: min(copies, key=lambda c: ("preprocessed" in c.casefold(), c), default=None))
    eyes["status"] = eyes.status.where(best.notna(), MISSING)
    eyes["image"] = best.fillna(eyes.image)
    unlisted = tuple(sorted(set(images) - {copy for copies in matches for copy in copies}))
    understood = [f"Table: {', '.join(found)}. Each eye's findings come from its diagnostic keywords."]
    understood += describe_folder(best.dropna())
    understood += [describe_task(name, spec) for name, spec in QUESTIONS.items()]
    return Source(root, to_manifest(eyes), QUESTIONS, tuple(found), unlisted, tuple(understood))


def _eyes(sheet: pd.DataFrame, eye: str) -> pd.DataFrame:
    def column(name: str) -> pd.Series:
        found = find_column(sheet, [name])
        return pd.Series("", sheet.index, dtype=str) if found is None else found

    labels = column(f"{eye} diagnostic keywords").map(lambda keywords: join(findings_of(keywords)))
    eyes = pd.DataFrame(
        {
            "image": column(f"{eye} fundus"),
            "key": column(f"{eye} fundus").map(cells.plain),
            "patient": cells.patients(column("id")),
            "labels": labels,
            "status": labels.map(lambda found: OK if found else f"{UNLABELLED}: no finding among its keywords"),
            "eye": eye,
            "age": cells.ages(column("patient age")).replace("1", ""),  # 1 stands for unknown
            "sex": cells.sexes(column("patient sex")),
        }
    )
    return eyes[eyes.key != ""].rename_axis("row").reset_index().set_axis(eyes.key[eyes.key != ""].to_numpy())


def _check_agreement(eyes: pd.DataFrame) -> None:
    distinct = eyes.drop_duplicates(["key", "patient", "labels"])
    if (clashes := distinct[distinct.key.duplicated(keep=False)].sort_values("key", kind="stable")).size:
        one, other = clashes.iloc[0], clashes.iloc[1]
        raise OcuflowError(
            f"{one.image} is patient {one.patient} with {one.labels or 'no finding'} in {one.row}, but patient "
            f"{other.patient} with {other.labels or 'no finding'} in {other.row}; correct one or remove it"
        )

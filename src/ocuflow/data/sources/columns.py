"""Which column of a table has which role."""

import re
from collections.abc import Iterable

import pandas as pd

from ocuflow.core.errors import OcuflowError
from ocuflow.core.spellings import EYES, plain
from ocuflow.data.settings import Layout
from ocuflow.data.sources.classes import GRADE_WORDS
from ocuflow.data.sources.labels import MAX_FINDINGS
from ocuflow.data.sources.messages import NONE, single_option
from ocuflow.data.sources.names import SourceFiles, words
from ocuflow.data.sources.tables import column_key, find_column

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
RIVAL_SHARE = 0.8  # of the files that the best column names
PATIENT_NAME = re.compile(
    r"(patient|pat|pt|subject|subj|participant|person|case|paciente)(id|no|nr|num|number|code|identifier|name|key)?"
    r"|(id|code)(patient|paciente)|pid|(hospital|nhs|record)(id|no|number)"
    r"|.*(patient|patienten|subject|participant|paciente)(id|no|nr|number|code|identifier|key|hash|uid|uuid|ref)"
)
LABEL_WORDS = {
    *(GRADE_WORDS - {"score"}),
    *("label", "labels", "class", "category", "target", "diagnosis", "dx", "disease", "condition", "finding"),
    *("findings", "pathology", "normal", "healthy", "abnormal", "referable", "retinopathy", "maculopathy", "npdr"),
    *("pdr", "dme", "edema", "oedema", "glaucoma", "amd", "armd", "cataract", "myopia", "drusen", "cnv", "rop"),
}
OTHER_WORDS = {
    *("size", "format", "width", "height", "resolution", "x", "y", "fovea", "index", "unnamed", "id", "name", "path"),
    *("quality", "gradable", "gradability", "clarity", "focus", "illumination", "field", "artifact", "artifacts"),
    *("age", "sex", "gender", "race", "ethnicity", "nationality", "country", "birth", "dob", "weight", "bmi"),
    *("date", "time", "year", "visit", "camera", "device", "scanner", "site", "clinic", "hospital", "source"),
    *("grader", "reader", "confidence", "comment", "comments", "note", "notes", "fold", "set", "split", "usage"),
    *("eye", "side", "laterality", "education", "income", "smoking", "smoker", "patient"),
}


def column_name(sheet: pd.DataFrame, names: Iterable[str]) -> str | None:
    """Return the sheet's spelling of the first of the names that it has."""
    column = find_column(sheet, list(names))
    return None if column is None else str(column.name)


def find_roles(sheet: pd.DataFrame, layout: Layout) -> dict[str, str]:
    """Return the column of each role that has one, by the option or else by its usual names."""
    roles = {}
    for role, usual in USUAL_NAMES.items():
        given = getattr(layout, role)
        name = None if given == NONE else column_name(sheet, [given] if given else usual)
        if name is not None:
            roles[role] = name
    return roles


def find_labels(sheet: pd.DataFrame, layout: Layout) -> dict[str, str]:
    """Return the columns of labels that the option or a usual name gives, by the name of their findings."""
    wanted = {name: [name] for name in layout.labels} or {"label": list(USUAL_LABELS)}
    found = {name: column_name(sheet, names) for name, names in wanted.items()}
    return {} if None in found.values() else {name: str(column) for name, column in found.items()}


def free_columns(sheet: pd.DataFrame, taken: Iterable[str]) -> list[str]:
    """Return the columns that have a name of their own, some content and no role yet."""
    names = list(sheet.columns)
    return [name for name in names if name and name not in taken and names.count(name) == 1 and sheet[name].any()]


def possible_labels(sheet: pd.DataFrame, names: list[str]) -> tuple[list[str], list[str]]:
    """Return the columns whose names say that they hold labels, and the others that could."""
    likely = []
    possible = []
    for name in names:
        values = {plain(cell) for cell in sheet[name].unique()} - {""}
        found = set(words(name))
        is_measurement = any(re.fullmatch(r"-?\d*[.,]\d+", value) for value in values)
        if not 0 < len(values) <= MAX_FINDINGS or is_measurement or values <= set(EYES):
            continue
        if found & LABEL_WORDS and not found & (OTHER_WORDS - {"eye", "name"}):
            likely.append(name)
        elif len(values) > 1 and not found & OTHER_WORDS and not is_patient_name(name):
            has_repeats = len(values) < len(sheet)
            if has_repeats or len(names) == 1:
                possible.append(name)
    return likely, possible


def is_patient_name(name: str) -> bool:
    return bool(PATIENT_NAME.fullmatch(column_key(name)))


def find_image_column(sheet: pd.DataFrame, names: list[str], pictures: SourceFiles) -> str | None:
    """Return the column whose cells name the most files, unless another names other files nearly as well."""
    named = {}
    for name in names:
        files = {cell: pictures.index.find(cell) for cell in sheet[name].unique()}
        named[name] = {cell: found for cell, found in files.items() if found}
    most = max(map(len, named.values()), default=0)
    named = {name: found for name, found in named.items() if len(found) > RIVAL_SHARE * most}
    # A row's number may be a file's by chance, and a name is not.
    named = {name: found for name, found in named.items() if not all(map(str.isdecimal, found))} or named
    best = max(named, key=lambda name: len(named[name]), default=None)
    # Grades also name files, where files are numbered.
    if best is None or 4 * sheet[best].nunique() < sheet[best].ne("").sum():
        return None
    for name in named:
        if name != best:
            pairs = zip(sheet[best].map(named[best].get), sheet[name].map(named[name].get), strict=True)
            if any(isinstance(a, list) and isinstance(b, list) and set(a).isdisjoint(b) for a, b in pairs):
                raise OcuflowError(
                    f"{sheet.attrs['file']}: the columns {best!r} and {name!r} both name images; "
                    f"choose with {single_option('image', best)} or {single_option('image', name)}"
                )
    return best


def eye_pairs(sheet: pd.DataFrame) -> dict[str, dict[str, str]]:
    """Return the pairs of columns whose names differ only in the eye, by what their names share and then by eye."""
    pairs: dict[str, dict[str, str]] = {}
    for name in sheet.columns.drop_duplicates(keep=False):
        found = words(name)
        sides = [word for word in found if word in EYES]
        if len(sides) == 1:
            shared = [word for word in found if word not in (*sides, "eye")] + re.findall(r"\d+", name)
            pairs.setdefault("_".join(shared), {})[EYES[sides[0]]] = name
    return {shared: pair for shared, pair in pairs.items() if len(pair) == 2}

"""From columns of labels to findings, and to the questions that they can answer."""

import re
from dataclasses import dataclass

import pandas as pd

from ocuflow.data.manifest import OK, UNLABELLED, join
from ocuflow.data.settings import Layout
from ocuflow.data.sources.cells import plain
from ocuflow.errors import OcuflowError
from ocuflow.runtime.question import Question

YES = {"1", "yes", "y", "true", "positive", "pos", "present"}
NO = {"0", "no", "n", "false", "negative", "neg", "absent"}
UNGRADED = {"-1", "ungradable", "ungraded"}
GENERIC = {"label", "labels", "class", "target"}
HEALTHY = re.compile(r"normal|healthy|control|none|negative|(no|non|not)[ _-].+")
MAX_FINDINGS = 100


@dataclass(frozen=True)
class Column:
    name: str
    findings: pd.Series  # a tuple per row, or None where the label is unknown
    question: Question
    is_flag: bool = False


def read_labels(table: pd.DataFrame, layout: Layout) -> tuple[pd.DataFrame, dict[str, Question]]:
    """The manifest's `labels`, `unknown` and `status`, and the default tasks."""
    columns = [_column(plain(name), table[name], layout, alone=table.shape[1] == 1) for name in table]
    rows = []
    for cells in zip(*(column.findings for column in columns), strict=True):
        unknown = [column for column, cell in zip(columns, cells, strict=True) if cell is None]
        present = [finding for cell in cells for finding in cell or ()]
        status = UNLABELLED if len(unknown) == len(columns) else OK
        rows.append((join(present), join(f for column in unknown for f in column.question.findings), status))
    return pd.DataFrame(rows, table.index, ["labels", "unknown", "status"]), _questions(columns)


def _column(name: str, cells: pd.Series, layout: Layout, alone: bool) -> Column:
    values = cells.map(plain).replace(list(UNGRADED), "")
    known = set(values) - {""}
    if not known:
        raise OcuflowError(f"column {name!r}: expected labels, but no image that was found has one")
    if known <= YES | NO and not (alone and layout.order):
        finding = "positive" if name in GENERIC else name.replace(";", ",")
        flags = values.map(lambda value: ((finding,) if value in YES else ()) if value else None)
        return Column(name, flags, Question("binary", (finding,)), is_flag=True)
    if (strays := values[~values.isin(YES | NO | {""})]).size < 0.02 * len(values) and not layout.kind:
        raise OcuflowError(
            f"{strays.index[0]}: expected yes or no (1 or 0) in column {name!r}, found {strays.iloc[0]!r}; "
            "if these are classes, say so with --kind"
        )

    separators = "[;|,]" if layout.kind == "multilabel" else "[;|]"
    lists = values.map(lambda value: sorted(set(map(plain, re.split(separators, value))) - {""}))
    if not layout.kind and (mixed := [v for v in known if "," in v and set(map(plain, v.split(","))) & known]):
        raise OcuflowError(
            f"column {name!r}: {min(mixed)!r} may be one class or several findings; "
            "say which with --kind multiclass or --kind multilabel"
        )
    classes = sorted(set().union(*lists), key=lambda value: (int(value) if value.isdecimal() else 0, value))
    if len(classes) > MAX_FINDINGS:
        raise OcuflowError(f"column {name!r}: expected at most {MAX_FINDINGS} different labels, found {len(classes)}")
    if order := [plain(grade) for grade in layout.order]:
        if (strays := values[~values.isin([*order, ""])]).size:
            raise OcuflowError(f"{strays.index[0]}: expected one of {', '.join(order)}, found {strays.iloc[0]!r}")
        classes = order
    elif layout.kind == "ordinal" and not all(map(str.isdecimal, classes)):
        raise OcuflowError(f"column {name!r}: give the order of {', '.join(classes)} with --order, mildest first")

    prefix = f"{name}_" if not alone or any(map(str.isdecimal, classes)) else ""  # "2" alone names nothing
    findings = lists.map(lambda found: tuple(prefix + value for value in found) or None)
    return Column(name, findings, _question(name, classes, prefix, layout, several=lists.map(len).max() > 1))


def _question(name: str, classes: list[str], prefix: str, layout: Layout, several: bool) -> Question:
    findings = tuple(prefix + value for value in classes)
    healthy = next((prefix + value for value in classes if HEALTHY.fullmatch(value)), None)
    kind = layout.kind or ("multilabel" if several else "ordinal" if layout.order else None)
    if several and kind != "multilabel":
        raise OcuflowError(f"column {name!r}: a {kind} task has one label per image, but some rows have several")
    if kind == "binary" or (kind is None and len(findings) == 2 and healthy):
        healthy = findings[0] if layout.order else healthy
        if len(findings) != 2 or not healthy:
            raise OcuflowError(
                f"column {name!r}: a binary task needs two classes, named as --order NEGATIVE,POSITIVE; "
                f"found {', '.join(classes)}"
            )
        return Question("binary", tuple(finding for finding in findings if finding != healthy), healthy)
    return Question(kind or "multiclass", findings, healthy)


def _questions(columns: list[Column]) -> dict[str, Question]:
    """Yes-or-no columns make one multi-label task together; any other column is a task of its own."""
    if len(columns) == 1:
        return {"": columns[0].question}
    flags = tuple(column.question.findings[0] for column in columns if column.is_flag)
    questions = {column.name: column.question for column in columns if not column.is_flag or len(flags) == 1}
    if len(flags) > 1:
        questions[""] = Question("multilabel", flags, next(filter(HEALTHY.fullmatch, flags), None))
    return questions

"""From columns of labels to each image's findings, and to the tasks that they define."""

import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import chain

import pandas as pd

from ocuflow.core.errors import OcuflowError
from ocuflow.core.spellings import counted, plain
from ocuflow.core.task_spec import TaskSpec
from ocuflow.data.manifest import OK, UNLABELLED, join
from ocuflow.data.settings import Layout
from ocuflow.data.sources.classes import healthy_candidates, near_duplicates
from ocuflow.data.sources.messages import NONE, describe_task, listed, option
from ocuflow.data.sources.tasks import Classes, choose_healthy, choose_task

YES = {"1", "yes", "y", "true", "positive", "pos", "present"}
NO = {"0", "no", "n", "false", "negative", "neg", "absent"}
UNGRADED = {"-1", "ungradable", "ungraded"}
GENERIC = {"label", "labels", "class", "target"}
NEGATIVE = re.compile(r"normal|healthy|control|none|negative|(no|non|not)[ _-].+")
ABNORMAL = "abnormal"  # the finding of a column that says only whether an eye is healthy
MAX_FINDINGS = 100
MAX_TYPO_SHARE = 0.02  # fewer other values than this among yes and no are typos, and not classes


@dataclass(frozen=True)
class Labels:
    rows: pd.DataFrame  # the manifest's `labels`, `unknown` and `status`
    specs: dict[str, TaskSpec]
    understood: list[str]
    doubts: list[str]


@dataclass(frozen=True)
class Column:
    name: str
    findings: pd.Series  # a tuple per row, or None where the label is unknown
    spec: TaskSpec
    ungraded: tuple[str, ...]  # what the manifest lists as unknown for a row without a label
    is_flag: bool = False
    doubts: list[str] = field(default_factory=list)


def read_labels(table: pd.DataFrame, layout: Layout, titles: dict[str, str]) -> Labels:
    """Return what the columns of `table` say of each row. `titles` has what messages should call each column."""
    values = {name: _values(plain(name), table[name], layout) for name in table}
    ordered = _ordered_columns(values, layout)
    flags = [name for name in table if _is_flag(values[name])]
    alone = table.shape[1] == 1
    columns = []
    understood = []
    for name in table:
        if not values[name].any():
            raise OcuflowError(f"{titles[name]}: expected labels, but no image that was found has one")
        # An order that fits some columns says nothing of the others.
        own_layout = layout.model_copy(update={"order": ()}) if ordered and name not in ordered else layout
        unknown = table[name][values[name] == ""]
        if name in flags and not (alone and layout.order):
            columns.append(_flag_column(plain(name), titles[name], values[name], layout, alone, len(flags) == 1))
        else:
            columns.append(_class_column(plain(name), titles[name], values[name], unknown, own_layout, alone))
        understood += _describe_unknown(titles[name], unknown)

    rows = []
    for cells in zip(*(column.findings.tolist() for column in columns), strict=True):
        ungraded = [column for column, cell in zip(columns, cells, strict=True) if cell is None]
        present = chain.from_iterable(filter(None, cells))
        unknown_findings = chain.from_iterable(column.ungraded for column in ungraded)
        status = UNLABELLED if len(ungraded) == len(columns) else OK
        rows.append((join(present), join(unknown_findings), status))
    labelled = pd.DataFrame(rows, table.index, ["labels", "unknown", "status"])

    specs, doubts = _tasks(columns, layout)
    column_doubts = chain.from_iterable(column.doubts for column in columns)
    doubts = [*column_doubts, *doubts, *_unmet_healthy(specs, layout)]
    for name, spec in specs.items():
        understood += [describe_task(name, spec), *_describe_contradictions(labelled, spec)]
    return Labels(labelled, specs, understood, doubts)


def _values(name: str, cells: pd.Series, layout: Layout) -> pd.Series:
    """Return the cells in plain spelling, renamed as the user asks, and empty where the label is unknown."""
    meanings = _meanings(name, layout)
    is_respelt = bool(layout.rename or layout.unknown)

    def read(cell: str) -> str:
        value = plain(cell)
        if value in meanings or not is_respelt:
            return meanings.get(value, value)
        parts = [meanings.get(part, part) for part in _split(value, layout)]
        return ";".join(filter(None, parts))

    return cells.map({cell: read(cell) for cell in cells.unique()})


def _meanings(name: str, layout: Layout) -> dict[str, str]:
    """Return what some values of a column stand for. An option may name the 5 in `grade` as the tasks do: `grade_5`."""
    meanings = dict.fromkeys(UNGRADED, "")
    for pair in layout.rename:
        old, _, new = pair.partition("=")
        meanings[plain(old)] = plain(new)
    for code in layout.unknown:
        column, _, value = code.rpartition("=")
        if plain(column) in ("", name):
            meanings[plain(value)] = ""

    prefix = f"{name}_"
    for old, new in list(meanings.items()):
        if old.startswith(prefix):
            meanings.setdefault(old.removeprefix(prefix), new.removeprefix(prefix))
    return meanings


def _split(value: str, layout: Layout) -> list[str]:
    separators = "[;|,]" if layout.kind == "multilabel" else "[;|]"
    return sorted(set(map(plain, re.split(separators, value))) - {""})


def _is_flag(values: pd.Series) -> bool:
    return set(values) <= YES | NO | {""}


def _ordered_columns(values: dict[str, pd.Series], layout: Layout) -> list[str]:
    """Return the columns that --order is meant for: those with just its grades, or else with some of them."""
    order = {plain(grade) for grade in layout.order}
    grades = {name: set(column) - {""} for name, column in values.items() if not _is_flag(column)}
    exact = [name for name in grades if grades[name] == order]
    return exact or [name for name in grades if grades[name] <= order]


def _class_column(name: str, title: str, values: pd.Series, unknown: pd.Series, layout: Layout, alone: bool) -> Column:
    """Return a column whose cells are classes, grades or lists of findings. `unknown` has the cells that are not."""
    known = set(values) - {""}
    invalid = values[~values.isin(YES | NO | {""})]
    if invalid.size < MAX_TYPO_SHARE * len(values) and not (layout.kind or layout.order):
        raise OcuflowError(
            f"{invalid.index[0]}: expected yes or no (1 or 0) in {title}, found {invalid.iloc[0]!r}; if that means "
            f"unknown, say {option('unknown', *layout.unknown, *sorted(set(invalid)))}; "
            "if these are classes, --kind ordinal or --kind multiclass"
        )
    mixed = [value for value in known if "," in value and set(map(plain, value.split(","))) & known]
    if mixed and not layout.kind:
        raise OcuflowError(
            f"{title}: {min(mixed)!r} may be one class or several findings; "
            "say which with --kind multiclass or --kind multilabel"
        )

    lists = values.map({value: _split(value, layout) for value in values.unique()}.__getitem__)
    counts = Counter(chain.from_iterable(lists))
    names = sorted(counts, key=lambda value: (int(value) if value.isdecimal() else 0, value))
    if not names or len(names) > MAX_FINDINGS:
        raise OcuflowError(f"{title}: expected at most {MAX_FINDINGS} different labels, found {len(names)}")
    if layout.order:
        names = [plain(grade) for grade in layout.order]
        invalid = values[~values.isin([*names, ""])]
        if invalid.size:
            raise OcuflowError(
                f"{invalid.index[0]}: expected one of {', '.join(names)}, found {invalid.iloc[0]!r}; "
                f"if that means unknown, say {option('unknown', *layout.unknown, invalid.iloc[0])}"
            )

    prefix = f"{name}_" if not alone or any(map(str.isdecimal, names)) else ""  # "2" alone names nothing
    has_code = any(plain(cell).isdecimal() for cell in unknown.unique())
    classes = Classes(title, name, names, prefix, lists.map(len).max() > 1, has_code, has_neighbours=not alone)
    spec, doubts = choose_task(classes, layout)
    findings = lists.map(lambda found: tuple(prefix + value for value in found) or None)
    doubts = _spelling_doubts(title, counts, layout) + doubts
    return Column(name, findings, spec, _ungraded_findings(classes, layout), doubts=doubts)


def _ungraded_findings(classes: Classes, layout: Layout) -> tuple[str, ...]:
    """Return a column's labels, without the negative one of two.

    A dataset's version is a hash of these, so they do not follow the task, whose guesses may improve.
    """
    names = classes.names
    is_pair = len(names) == 2 and not (layout.kind or layout.order or classes.several)
    if is_pair or layout.kind == "binary":
        negative = names[0] if layout.order else next(filter(NEGATIVE.fullmatch, names), None)
        names = [name for name in names if name != negative]
    return tuple(classes.prefix + name for name in names)


def _flag_column(name: str, title: str, values: pd.Series, layout: Layout, alone: bool, is_only_flag: bool) -> Column:
    """Return a column of yes and no, whose finding is named after it."""
    finding = "positive" if name in GENERIC else name.replace(";", ",")
    spec = TaskSpec("binary", (finding,))
    yes: tuple[str, ...] = (finding,)
    no: tuple[str, ...] = ()
    doubts = []
    healthy = {plain(label) for label in layout.healthy}
    if (is_only_flag and name in healthy) or (alone and healthy & YES):
        yes = (finding if name in healthy else "normal",)
        no = (ABNORMAL,)
        spec = TaskSpec("binary", no, yes[0])
    elif is_only_flag and NONE not in layout.healthy and not healthy & NO and healthy_candidates([name])[0]:
        doubts = [
            f"{title}: yes seems to mean a healthy eye, so that the others have the finding; "
            f"say so with {option('healthy', *layout.healthy, name)}, "
            f"or that yes is the finding with {option('healthy', *layout.healthy, NONE)}"
        ]
    flags = values.map(lambda value: (yes if value in YES else no) if value else None)
    return Column(name, flags, spec, spec.findings, is_flag=True, doubts=doubts)


def _tasks(columns: list[Column], layout: Layout) -> tuple[dict[str, TaskSpec], list[str]]:
    """Return the tasks and doubts. Yes-or-no columns make one task together; any other is a task of its own."""
    if len(columns) == 1:
        return {"": columns[0].spec}, []
    flags = [column.spec.findings[0] for column in columns if column.is_flag]
    specs = {column.name: column.spec for column in columns if not column.is_flag or len(flags) == 1}
    if len(flags) < 2:
        return specs, []
    healthy, doubts = choose_healthy(Classes("the columns of yes and no", "", flags), layout)
    is_one_hot = layout.kind == "multiclass" and not specs
    specs[""] = TaskSpec("multiclass" if is_one_hot else "multilabel", tuple(flags), healthy)
    return specs, doubts


def _spelling_doubts(title: str, counts: Counter[str], layout: Layout) -> list[str]:
    settled = {plain(pair.partition("=")[0]) for pair in layout.rename} | set(map(plain, layout.order))
    by_count = sorted(counts, key=lambda name: (-counts[name], name))
    usual_of: dict[str, str] = {}
    for usual, rare in near_duplicates(by_count):
        if usual not in settled and rare not in settled:
            usual_of.setdefault(rare, usual_of.get(usual, usual))
    if not usual_of:
        return []
    pairs = " and ".join(f"{rare!r} may be {usual!r}" for rare, usual in usual_of.items())
    joined = option("rename", *layout.rename, *(f"{rare}={usual}" for rare, usual in usual_of.items()))
    kept = option("rename", *layout.rename, *(f"{rare}={rare}" for rare in usual_of))
    return [f"{title}: {pairs}, spelt otherwise; join them with {joined}, or keep them apart with {kept}"]


def _unmet_healthy(specs: dict[str, TaskSpec], layout: Layout) -> list[str]:
    """Return a doubt if --healthy names no class, as when it is misspelt."""
    healthy = [spec.against for spec in specs.values() if spec.against]
    findings = list(chain.from_iterable(spec.findings for spec in specs.values()))
    for label in layout.healthy:
        name = plain(label)
        is_met = any(found == name or found.endswith(f"_{name}") for found in healthy)
        if name and not is_met and name not in YES | NO:
            return [f"--healthy: expected one of {listed(dict.fromkeys(healthy + findings))}, found {label!r}"]
    return []


def _describe_unknown(title: str, cells: pd.Series) -> list[str]:
    counts = cells.str.casefold().value_counts().sort_index()
    found = [f"{count:,} {repr(cell) if cell else 'empty'}" for cell, count in counts.items()]
    return [f"Read as unknown in {title}: {', '.join(found)}."] if found else []


def _describe_contradictions(labelled: pd.DataFrame, spec: TaskSpec) -> list[str]:
    """Return how many rows have labels that the task cannot hold together."""
    if spec.kind == "binary":
        return []
    rows = labelled.labels[(labelled.status == OK) & (labelled.unknown == "")]
    count = 0
    for cell, repeats in rows.value_counts().items():
        present = set(str(cell).split(";")) & set(spec.findings)
        is_contrary = len(present) != 1 if spec.exclusive else spec.against in present and len(present) > 1
        if is_contrary:
            count += repeats
    if count and spec.exclusive:
        return [f"{counted(count, 'row')} with no class or with several will be left out of this task."]
    return [f"{counted(count, 'row')} marked {spec.against} and diseased at once: check them."] if count else []

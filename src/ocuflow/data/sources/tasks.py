"""From a column's classes to its task: the kind, the healthy class and the order, or a doubt about them."""

from dataclasses import dataclass
from itertools import pairwise

from ocuflow.core.errors import OcuflowError
from ocuflow.core.spellings import plain
from ocuflow.core.task_spec import Kind, TaskSpec
from ocuflow.data.settings import Layout
from ocuflow.data.sources import classes as names
from ocuflow.data.sources.messages import NONE, listed, option

WORST_USUAL_GRADE = 4  # of the international scale for retinopathy; datasets use 5 and 9 for "ungradable"


@dataclass(frozen=True)
class Classes:
    title: str  # what to call their column in a message
    column: str
    names: list[str]
    prefix: str = ""  # of their labels in the manifest
    several: bool = False  # whether an image may have more than one
    has_code: bool = False  # whether the user said that a number among them means "unknown"
    has_neighbours: bool = False  # whether there are other columns of labels


def choose_task(classes: Classes, layout: Layout) -> tuple[TaskSpec, list[str]]:
    """Return the most likely task, and a message for each other reading that the user must rule out."""
    healthy, doubts = choose_healthy(classes, layout)
    kind, order, kind_doubts = _kind_and_order(classes, healthy, layout)
    if classes.several and kind != "multilabel":
        raise OcuflowError(
            f"{classes.title}: a task of kind {kind} has one label per image, but some rows have several"
        )

    if not names_healthy(classes, layout):
        scale = names.numbered(order)
        starts_at_zero = order[0] == "0" or (scale is not None and scale[1][order[0]] == 0)
        if kind in ("ordinal", "binary") and starts_at_zero:
            healthy = order[0]
        if kind == "binary" and layout.order:
            healthy = order[0]
        if layout.order and healthy == order[0]:
            doubts = []
    if not layout.kind and len(order) == 2 and healthy and not classes.several and not layout.order:
        kind = "binary"

    findings = tuple(classes.prefix + name for name in order)
    against = classes.prefix + healthy if healthy else None
    if kind == "binary":
        if len(findings) != 2 or not against:
            raise OcuflowError(
                f"{classes.title}: a binary task needs two classes, named as --order NEGATIVE,POSITIVE; "
                f"found {', '.join(order)}"
            )
        findings = tuple(finding for finding in findings if finding != against)
    return TaskSpec(kind, findings, against), _ungraded_doubts(classes, healthy, layout) + doubts + kind_doubts


def names_healthy(classes: Classes, layout: Layout) -> str | None:
    """Return the class that --healthy names, NONE if it says that there is none, or else None."""
    given = {plain(name) for name in layout.healthy}
    for name in classes.names:
        if name in given or classes.prefix + name in given:
            return name
    return NONE if NONE in layout.healthy else None


def choose_healthy(classes: Classes, layout: Layout) -> tuple[str | None, list[str]]:
    """Return the healthy class, if there is one, and any doubt about it."""
    given = names_healthy(classes, layout)
    if given:
        return (None if given == NONE else given), []
    candidates, is_sure = names.healthy_candidates(classes.names)
    if is_sure:
        return next(iter(candidates), None), []
    choices = " or ".join(option("healthy", *layout.healthy, name) for name in candidates)
    doubt = (
        f"{classes.title}: {' or '.join(map(repr, candidates))} may be the healthy class; "
        f"say so with {choices}, or that none is with {option('healthy', *layout.healthy, NONE)}"
    )
    if len(candidates) > 1:
        joined = option("rename", *layout.rename, *(f"{name}={candidates[0]}" for name in candidates[1:]))
        doubt += f"; if they mean the same, join them with {joined}" if classes.column else ""
    return candidates[0], [doubt]


def _kind_and_order(classes: Classes, healthy: str | None, layout: Layout) -> tuple[Kind, list[str], list[str]]:
    if layout.kind not in (None, "ordinal") or classes.several:
        return layout.kind or "multilabel", classes.names, []
    if layout.order:
        return "ordinal", classes.names, []

    scale = names.numbered([name for name in classes.names if name != healthy or name[-1].isdecimal()])
    if scale and len(classes.names) > 1 and (len(classes.names) > 2 or len(scale[1]) == 2):
        return _numbered(classes, *scale, healthy, layout)
    order = names.severity_order(classes.names, healthy)
    if order:
        return "ordinal", order, []

    suggestion = option("order", *names.likely_order(classes.names, healthy))
    if layout.kind == "ordinal":
        raise OcuflowError(f"{classes.title}: give the order of the grades, mildest first, as in {suggestion}")
    may_be_grades = names.has_bare_degrees(classes.names) or names.is_grade_name(classes.column)
    if may_be_grades and len(classes.names) > 2:
        doubt = (
            f"{classes.title}: {listed(classes.names)} may be grades or unordered classes; "
            f"give their order, mildest first, as in {suggestion}, or say --kind multiclass"
        )
        return "multiclass", classes.names, [doubt]
    return "multiclass", classes.names, []


def _numbered(
    classes: Classes, prefix: str, numbers: dict[str, int], healthy: str | None, layout: Layout
) -> tuple[Kind, list[str], list[str]]:
    """Return the kind, order and doubts for classes that are numbers."""
    order = sorted(classes.names, key=lambda name: numbers.get(name, -1))
    codes = _possible_codes(numbers)
    if codes:
        unknown = [f"{classes.column}={code}" if classes.has_neighbours else code for code in codes]
        doubt = (
            f"{classes.title} has the values {', '.join(order)}. If {' or '.join(codes)} means ungradable, say "
            f"{option('unknown', *layout.unknown, *unknown)}; if all are grades, {option('order', *order)}; "
            "if they are unordered classes, --kind multiclass"
        )
        return layout.kind or "multiclass", order, [doubt]
    is_scale = names.is_grade_name(f"{classes.column} {prefix}") or prefix in ("r", "m") or classes.has_code
    if layout.kind or is_scale:
        return "ordinal", order, []
    if len(order) == 2:
        doubt = (
            f"{classes.title}: which of {order[0]} and {order[1]} is the healthy class? Say "
            f"{option('healthy', *layout.healthy, order[0])} or {option('healthy', *layout.healthy, order[1])}, "
            "or --kind multiclass if neither is"
        )
        return "multiclass", order, [] if healthy or NONE in layout.healthy else [doubt]
    doubt = (
        f"{classes.title}: {', '.join(order)} may be grades or unordered classes; "
        "say which with --kind ordinal or --kind multiclass"
    )
    return "multiclass", order, [doubt]


def _possible_codes(numbers: dict[str, int]) -> list[str]:
    """Return the highest values if they may stand for "ungradable": 5 after 0 to 4, or one far above the rest."""
    values = sorted(numbers.values())
    if values[-1] <= WORST_USUAL_GRADE or len(values) < 3:
        return []
    if values[0] == 0 and values[-1] == WORST_USUAL_GRADE + 1:
        first_code = values[-1]
    else:
        after_gaps = [high for low, high in pairwise(values) if high > max(low + 1, WORST_USUAL_GRADE)]
        if not after_gaps:
            return []
        first_code = after_gaps[0] if len(after_gaps) < 3 and after_gaps[0] > values[1] else values[-1]
    return [name for name, number in numbers.items() if number >= first_code]


def _ungraded_doubts(classes: Classes, healthy: str | None, layout: Layout) -> list[str]:
    """Return a doubt about names that say "not graded", spreadsheets' errors, and words among numbers."""
    suspects = names.may_be_ungraded(classes.names)
    others = [name for name in classes.names if not name.isdecimal() and name != healthy]
    if sum(map(str.isdecimal, classes.names)) > 1 and not classes.several:
        suspects = others
    kept = {*layout.order, *(pair.partition("=")[2] for pair in layout.rename)}
    found = [name for name in suspects if name not in map(plain, kept)]
    if not found:
        return []
    return [
        f"{classes.title}: {listed(found)} may mean that an image was not graded; say so with "
        f"{option('unknown', *layout.unknown, *found)}, or keep it as a class with "
        f"{option('rename', *layout.rename, *(f'{name}={name}' for name in found))}"
    ]

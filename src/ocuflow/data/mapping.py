"""A model's findings, from the labels of an export that was not made for it.

A label with a finding's name is that finding, and `--map` gives the others. A finding without labels is unknown.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import pandas as pd

from ocuflow.core.errors import OcuflowError, suggest
from ocuflow.core.spellings import counted, plain
from ocuflow.core.task_spec import TaskSpec
from ocuflow.data.derived import CUT, FALSE, TRUE, UNSURE, labels_of, truth_of
from ocuflow.data.manifest import OK, join_indicators
from ocuflow.data.settings import Definition
from ocuflow.data.sources import Source
from ocuflow.data.sources.messages import NONE, listed, single_option
from ocuflow.data.targets import ANY_DISEASE, label_states, task_labels

LabelMap: TypeAlias = Mapping[str, Sequence[str]]  # the terms of `--map`, by finding

QUALIFIERS = {"not": "none_of", "maybe": "maybe"}  # a term's first word, and its key in a `Definition`
NO_LABEL = "no label for the model's findings"
NO_CLASS = "in none of the model's classes, or in several"
NEITHER = "neither healthy nor with the model's finding"


@dataclass(frozen=True)
class MappedLabels:
    rows: pd.DataFrame  # the manifest's `labels` and `unknown` in the model's terms, and a `reason` if of no use
    findings: tuple[str, ...]  # those that the export labels
    assumptions: tuple[str, ...]  # in sentences that name no patient and no image


def map_labels(source: Source, spec: TaskSpec, label_map: LabelMap) -> MappedLabels:
    """Return what a source says of a model's findings."""
    definitions = _definitions(source, spec, label_map)
    truth = pd.DataFrame(UNSURE, source.manifest.index, task_labels(spec))
    assumptions = []
    for finding, definition in definitions.items():
        truth[finding] = truth_of(source, definition)
        assumptions.append(_describe(source, finding, definition, truth[finding]))
    findings = [finding for finding in spec.findings if finding in definitions]
    is_labelled = (truth[findings] != UNSURE).any(axis=1)

    healthy = _healthy_label(spec)
    if healthy in spec.findings and healthy not in definitions:
        truth[healthy] = _implied_health(source, spec, truth[findings])
        assumptions.append(_describe_health(source, healthy))
        findings += [healthy] if spec.exclusive else []
    absent = [finding for finding in spec.findings if finding not in (*findings, healthy)]
    if absent:
        assumptions.append(f"No label stands for {', '.join(absent)}, so nothing is measured of these.")

    reason = pd.Series("", truth.index, dtype=str)
    if spec.exclusive:
        reason[(truth[list(spec.findings)] == TRUE).sum(axis=1) != 1] = NO_CLASS
        truth = truth.where(truth == TRUE, FALSE)
    elif spec.kind == "binary" and healthy in definitions:
        reason[(truth != TRUE).all(axis=1)] = NEITHER
    reason[~is_labelled] = NO_LABEL
    if (reason[source.manifest.status == OK] == NEITHER).any():
        assumptions.append(
            f"The model tells {spec.findings[0]} from {healthy}, so eyes with neither are left out. "
            f"To count them as negatives, say {single_option('map', f'{healthy}={NONE}')}."
        )

    rows = {"labels": join_indicators(truth == TRUE), "unknown": join_indicators(truth == UNSURE), "reason": reason}
    in_order = tuple(finding for finding in spec.findings if finding in findings)
    return MappedLabels(pd.DataFrame(rows), in_order, tuple(assumptions))


def require_disease(source: Source, spec: TaskSpec, mapped: MappedLabels) -> None:
    """Raise an error that lists the labels and the option to type, unless one of the model's diseases has labels."""
    diseases = [spec.findings[column] for column in spec.abnormal]
    if set(diseases) & set(mapped.findings):
        return
    present, _ = label_states(source.manifest[source.manifest.status == OK], _all_labels(source))
    found = ", ".join(f"{label!r} ({count:,})" for label, count in present.sum().items())
    raise OcuflowError(
        f"no label is named like one of the model's diseases, {listed(diseases)}.\n"
        f"The labels, with their images, are {found}.\n"
        f"Say which mean what with --map FINDING=LABEL,LABEL, as in {_example(source, spec, diseases[0])}",
        private=False,
    )


def _definitions(source: Source, spec: TaskSpec, label_map: LabelMap) -> dict[str, Definition]:
    """Return the definition of each of the model's labels that the source can give."""
    names = task_labels(spec)
    stated: dict[str, Definition | None] = {}
    for name, terms in label_map.items():
        matching = [known for known in names if known == name] or [one for one in names if _key(one) == _key(name)]
        if len(matching) != 1:
            raise OcuflowError(f"--map: the model has no finding {name!r}; {suggest(name, names)}", private=False)
        try:
            stated[matching[0]] = None if list(terms) == [NONE] else _parse(source, terms)
        except ValueError as error:
            raise OcuflowError(f"--map {name}: {error}", private=False) from None

    taken = set()  # an image has one class, so a label that is joined to one no longer stands for its namesake
    if spec.exclusive:
        taken = {label for definition in filter(None, stated.values()) for label in definition.any_of}
    definitions: dict[str, Definition | None] = {}
    for name in names:
        labels = [label for label in _named(source, name) if label not in taken]
        definitions[name] = Definition(any_of=tuple(labels)) if len(labels) == 1 else None
    if ANY_DISEASE in names and not definitions[ANY_DISEASE] and _diseases(source):
        definitions[ANY_DISEASE] = Definition(any_of=tuple(_diseases(source)))
    return {name: definition for name, definition in (definitions | stated).items() if definition}


def _parse(source: Source, terms: Sequence[str]) -> Definition:
    """Return the definition that terms like `dme`, `2 or worse`, `not dme` and `maybe npdr` make together."""
    parts: dict[str, list[str]] = {"any_of": [], "maybe": [], "none_of": []}
    for term in terms:
        first, _, rest = term.partition(" ")
        is_qualified = first.casefold() in QUALIFIERS and rest and not _named(source, term)
        parts[QUALIFIERS[first.casefold()] if is_qualified else "any_of"].append(rest if is_qualified else term)
    if parts["maybe"] and not parts["any_of"]:
        raise ValueError("expected a label beside those with 'maybe'")

    # A bare value such as 2 may be in several columns, of which only one may have all the values given.
    values = [_without_cut(source, term) for term in parts["any_of"]]
    columns = [name for name in _columns(source) if all(_in_column(source, name, value) for value in values)]
    column = columns[0] if len(columns) == 1 else None
    labels = {key: [label for term in own for label in _resolve(source, term, column)] for key, own in parts.items()}
    return Definition.model_validate(labels)


def _resolve(source: Source, term: str, column: str | None) -> Sequence[str]:
    """Return the labels that a term stands for."""
    value = _without_cut(source, term)
    labels = _named(source, value)
    if len(labels) > 1 and column:
        labels = _in_column(source, column, value) or labels
    if len(labels) > 1:
        raise ValueError(f"{value!r} may be {' or '.join(map(repr, labels))}; say which")
    if not labels:
        raise ValueError(f"unknown label {value!r}; expected one of {listed(_all_labels(source))}")
    return labels if value == term else labels_of(source, f"{labels[0]} or worse")


def _without_cut(source: Source, term: str) -> str:
    cut = CUT.fullmatch(plain(term))
    return cut["grade"] if cut and not _named(source, term) else term


def _named(source: Source, name: str) -> list[str]:
    """Return the label with this name, or else those that have it as their value in some column."""
    if name in source.labels:
        return [name]
    respelt = [label for label in _all_labels(source) if _key(label) == _key(name)]
    return respelt or [label for column in _columns(source) for label in _in_column(source, column, name)]


def _in_column(source: Source, column: str, value: str) -> list[str]:
    return [label for label in _all_labels(source) if _key(label) == _key(f"{column}_{plain(value)}")]


def _columns(source: Source) -> list[str]:
    """Return the names that readers put before a value to make a label of it."""
    return sorted({*map(plain, source.label_columns), *source.specs, "class"} - {""})


def _key(name: str) -> str:
    return re.sub(r"(?<=\w)[ _-]+(?=\w)", "_", plain(name))


def _all_labels(source: Source) -> list[str]:
    """Return the source's labels, with grades in their order."""
    by_task = [label for spec in source.specs.values() for label in task_labels(spec)]
    return list(dict.fromkeys([*by_task, *source.extra_labels]))


def _diseases(source: Source) -> list[str]:
    """Return the labels with which an eye is not healthy, by the source's own account."""
    return list(dict.fromkeys(spec.findings[column] for spec in source.specs.values() for column in spec.abnormal))


def _healthy_label(spec: TaskSpec) -> str | None:
    return spec.findings[0] if spec.kind == "ordinal" else spec.against


def _implied_health(source: Source, spec: TaskSpec, truth: pd.DataFrame) -> pd.Series:
    """Return the truth of a healthy label that the source lacks, given the `truth` of the findings that it has.

    Any disease rules health out, also one that the model does not know. Among findings that may occur together nothing
    rules it in, since nobody looked for the rest; `healthy_eyes` then lets the eyes without a disease stand in.
    """
    present, _ = label_states(source.manifest, _diseases(source))
    is_diseased = present.any(axis=1) | (truth == TRUE).any(axis=1)
    is_free = (truth == FALSE).all(axis=1) & spec.exclusive
    return pd.Series(UNSURE, truth.index).mask(is_free, TRUE).mask(is_diseased, FALSE)


def _describe(source: Source, finding: str, definition: Definition, truth: pd.Series) -> str:
    """Return what a finding is taken to be, and which labels of the same columns its negatives have."""
    is_listed = source.manifest.status == OK
    parts = [" or ".join(definition.any_of)] if definition.any_of else []
    parts += [f"not {label}" for label in definition.none_of]
    meaning = " and ".join(parts)

    related = [task_labels(spec) for spec in source.specs.values() if spec.exclusive]
    siblings = [label for labels in related if set(labels) & set(definition.terms) for label in labels]
    present, _ = label_states(source.manifest[is_listed & (truth == FALSE)], list(dict.fromkeys(siblings)))
    others = present.columns[present.any()]
    counts = truth[is_listed].value_counts().reindex([TRUE, FALSE, UNSURE], fill_value=0)
    sentence = f"{finding} is {'the label of that name' if meaning == finding else meaning}: "
    sentence += f"{counted(counts[TRUE], 'image')} with it, {counts[FALSE]:,} without"
    sentence += f" ({', '.join(others)})" if len(others) else ""
    return sentence + (f", {counts[UNSURE]:,} unknown." if counts[UNSURE] else ".")


def _describe_health(source: Source, healthy: str) -> str:
    return (
        f"No label stands for {healthy}, so eyes without {' or '.join(_diseases(source))} count as healthy, "
        f"whatever else they may have. To choose them yourself, say {single_option('map', f'{healthy}=LABEL')}."
    )


def _example(source: Source, spec: TaskSpec, disease: str) -> str:
    """Return options that fit the shape of the source's labels. Whether they fit the meaning is the user's to say."""
    scales = [own.findings for own in source.specs.values() if own.kind == "ordinal" and len(own.findings) > 1]
    for grades in scales:
        if spec.kind == "ordinal" and len(grades) == len(spec.findings):
            return " ".join(single_option("map", "=".join(pair)) for pair in zip(spec.findings, grades, strict=True))
    if scales:
        return " or ".join(single_option("map", f"{disease}={grade} or worse") for grade in scales[0][1:3])
    return single_option("map", f"{disease}={next(iter(_diseases(source)), 'LABEL')}")

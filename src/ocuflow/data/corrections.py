"""Putting graders' labels in the place of a source's own, without leaving an image's labels at odds with each other."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from itertools import chain

import pandas as pd

from ocuflow.data.manifest import OK, UNLABELLED, causes, join
from ocuflow.data.sources import Source
from ocuflow.data.targets import ANY_DISEASE

LABEL_COLUMNS = ["labels", "unknown", "extra_labels", "extra_unknown"]
NOT_GRADABLE = f"{UNLABELLED}: graders could not grade it"

State = dict[str, bool | None]  # whether an image has each label; None if that is unknown


@dataclass(frozen=True)
class Vocabulary:
    """A source's labels, and how they bear on each other."""

    main: list[str]
    stated_extras: list[str]  # the reader's own extra labels, each a detail of some disease
    derived: list[str]
    diseases: dict[str, set[str]]  # by the healthy label that rules them out
    classes: list[set[str]]  # of which an image has one each

    @classmethod
    def of(cls, source: Source, defined: Source) -> "Vocabulary":
        """Return the vocabulary of `source`, which is `defined` once it has its derived labels."""
        specs = list(source.specs.values())
        names = chain.from_iterable([*spec.findings, spec.against] for spec in specs)
        diseases: dict[str, set[str]] = {}
        for spec in specs:
            if spec.against:
                diseases.setdefault(spec.against, set()).update(set(spec.findings) - {spec.against})
        return cls(
            main=[name for name in dict.fromkeys(names) if name and name not in source.extra_labels],
            stated_extras=list(source.extra_labels),
            derived=[name for name in defined.extra_labels if name not in source.extra_labels],
            diseases=diseases,
            classes=[set(spec.findings) for spec in specs if spec.exclusive],
        )

    @property
    def extras(self) -> list[str]:
        return [*self.stated_extras, *self.derived]


def with_corrections(source: Source, corrections: pd.DataFrame, define: Callable[[Source], Source]) -> Source:
    """Return the source with its derived labels, which `define` adds, and with the corrections made in their order.

    `corrections` has a manifest's `row`, the labels that a grader was `asked` for, the `labels` given and `gradable`.
    """
    defined = define(source)
    vocabulary = Vocabulary.of(source, defined)
    manifest = defined.manifest
    corrections = corrections[corrections.row.isin(manifest.index[causes(manifest).isin([OK, UNLABELLED])])]
    if corrections.empty:
        return defined

    states = _read_states(manifest.loc[corrections.row.unique()], vocabulary)
    statuses = {}
    last_asked = {}
    for row, asked, labels, gradable in corrections[["row", "asked", "labels", "gradable"]].to_numpy().tolist():
        statuses[row] = OK if gradable else NOT_GRADABLE
        last_asked[row] = asked.split(";")
        if gradable:
            answers = {label: label in labels.split(";") for label in last_asked[row]}
            states[row] = _corrected(states[row], answers, vocabulary)
    manifest = _with_states(manifest, states, vocabulary)
    manifest.loc[list(statuses), "status"] = list(statuses.values())

    if vocabulary.derived:  # they follow from the corrected labels, unless the last grade gave them
        redefined = define(replace(source, manifest=manifest)).manifest
        for row, derived in _read_states(redefined.loc[list(states)], vocabulary).items():
            names = set(vocabulary.derived) - set(last_asked[row])
            states[row] |= {name: derived[name] for name in names if derived[name] is not None}
        manifest = _with_states(manifest, states, vocabulary)
    return replace(defined, manifest=manifest)


def _corrected(before: State, answers: dict[str, bool], vocabulary: Vocabulary) -> State:
    """Return an image's labels after a grade. One that the grade puts in doubt, and does not give, becomes unknown."""
    answers = {label: answer for label, answer in answers.items() if label in before}
    for healthy, diseases in vocabulary.diseases.items():
        if answers.get(healthy) and ANY_DISEASE in answers:
            answers |= dict.fromkeys(diseases, False)
        # To a grader who was asked for one disease, "healthy" says nothing of another.
        if answers.get(healthy) and any(before[disease] for disease in diseases - answers.keys()):
            answers[healthy] = False
    changed = {label for label, answer in answers.items() if before[label] not in (None, answer)}

    after = dict(before)
    if not changed.isdisjoint(vocabulary.extras):
        after = dict.fromkeys(before)
    elif changed:
        after |= dict.fromkeys([*vocabulary.extras, ANY_DISEASE])
    for classes in vocabulary.classes:
        if any(answers.get(label) for label in classes):
            after |= dict.fromkeys(classes, False)
    after |= answers

    for healthy, diseases in vocabulary.diseases.items():
        found = {after[disease] for disease in diseases}
        if True in found:
            after[healthy] = False
        elif found == {False} and healthy not in answers and not diseases.isdisjoint(answers):
            after[healthy] = True
        elif answers.get(ANY_DISEASE) and found == {False}:
            after |= dict.fromkeys(diseases)
        if answers.get(healthy) and diseases <= answers.keys():
            after |= dict.fromkeys(set(vocabulary.stated_extras) - answers.keys(), False)
    return after


def _read_states(rows: pd.DataFrame, vocabulary: Vocabulary) -> dict[int, State]:
    names = [*vocabulary.main, *vocabulary.extras]
    states = {}
    for row, cells, cause in zip(rows.index, rows[LABEL_COLUMNS].to_numpy().tolist(), causes(rows), strict=True):
        labels, unknown, extra_labels, extra_unknown = (set(cell.split(";")) for cell in cells)
        state: State = {name: name in labels | extra_labels for name in names}
        state |= dict.fromkeys(names if cause == UNLABELLED else (unknown | extra_unknown) & set(names))
        states[row] = state | {ANY_DISEASE: None}
    return states


def _with_states(manifest: pd.DataFrame, states: dict[int, State], vocabulary: Vocabulary) -> pd.DataFrame:
    """Return the manifest with these rows' labels. A cell keeps its spelling unless its labels change."""

    def having(state: State, names: Collection[str], value: bool | None) -> list[str]:
        return [name for name in names if state[name] is value]

    cells = []
    for state, old_cells in zip(states.values(), manifest.loc[list(states), LABEL_COLUMNS].to_numpy(), strict=True):
        new_cells = [
            having(state, vocabulary.main, True),
            having(state, vocabulary.main, None),
            having(state, [*vocabulary.extras, ANY_DISEASE], True),
            having(state, vocabulary.extras, None),
        ]
        pairs = zip(old_cells, new_cells, strict=True)
        cells.append([old if set(old.split(";")) == set(new) else join(new) for old, new in pairs])
    manifest = manifest.copy()
    manifest.loc[list(states), LABEL_COLUMNS] = cells
    return manifest

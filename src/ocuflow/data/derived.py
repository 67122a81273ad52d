"""Labels that params.yaml defines from a dataset's own: unions, cuts on a grade, and their absence.

They follow three-valued logic (Kleene's). With unknown between false and true, "or" is a maximum and "and" a minimum.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ocuflow.core.errors import OcuflowError, suggest
from ocuflow.core.spellings import plain
from ocuflow.data.manifest import OK, join_indicators
from ocuflow.data.settings import Definition
from ocuflow.data.sources import Source
from ocuflow.data.targets import ANY_DISEASE, label_states

FALSE = 0.0
UNSURE = 0.5
TRUE = 1.0
CUT = re.compile(r"(?P<grade>.+) or (worse|more)")


def with_derived_labels(source: Source, definitions: Mapping[str, Definition], key: str = "derived") -> Source:
    """Return the source with each defined label among its extra ones. Errors name the definitions by `key`.

    A definition may use those before it.
    """
    if definitions and source.doubts:  # a code for "ungradable" would count as a grade
        raise OcuflowError("\n".join([f"{key}: the labels must be settled first.", *source.doubts]), private=False)
    for name, definition in definitions.items():
        try:
            source = _with_label(source, name, definition)
        except ValueError as error:
            raise OcuflowError(f"{key}.{name}: {error}", private=False) from None
    return source


def _with_label(source: Source, name: str, definition: Definition) -> Source:
    if name in source.labels or name == ANY_DISEASE:
        raise ValueError("the dataset has this label already; choose another name")
    truth = truth_of(source, definition)
    labelled = truth[source.manifest.status == OK]
    if not (labelled == TRUE).any():
        raise ValueError("no image has this label, so it says nothing")
    if not (labelled == FALSE).any():
        raise ValueError("no image is known to lack this label, so it says nothing")

    present, unknown = label_states(source.manifest, source.extra_labels)
    present[name] = truth == TRUE
    unknown[name] = truth == UNSURE
    manifest = source.manifest.assign(extra_labels=join_indicators(present), extra_unknown=join_indicators(unknown))
    return replace(source, manifest=manifest, extra_labels=(*source.extra_labels, name))


def truth_of(source: Source, definition: Definition) -> pd.Series:
    """Return TRUE, FALSE or UNSURE for each image."""
    is_not_ruled_out = TRUE - _any_of(source, definition.none_of)
    if not definition.any_of:
        return is_not_ruled_out
    possibly = _any_of(source, definition.maybe).clip(upper=UNSURE)
    is_named = np.maximum(_any_of(source, definition.any_of), possibly)
    return np.minimum(is_named, is_not_ruled_out)


def _any_of(source: Source, terms: Sequence[str]) -> pd.Series:
    truth = pd.Series(FALSE, source.manifest.index)
    for term in terms:
        for label in labels_of(source, term):
            truth = np.maximum(truth, _truth_of_label(source, label))
    return truth


def _truth_of_label(source: Source, label: str) -> pd.Series:
    # Where one of two classes is not graded, a manifest lists only the positive one as unknown.
    opposites = [spec.findings[0] for spec in source.specs.values() if spec.kind == "binary" and spec.against == label]
    present, unknown = label_states(source.manifest, [label, *opposites])
    return present[label].astype(float).mask(unknown.any(axis=1), UNSURE)


def labels_of(source: Source, term: str) -> Sequence[str]:
    """Return the labels that a term stands for: itself, or a grade and all worse ones."""
    for label in term, plain(term):
        if label in source.labels:
            return [label]
    cut = CUT.fullmatch(plain(term))
    grade = cut["grade"] if cut else plain(term)
    if grade not in source.labels:
        raise ValueError(f"unknown label {grade!r}; {suggest(grade, sorted(source.labels))}")
    for spec in source.specs.values():
        if spec.kind == "ordinal" and grade in spec.findings:
            return spec.findings[spec.findings.index(grade) :]
    raise ValueError(f"{grade!r} is not a grade; give the grades, mildest first, with --order, or list the labels")

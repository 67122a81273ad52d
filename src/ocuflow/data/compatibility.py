"""Whether a new export means the same to a dataset's tasks as its present version does.

Much of a table is read by guessing, and a column that comes, goes or is renamed can change the guess.
"""

from collections.abc import Collection
from difflib import get_close_matches

from ocuflow.core.errors import OcuflowError
from ocuflow.core.spellings import counted
from ocuflow.data.changes import Changes
from ocuflow.data.ingestion import ANONYMOUS_PREFIX, IngestedDataset
from ocuflow.data.manifest import indicators, usable
from ocuflow.data.settings import Layout
from ocuflow.data.sources.messages import NONE, listed, option, single_option
from ocuflow.data.sources.tables import column_key


def require_compatible(
    before: IngestedDataset | None,
    after: IngestedDataset,
    changes: Changes | None,
    layout: Layout,
    task_labels: Collection[str],
    allow_new_labels: bool = False,
) -> None:
    """Raise an error that names the option to type, if `after` would change what labels or patients mean.

    `before` and `changes` are None if there is no version to compare with. `layout` is how `after` was read, and
    `task_labels` are the labels that tasks read from the dataset.
    """
    _require_clear_roles(before, after)
    if before and changes:
        _require_patients(before, after, layout)
        _require_same_label_columns(before, after, changes, layout, task_labels)
    if task_labels and not allow_new_labels:
        _require_known_labels(before, after, layout, task_labels)


def _require_clear_roles(before: IngestedDataset | None, after: IngestedDataset) -> None:
    """Stop at an unused column that may hold patients or splits, unless the dataset has had it all along."""
    accepted = before.source.role_doubts if before else ()
    doubts = [doubt for doubt in after.source.role_doubts if doubt not in accepted]
    if doubts:
        raise OcuflowError("\n".join(doubts), private=False)


def _require_patients(before: IngestedDataset, after: IngestedDataset, layout: Layout) -> None:
    """Stop if the patient column is gone, since the new images of known patients could then fall in any split."""
    had_column = (before.source.manifest.patient != "").any()
    is_new = ~after.pictures.isin(before.pictures)
    anonymous = int((is_new & after.manifest.identifier.str.startswith(ANONYMOUS_PREFIX)).sum())
    if had_column and anonymous and layout.patient != NONE:
        raise OcuflowError(
            f"the table no longer names patients, so {counted(anonymous, 'new image')} could be tested while their "
            "patients are trained on. Give `ocuflow data add` the column with --patient, or say that there is none "
            f"with {single_option('patient', NONE)}",
            private=False,
        )


def _require_same_label_columns(
    before: IngestedDataset, after: IngestedDataset, changes: Changes, layout: Layout, task_labels: Collection[str]
) -> None:
    """Stop if labels come from other columns now, unless these say the same or the user has chosen them."""
    old_columns = before.source.label_columns
    new_columns = after.source.label_columns
    if not old_columns or not new_columns or set(map(column_key, old_columns)) == set(map(column_key, new_columns)):
        return
    switch = f"the labels would now come from {listed(new_columns)}, and not from {listed(old_columns)}"
    keep = f"To keep them as they are, give `ocuflow data add` {option('labels', *old_columns)}"

    vanished = sorted((before.source.labels - after.source.labels) & set(task_labels))
    if vanished:
        raise OcuflowError(
            f"{switch}, so no image would have the label {listed(vanished)} that a task uses. {keep} on an export "
            "that has those columns; or else take the label out of the tasks in params.yaml",
            private=False,
        )

    relabelled = changes.labels_changed + changes.labels_gone
    only_adds_columns = set(map(column_key, old_columns)) < set(map(column_key, new_columns))
    if relabelled and not layout.labels and not only_adds_columns:
        raise OcuflowError(
            f"{switch}, which changes those of {counted(relabelled, 'image')}. {keep}; "
            f"to change them, {option('labels', *new_columns)}",
            private=False,
        )


def _require_known_labels(
    before: IngestedDataset | None, after: IngestedDataset, layout: Layout, task_labels: Collection[str]
) -> None:
    accepted = _labels_in_use(before) if before else set()
    unknown = sorted(_labels_in_use(after) - accepted - set(task_labels))
    if not unknown:
        return
    [nearest] = get_close_matches(unknown[0], task_labels, n=1) or ["LABEL"]
    rename = option("rename", *layout.rename, f"{unknown[0]}={nearest}")
    ungraded = option("unknown", *layout.unknown, unknown[0])
    raise OcuflowError(
        f"the dataset would get the new label {listed(unknown)}, which no task knows, so its images would be left out "
        "or count as negatives. Add it to a task's findings in params.yaml, or give `ocuflow data add` "
        f"{rename} if it is misspelt, {ungraded} if it means ungraded, or --new-labels",
        private=False,
    )


def _labels_in_use(ingested: IngestedDataset) -> set[str]:
    return set(indicators(usable(ingested.manifest).labels).columns)

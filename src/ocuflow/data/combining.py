"""One table of images from the datasets of a task, in which no person is in two splits."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import PurePath

import pandas as pd

from ocuflow.core.task_spec import TaskSpec
from ocuflow.data.identities import rule_name
from ocuflow.data.linking import components, person_links
from ocuflow.data.manifest import LEAK, OK, leave_out, usable
from ocuflow.data.settings import SplitRule
from ocuflow.data.split import RANKS
from ocuflow.data.targets import task_rows

CROSSES_DATASETS = f"{LEAK}: another dataset has the patient in a split that models learn more from"


@dataclass(frozen=True)
class Part:
    """A validated dataset, as a task draws on it."""

    dataset: str
    path: str  # of its folder, from the workspace
    rule: SplitRule
    manifest: pd.DataFrame
    labels: Collection[str] | None  # all that it gives, if that is known
    train_only: bool = False


def combine(parts: Sequence[Part], record: pd.DataFrame) -> pd.DataFrame:
    """Return the manifests together, with the columns `dataset` and `train_only`. The main dataset comes first.

    Images are then named from the workspace, and the patients of further datasets as in `idrid/17`. A person who is in
    several datasets is one group, and keeps only the images on the side nearest to training. `record` has the rows of
    the record of identities.
    """
    manifest = pd.concat([_qualified(part, is_main=part is parts[0]) for part in parts], ignore_index=True)
    manifest["group"] = _groups(manifest, parts, record)
    ranks = manifest.split.map(RANKS).astype(float)
    manifest = leave_out(manifest, ranks > ranks.groupby(manifest.group).transform("min"), CROSSES_DATASETS)
    is_used = manifest.status == OK
    return manifest.assign(
        split=manifest.split.where(is_used, ""),
        train_only=(manifest.train_only & is_used).groupby(manifest.group).transform("any"),
    )


def labelled_rows(
    manifest: pd.DataFrame, parts: Sequence[Part], spec: TaskSpec, auxiliary: Sequence[str]
) -> pd.DataFrame:
    """Return the usable rows that are labelled for a task. Each is unknown in the labels that its dataset lacks."""
    images = usable(manifest)
    tables = [task_rows(images[images.dataset == part.dataset], spec, auxiliary, part.labels) for part in parts]
    return pd.concat(tables, ignore_index=True)


def _qualified(part: Part, is_main: bool) -> pd.DataFrame:
    """Return a part's manifest with names that no other dataset's can be mistaken for."""
    manifest = part.manifest
    prefix = "" if is_main else f"{part.dataset}/"
    return manifest.assign(
        image=f"{PurePath(part.path).as_posix()}/" + manifest.image,
        patient=prefix + manifest.patient,
        group=prefix + manifest.group,
        split=manifest.split.mask((manifest.status == OK) & part.train_only, "train"),
        source=f"{part.dataset}: " + manifest.get("source", ""),  # the manifests of release 0.2.1 have none
        dataset=part.dataset,
        train_only=part.train_only,
    )


def _groups(manifest: pd.DataFrame, parts: Sequence[Part], record: pd.DataFrame) -> pd.Series:
    """Return each row's group, joined with any other that is the same person, under the first of their names."""
    rules = {part.dataset: rule_name(part.rule) for part in parts}
    is_current = (record.rule == record.dataset.map(rules)) | ~record.dataset.isin(rules)
    groups = "group " + manifest.group
    # Blank frames are all alike, and so are not on record.
    shows_a_person = (manifest.status == OK) | (manifest.digest.isin(record.digest) & (manifest.identifier != ""))
    links = [*person_links(record, is_current, rules), (groups[shows_a_person], manifest.digest[shows_a_person])]
    [persons] = components(links, [groups])
    return manifest.group.groupby(persons).transform("first")

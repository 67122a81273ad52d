"""What a new export changes in a dataset. Images are compared by their pictures, whatever their files are called."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ocuflow.data.ingestion import ANONYMOUS_PREFIX, IngestedDataset
from ocuflow.data.linking import components
from ocuflow.data.manifest import LEAK, UNLABELLED, causes
from ocuflow.data.split import RANKS, TRAIN
from ocuflow.inference.people import patient_key


@dataclass(frozen=True)
class Changes:
    """Counts only, so that they can be printed anywhere."""

    patients_added: int
    patients_changed: int  # their pictures were under another identifier
    patients_gone: int
    images_added: int
    images_changed: int  # the same picture in another file
    images_gone: int
    labels_added: int  # on images that had none
    labels_changed: int
    labels_gone: int
    moved: int  # images that leave their split

    def describe(self) -> list[str]:
        lines = [
            f"Patients: {self.patients_added:,} added, {self.patients_changed:,} changed, {self.patients_gone:,} gone.",
            f"Images: {self.images_added:,} added, {self.images_changed:,} changed, {self.images_gone:,} gone.",
            f"Labels: {self.labels_added:,} added, {self.labels_changed:,} changed, {self.labels_gone:,} gone.",
        ]
        if self.moved:
            lines.append(
                f"{self.moved:,} held-out images move towards training or are left out, as their patients are there "
                "now. To split afresh, change the dataset's split.seed in params.yaml."
            )
        return lines


def compare(before: IngestedDataset, after: IngestedDataset) -> Changes:
    """Return how many patients, images and labels `after` adds, changes and lacks."""
    old = _picture_rows(before)
    new = _picture_rows(after)
    is_kept = kept_pictures(before, after)[old.index]
    is_added = ~new.picture.isin(old.picture)

    # An image is compared with all that showed its picture, since one picture may be in a dataset twice.
    def differs(*columns: str) -> pd.Series:
        keys = ["picture", *columns]
        return ~is_added & ~pd.MultiIndex.from_frame(new[keys]).isin(pd.MultiIndex.from_frame(old[keys]))

    was_labelled = new.picture.isin(old.picture[old.is_labelled])
    rank_now = new.split.map(RANKS).astype(float).mask(causes(new) == LEAK, -1)
    rank_before = new.picture.map(old.split.map(RANKS).groupby(old.picture).min())
    has_moved = (rank_now < rank_before) & (rank_before > TRAIN) & differs("split")
    return Changes(
        patients_added=len(set(new.patient) - set(new.patient[~is_added]) - set(old.patient[~is_kept])),
        patients_changed=new.patient[differs("patient")].nunique(),
        patients_gone=len(set(old.patient) - set(old.patient[is_kept]) - set(new.patient[is_added])),
        images_added=int(is_added.sum()),
        images_changed=int(differs("image", "digest").sum()),
        images_gone=int((~is_kept).sum()),
        labels_added=int((~is_added & ~was_labelled & new.is_labelled).sum()),
        labels_changed=int((differs("labels", "unknown") & was_labelled & new.is_labelled).sum()),
        labels_gone=int((differs("is_labelled") & ~new.is_labelled).sum()),
        moved=int(has_moved.sum()),
    )


def kept_pictures(before: IngestedDataset, after: IngestedDataset) -> pd.Series:
    """Return which rows of the earlier manifest show a picture that the later one has too, or a copy of one."""
    pictures = before.pictures
    copies = (pictures.iloc[before.copies[:, 0]], pictures.iloc[before.copies[:, 1]])
    old, new = components([copies], [pictures, after.pictures])
    return pd.Series(np.isin(old, new), pictures.index)


def _picture_rows(ingested: IngestedDataset) -> pd.DataFrame:
    """Return the rows that show a picture."""
    manifest = ingested.manifest
    is_anonymous = manifest.identifier.str.startswith(ANONYMOUS_PREFIX)
    rows = manifest.assign(
        picture=ingested.pictures,
        # An image that stands for a patient is named after its file, which may change.
        patient=manifest.patient.map(patient_key).mask(is_anonymous, ingested.pictures),
        is_labelled=causes(manifest) != UNLABELLED,
    )
    return rows[rows.picture != ""]

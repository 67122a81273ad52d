"""Labelled images from elsewhere, as a test of a model that never saw them.

`evaluate`, `calibrate`, `compare`, `gates.outside` and studies all choose their images here.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from ocuflow.core.console import out
from ocuflow.core.errors import OcuflowError
from ocuflow.core.spellings import counted
from ocuflow.core.storage import fingerprint
from ocuflow.core.task_spec import TaskSpec
from ocuflow.data.identities import Identities
from ocuflow.data.ingestion import SAMPLE, IngestedDataset, build_manifest
from ocuflow.data.manifest import (
    BAD,
    CONFLICT,
    EXTRA_COLUMNS,
    MISSING,
    NO_PATIENT,
    UNLABELLED,
    causes,
)
from ocuflow.data.mapping import NEITHER, NO_CLASS, NO_LABEL, LabelMap, MappedLabels, map_labels, require_disease
from ocuflow.data.settings import Limits, Modality, SplitRule
from ocuflow.data.sketches import find_copies, sketches_of
from ocuflow.data.sources import MODALITIES
from ocuflow.evaluation.predictions import Predictions
from ocuflow.inference.model import Model
from ocuflow.packaging.seen_images import FILE, seen_sketches
from ocuflow.pipeline.datasets.exports import Export
from ocuflow.pipeline.datasets.records import read_dataset, read_identities
from ocuflow.pipeline.image_sets import ImageSet
from ocuflow.pipeline.scoring import predict_images
from ocuflow.pipeline.workspace import Workspace

EXTERNAL = "external"  # the split of every image here
UNLISTED = "not in the table, nor in a class's folder"
SEEN = "a training or validation image of the model, or a copy of one"
SEEN_PATIENT = "of a patient whom the model has seen"
REASONS = {
    MISSING: "listed, but not found",
    CONFLICT: "listed twice, with other labels or patients",
    NO_PATIENT: "no patient, although the others have one",
    UNLABELLED: NO_LABEL,
}
# What metrics.json calls each reason, in the order in which they apply.
REASON_KEYS = {
    UNLISTED: "unlisted",
    REASONS[MISSING]: "missing",
    REASONS[CONFLICT]: "conflicting",
    REASONS[NO_PATIENT]: "no_patient",
    NO_LABEL: "unlabelled",
    NO_CLASS: "no_class",
    NEITHER: "other_disease",
    SEEN: "seen",
    SEEN_PATIENT: "seen_patient",
}
NO_ACCOUNT = f"The package lacks {FILE}, so the model's training images could not be left out. Results may be too high."
EXACT_FILES_ONLY = (
    "The package knows {count:,} of its {total:,} training and validation images only as exact files, as packages of "
    "release 0.2.1 do. A copy that was saved again or resized is not noticed, and would make results too high."
)
UNSURE_PATIENTS = (
    "Patients are not stated for every image, so two images of one patient may count as two patients. "
    "Intervals may be too narrow, and figures by patient may be those by eye."
)


@dataclass(frozen=True)
class Cohort:
    """The images of an export on which a model may be judged, and an account of all the others."""

    image_set: ImageSet  # `labels` are in the model's terms, and `export_labels` as found; refused images stay
    left_out: pd.DataFrame  # image, patient and reason
    findings: tuple[str, ...]  # those that the export labels
    assumptions: tuple[str, ...]  # about labels and patients; these and the caveats name no patient and no image
    caveats: tuple[str, ...]  # what every result from these images must say
    sketches: dict[str, bytes]  # of the images in `image_set`, by digest, for a package that learns from them

    @property
    def reasons(self) -> dict[str, int]:
        """Return how many images were left out for each reason."""
        counts = self.left_out.reason.value_counts()
        return {reason: int(counts[reason]) for reason in REASON_KEYS if reason in counts}


def predict_export(
    model: Model, export: Export, label_map: LabelMap, workspace: Workspace | None
) -> tuple[Predictions, Cohort]:
    """Return what `predict` answers for the labelled images of an export that are new to the model, and who they are.

    It prints how the export was read. A workspace lends its caches and its record of identities.
    """
    cohort = read_cohort([model], export, label_map, workspace)
    predictions = predict_images(model, cohort.image_set, workspace.cache if workspace else None)
    if predictions.refused.all():
        modality = model.card.preprocessing.modality
        raise OcuflowError(f"{model.name} reads {modality} images, and grades none of these {len(predictions):,}")
    return predictions, cohort


def read_cohort(models: Sequence[Model], export: Export, label_map: LabelMap, workspace: Workspace | None) -> Cohort:
    """Return an export's labelled images, less the patients whom any of the models has seen. All have one task."""
    card = models[0].card
    modality: Modality = "oct" if card.preprocessing.modality == "oct" else "fundus"
    stated = export.modality or MODALITIES.get(export.format, modality)
    if stated != modality:
        raise OcuflowError(f"{models[0].name} reads {modality} images, and these are {stated} images", private=False)
    source = export.read(needs_tasks=True)
    mapped = map_labels(source, card.spec, label_map)
    require_disease(source, card.spec, mapped)
    out.print(*mapped.assumptions, sep="\n")

    accounted = [model.folder for model in models if (model.folder / FILE).exists()]
    seen = seen_sketches(*accounted)
    identities = read_identities(workspace, "", SplitRule()) if workspace else Identities()
    cache = _inspections(workspace, export.root) if workspace else None
    ingested = build_manifest(source, modality, export.layout.patient_pattern, identities, cache)
    _require_limits(ingested.manifest, export.limits)

    cohort = _cohort(ingested, mapped, seen, seen.values())
    included = cohort.image_set.images
    left_out = [f"Left out {counted(count, 'image')}: {reason}." for reason, count in cohort.reasons.items()]
    if included.empty:
        raise OcuflowError(" ".join(["no image is left on which to judge the model.", *left_out]), private=False)
    out.print(*ingested.understood, *left_out, sep="\n")
    blind_spots = _exact_files_only(seen, identities) if len(accounted) == len(models) else [NO_ACCOUNT]
    assumptions = (*source.understood, *cohort.assumptions)
    return replace(cohort, assumptions=assumptions, caveats=(*cohort.caveats, *blind_spots))


def external_images(
    workspace: Workspace, name: str, spec: TaskSpec, seen: Collection[str], sketches: Collection[bytes] = ()
) -> ImageSet:
    """Return the cohort's images for one of the workspace's datasets. `seen` and `sketches` are a model's."""
    ingested = read_dataset(workspace, name)
    image_set = _cohort(ingested, map_labels(ingested.source, spec, {}), seen, sketches).image_set
    return ImageSet(image_set.root, image_set.images.assign(dataset=name))


def _cohort(
    ingested: IngestedDataset, mapped: MappedLabels, seen: Collection[str], sketches: Collection[bytes]
) -> Cohort:
    """Return the images to score. Splits do not count, and refusals stay, since a clinic would have them too."""
    manifest = ingested.manifest
    # An unreadable file may have no patient, and is then counted as one.
    manifest = manifest.assign(group=manifest.group.mask(manifest.patient == "", manifest.image), split=EXTERNAL)
    record = ingested.identities.rows
    copies = [*seen, *find_copies(record, manifest.digest, sketches)]
    is_copy = manifest.digest.isin(copies) | ingested.pictures.isin(record.picture[record.digest.isin(copies)])
    shows_seen_person = ingested.identities.seen(manifest.digest, copies)

    reason = causes(manifest).map(REASONS).fillna(mapped.rows.reason)
    reason = reason.mask((reason == "") & is_copy, SEEN)
    reason = reason.mask((reason == "") & manifest.group.isin(manifest.group[shows_seen_person]), SEEN_PATIENT)
    unlisted = pd.DataFrame({"image": ingested.source.unlisted, "patient": "", "reason": UNLISTED}, dtype=str)
    left_out = manifest[["image", "patient"]].assign(reason=reason)[reason != ""]

    images = manifest.assign(labels=mapped.rows.labels, unknown=mapped.rows.unknown, export_labels=manifest.labels)
    images = images[reason == ""].drop(columns=EXTRA_COLUMNS).reset_index(drop=True)
    return Cohort(
        image_set=ImageSet(ingested.source.root, images),
        left_out=pd.concat([unlisted, left_out], ignore_index=True),
        findings=mapped.findings,
        assumptions=(*mapped.assumptions, *ingested.understood),
        caveats=tuple(dict.fromkeys(SAMPLE if one == SAMPLE else UNSURE_PATIENTS for one in ingested.caveats)),
        sketches=sketches_of(record, images.digest[images.digest != ""]),
    )


def _exact_files_only(seen: Mapping[str, bytes], identities: Identities) -> list[str]:
    """Return a caveat if some of a model's images have neither a sketch nor a descriptor in the workspace's record."""
    recorded = set(identities.rows.digest[identities.rows.descriptor != b""].tolist())
    count = sum(not sketch and digest not in recorded for digest, sketch in seen.items())
    return [EXACT_FILES_ONLY.format(count=count, total=len(seen))] if count else []


def _inspections(workspace: Workspace, root: Path) -> Path:
    return workspace.inspections(f"export.{fingerprint(root.resolve())}")  # no dataset's name has a dot


def _require_limits(manifest: pd.DataFrame, limits: Limits) -> None:
    """Raise an error if a limit that the user gave is exceeded. The defaults are for training, and do not apply."""
    found = causes(manifest)
    shares = {
        "max_missing_share": (found == MISSING).mean(),
        "max_bad_share": found[found != MISSING].isin(BAD).mean(),
    }
    for name, limit in limits.model_dump(exclude_unset=True).items():
        if shares[name] > limit:
            option = "--" + name.replace("_", "-")
            raise OcuflowError(f"{option}: expected at most {limit:.1%}, found {shares[name]:.1%}", private=False)

"""Another dataset, as a test of a model that never saw it."""

from collections.abc import Collection
from dataclasses import replace

from ocuflow.core.task_spec import TaskSpec
from ocuflow.data.manifest import OK, UNGRADABLE, UNREADABLE, causes
from ocuflow.data.targets import select
from ocuflow.pipeline.datasets.records import read_dataset
from ocuflow.pipeline.image_sets import ImageSet
from ocuflow.pipeline.workspace import Workspace


def external_images(workspace: Workspace, name: str, spec: TaskSpec, seen: Collection[str]) -> ImageSet:
    """Return a dataset's labelled images, less those of any patient who has a picture among the `seen` digests.

    Ungradable and unreadable images stay, since a clinic would give them to the model too. Findings that the dataset
    never labels are unknown.
    """
    intake = read_dataset(workspace, name)
    manifest = intake.manifest
    # An unreadable file may have no patient, and is then counted as one.
    manifest = manifest.assign(group=manifest.group.mask(manifest.patient == "", manifest.image))
    seen_groups = manifest.group[intake.identities.seen(manifest.digest, seen)]
    manifest = manifest[~manifest.group.isin(seen_groups) & causes(manifest).isin([OK, UNGRADABLE, UNREADABLE])]

    manifest = manifest.assign(split="external")

    labelled: set[str | None] = set()
    for source_spec in intake.source.specs.values():
        labelled |= {*source_spec.findings, source_spec.against}
    if not spec.exclusive:  # among exclusive classes, one that is absent is simply no image's
        unlabelled = [finding for finding in spec.findings if finding not in labelled]
        manifest = manifest.assign(unknown=manifest.unknown + "".join(f";{finding}" for finding in unlabelled))
    if spec.against not in labelled:
        spec = replace(spec, against=None)
    return ImageSet(intake.source.root, select(manifest, spec))

"""Another dataset, as a test of a model that never saw it."""

from collections.abc import Collection

from ocuflow.core.task_spec import TaskSpec
from ocuflow.data.manifest import LEAK, OK, UNGRADABLE, UNREADABLE, causes
from ocuflow.data.targets import task_rows
from ocuflow.pipeline.datasets.records import read_dataset
from ocuflow.pipeline.image_sets import ImageSet
from ocuflow.pipeline.workspace import Workspace


def external_images(workspace: Workspace, name: str, spec: TaskSpec, seen: Collection[str]) -> ImageSet:
    """Return a dataset's labelled images, less those of any patient who has a picture among the `seen` digests.

    The dataset's own splits do not count. Ungradable and unreadable images stay, since a clinic would give them to the
    model too. Findings that the dataset neither labels nor derives are unknown.
    """
    intake = read_dataset(workspace, name)
    manifest = intake.manifest
    # An unreadable file may have no patient, and is then counted as one.
    manifest = manifest.assign(group=manifest.group.mask(manifest.patient == "", manifest.image))
    seen_groups = manifest.group[intake.identities.seen(manifest.digest, seen)]
    manifest = manifest[~manifest.group.isin(seen_groups) & causes(manifest).isin([OK, LEAK, UNGRADABLE, UNREADABLE])]
    images = task_rows(manifest.assign(split="external", dataset=name), spec, known=intake.source.labels)
    return ImageSet(intake.source.root, images)

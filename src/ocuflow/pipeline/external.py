"""Another dataset, as a test of a model that never saw it."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import pandas as pd

from ocuflow.core.task_spec import TaskSpec
from ocuflow.data.manifest import usable
from ocuflow.data.targets import select
from ocuflow.pipeline.datasets.records import read_dataset
from ocuflow.pipeline.workspace import Workspace


def external_images(
    workspace: Workspace, name: str, spec: TaskSpec, seen: Collection[str]
) -> tuple[Path, pd.DataFrame]:
    """Return its folder, and its images less those of anybody in a `seen` file.

    Findings that it never labels are unknown.
    """
    intake = read_dataset(workspace, name)
    source = intake.source
    manifest = usable(intake.manifest[~intake.identities.seen(intake.manifest.digest, seen)])
    labelled = {label for q in source.specs.values() for label in (*q.findings, q.against)}
    if not spec.exclusive:  # a class that is absent is simply not any image's
        manifest["unknown"] += "".join(f";{finding}" for finding in spec.findings if finding not in labelled)
    return source.root, select(manifest, spec if spec.against in labelled else replace(spec, against=None))

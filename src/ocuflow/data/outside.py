"""Another dataset, as a test of a model that never saw it."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import pandas as pd

from ocuflow.data.intake import take_in
from ocuflow.data.manifest import usable
from ocuflow.data.sources import read_source
from ocuflow.data.targets import select
from ocuflow.runtime.question import Question
from ocuflow.workspace import Workspace


def outside_images(
    workspace: Workspace, name: str, question: Question, seen: Iterable[str]
) -> tuple[Path, pd.DataFrame]:
    """Its folder, and its images but those of patients with a `seen` digest. Findings it never labels are unknown."""
    dataset = workspace.config.datasets[name]
    source = read_source(workspace.root / dataset.path, dataset.format, dataset.layout)
    manifest = take_in(source, dataset.modality, dataset.split, workspace.inspections(name)).manifest
    manifest = usable(manifest[~manifest.group.isin(manifest.group[manifest.digest.isin(list(seen))])])
    labelled = {label for q in source.questions.values() for label in (*q.findings, q.against)}
    if not question.exclusive:  # a class that is absent is simply not any image's
        manifest["unknown"] += "".join(f";{finding}" for finding in question.findings if finding not in labelled)
    return source.root, select(manifest, question if question.against in labelled else replace(question, against=None))

"""Another dataset, as a test of a model that never saw it."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import pandas as pd

from ocuflow.data.manifest import usable
from ocuflow.data.targets import select
from ocuflow.runtime.question import Question
from ocuflow.workspace import Workspace
from ocuflow.workspace.records import read_dataset


def outside_images(
    workspace: Workspace, name: str, question: Question, seen: Collection[str]
) -> tuple[Path, pd.DataFrame]:
    """Return its folder, and its images less those of anybody in a `seen` file.

    Findings that it never labels are unknown.
    """
    intake = read_dataset(workspace, name)
    source = intake.source
    manifest = usable(intake.manifest[~intake.identities.seen(intake.manifest.digest, seen)])
    labelled = {label for q in source.questions.values() for label in (*q.findings, q.against)}
    if not question.exclusive:  # a class that is absent is simply not any image's
        manifest["unknown"] += "".join(f";{finding}" for finding in question.findings if finding not in labelled)
    return source.root, select(manifest, question if question.against in labelled else replace(question, against=None))

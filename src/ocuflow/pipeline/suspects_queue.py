"""Putting suspect training labels before graders, by way of the service's records."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from sqlalchemy import select

from ocuflow.core.console import progress
from ocuflow.core.errors import OcuflowError
from ocuflow.core.parallel import parallel_map
from ocuflow.data.archives import locate
from ocuflow.data.digests import content_digests
from ocuflow.data.ingestion import ANONYMOUS_PREFIX
from ocuflow.data.task import TaskInfo
from ocuflow.grading.cases import queue_suspects
from ocuflow.grading.rules import UNGRADED
from ocuflow.inference.package import printable
from ocuflow.inference.people import TABLE
from ocuflow.pipeline.grading import update_cases
from ocuflow.pipeline.workspace import Workspace
from ocuflow.records.grading_tables import Case
from ocuflow.records.photographs import describe_photograph, keep_photograph, set_patient
from ocuflow.records.schema import Photograph
from ocuflow.records.store import open_records


def queue_for_graders(
    workspace: Workspace, task: str, info: TaskInfo, ranking: pd.DataFrame, root: Path, count: int
) -> int:
    """Make the first images of a ranking that nobody has graded the task's suspects, and return how many they are."""
    records = open_records(workspace.root)
    with records.read() as session:
        query = select(Photograph.digest).join(Case).where(Case.task == task, Case.state != UNGRADED)
        graded = set(session.scalars(query))
    suspects = ranking[~ranking.digest.isin(graded)].drop_duplicates("digest").head(count)
    if (suspects.image.map(content_digests(root, suspects.image)) != suspects.digest).any():
        raise OcuflowError(f"{root} has changed since it was validated; run `dvc repro` or `dvc pull` first")

    def read(row: dict[str, str]) -> tuple[Photograph, bytes]:
        content = _content(locate(root, row["image"]))
        photograph = describe_photograph(content, info.preprocessing.modality)
        photograph.digest = row["digest"]  # by which its grades come back to it, also if it is a row of an archive
        photograph.name = printable(row["image"])
        for column in "eye", "site", "age", "sex":
            setattr(photograph, column, row[column])
        if not row["identifier"].startswith(ANONYMOUS_PREFIX):
            set_patient(photograph, row["identifier"], _scope(row), TABLE)
        return photograph, content

    ids = []
    for photograph, content in progress(parallel_map(read, suspects.to_dict("records")), "Queueing", len(suspects)):
        with records.write() as session:  # one each, so that the server is not kept waiting
            ids.append(keep_photograph(records, session, photograph, content).id)
    with records.write() as session:
        queue_suspects(session, task, info.spec, suspects.assign(photograph_id=ids))
    update_cases(records, workspace, task)
    return len(ids)


def _scope(row: dict[str, str]) -> str:
    """Return the site, or else whatever tells the patient from a namesake."""
    return row["site"] or row["patient"].removeprefix(f"{row['dataset']}/").rpartition("/")[0]


def _content(image: Path | np.ndarray) -> bytes:
    if isinstance(image, Path):
        return image.read_bytes()
    file = io.BytesIO()
    Image.fromarray(image).save(file, "PNG")
    return file.getvalue()

"""Copying grades, labels and graded photographs from the service's records into a dataset's annotations."""

import shutil
from pathlib import Path

import pandas as pd
from sqlalchemy import select
from sqlalchemy.orm import Session

from ocuflow.core.console import out
from ocuflow.core.errors import OcuflowError
from ocuflow.core.spellings import counted, plain
from ocuflow.core.storage import atomic
from ocuflow.data.annotations import PHOTOGRAPHS, Annotations
from ocuflow.data.inspection import inspect_images
from ocuflow.data.manifest import join
from ocuflow.grading.labels import present_labels
from ocuflow.grading.tasks import find_task
from ocuflow.inference.people import GUESSES
from ocuflow.pipeline.datasets.forgotten import read_forgotten
from ocuflow.pipeline.workspace import Workspace
from ocuflow.records.grading_tables import Grade
from ocuflow.records.location import FOLDER_VARIABLE
from ocuflow.records.schema import Answer, Photograph
from ocuflow.records.store import Records, open_records

TIME = "%Y-%m-%dT%H:%M:%S.%fZ"


def update_annotations(workspace: Workspace, name: str) -> None:
    """Add what has been graded for the tasks that draw on a dataset. New photographs go to a task's main one."""
    config = workspace.config
    records = open_records(workspace.root)
    with records.read() as session:
        tasks = [task for task in config.tasks if name in config.datasets_of(task) and find_task(session, task)]
        if not tasks:
            return
        tables = [_read_task(session, task) for task in tasks]
        photographs = _read_photographs(session, [task for task in tasks if config.tasks[task].dataset == name])
    grades, labels = (pd.concat(parts) for parts in zip(*tables, strict=True))

    folder = workspace.annotations(name)
    stored = Annotations.read(folder)
    forgotten = _forgotten(workspace, name, records, photographs[~photographs.digest.isin(stored.photographs.digest)])
    photographs = photographs[photographs.digest.isin(labels.digest) & ~photographs.digest.isin(forgotten)]
    photographs = _copy_files(records, photographs, folder / PHOTOGRAPHS)
    annotations = stored.extended(Annotations.of(grades=grades, labels=labels, photographs=photographs))
    annotations = annotations.without(forgotten)
    annotations.write(folder)
    new = len(annotations.grades) - len(stored.grades)
    out.print(f"{name}: {counted(len(annotations.grades), 'grade')}, {new:,} of them new")


def _read_task(session: Session, task: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return a task's grades, and the labels that they have settled on."""
    found = find_task(session, task)
    assert found is not None
    settled = []
    for for_test in False, True:
        labels = present_labels(session, task, as_test=for_test)
        settled.append(labels[labels.settled].assign(task=task, for_test=for_test))

    # Grades are read last, so that no label lacks its own while graders go on.
    result = session.execute(
        select(*Grade.__table__.columns, Photograph.digest).join(Photograph).where(Grade.task == task)
    )
    grades = pd.DataFrame(result.all(), columns=list(result.keys()))
    healthy = [found.spec.against] if found.spec.against else []
    grades["asked"] = grades.findings.map(lambda findings: join(dict.fromkeys([*findings.split(";"), *healthy])))

    grades = _with_times_as_text(grades)
    keys = ["photograph_id", "graded_at"]
    last_grades = grades[[*keys, "digest", "asked"]].astype({"photograph_id": int}).drop_duplicates(keys)
    return grades, _with_times_as_text(pd.concat(settled)).merge(last_grades)


def _with_times_as_text(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(graded_at=pd.to_datetime(table.graded_at, utc=True).dt.strftime(TIME).astype(str))


def _read_photographs(session: Session, tasks: list[str]) -> pd.DataFrame:
    """Return the graded photographs that a model has answered for. Suspects are in a dataset already."""
    is_graded = Photograph.id.in_(select(Grade.photograph_id).where(Grade.task.in_(tasks)))
    is_answered = select(Answer.id).where(Answer.photograph_id == Photograph.id).exists()
    result = session.execute(
        select(*Photograph.__table__.columns).where(is_graded, is_answered).order_by(Photograph.id)
    )
    rows = pd.DataFrame(result.all(), columns=list(result.keys())).dropna(subset="file")
    # A file that two patients claim could put either's eye in the other's split.
    return rows.assign(site=stated_sites(rows), camera=rows.camera_model).drop_duplicates("digest", keep=False)


def stated_sites(photographs: pd.DataFrame) -> pd.Series:
    """Return the site or issuer in each of the service's rows. A guessed patient has a folder for a scope."""
    return photographs.scope.where(~photographs.basis.isin(GUESSES), photographs.site).map(plain)


def _forgotten(workspace: Workspace, name: str, records: Records, photographs: pd.DataFrame) -> set[str]:
    """Return the digests of the photographs that show a forgotten patient, and have been sent in since."""
    forgotten = read_forgotten(workspace)
    if not forgotten.entries or photographs.empty:
        return set()
    modality = workspace.config.datasets[name].modality
    metadata = inspect_images(records.path(""), photographs.file.tolist(), modality, None).metadata
    images = photographs.assign(
        identifier=photographs.patient, scope=photographs.site, descriptor=metadata.descriptor.to_numpy()
    )
    return set(images.digest[forgotten.has_name(name, images) | forgotten.has_picture(images)])


def _copy_files(records: Records, photographs: pd.DataFrame, folder: Path) -> pd.DataFrame:
    """Return the photographs with the names of their files in `folder`, once they are all there."""
    names = []
    for digest, file in zip(photographs.digest, photographs.file, strict=True):
        target = folder / f"{digest}{Path(file).suffix}"
        names.append(target.name)
        if target.exists():
            continue
        if not records.path(file).exists():
            raise OcuflowError(
                f"{records.folder} lacks a graded photograph; set {FOLDER_VARIABLE} to the service's folder",
                private=False,
            )
        with atomic(target) as partial:
            shutil.copyfile(records.path(file), partial)
    return photographs.assign(file=names)

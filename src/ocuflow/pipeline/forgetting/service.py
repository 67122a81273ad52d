"""A patient in the service's records."""

from collections.abc import Collection

import pandas as pd
from sqlalchemy import func, select, tuple_

from ocuflow.core.errors import OcuflowError
from ocuflow.data.annotations import PHOTOGRAPHS, Annotations
from ocuflow.pipeline.datasets.grades import stated_sites
from ocuflow.pipeline.workspace import Workspace
from ocuflow.records.location import FOLDER_VARIABLE, URL_VARIABLE, has_records, records_folder
from ocuflow.records.photographs import delete_photographs, drop_uncommitted
from ocuflow.records.schema import Answer, Photograph
from ocuflow.records.store import PHOTOGRAPHS as RECORDED_FILES
from ocuflow.records.store import open_records

COLUMNS = ["id", "dataset", "patient", "site", "digest", "path"]  # an id of 0 is an annotations' photograph


def recover_records(workspace: Workspace) -> None:
    """Delete what killed transactions have left. Raise an error unless the rows and their files are both at hand."""
    folder = records_folder(workspace.root)
    if not has_records(workspace.root):
        if (folder / RECORDED_FILES).exists():
            raise OcuflowError(f"{folder} has photographs but no database; set {URL_VARIABLE} as the service has it")
        return
    records = open_records(workspace.root)
    with records.write() as session:
        any_file = session.scalar(select(Photograph.file).where(Photograph.file.is_not(None)).limit(1))
        if any_file and not records.path("").exists():
            raise OcuflowError(f"{folder} lacks the recorded photographs; set {FOLDER_VARIABLE} as the service has it")
        drop_uncommitted(records, session)


def read_served(workspace: Workspace, record: pd.DataFrame) -> pd.DataFrame:
    """Return the photographs in the records and in the annotations, each with the dataset that it is or would be in."""
    config = workspace.config
    tables = [pd.DataFrame(columns=COLUMNS)]
    for name in config.datasets:
        folder = workspace.annotations(name)
        photographs = Annotations.read(folder).photographs
        tables.append(photographs.assign(id=0, dataset=name, path=f"{folder / PHOTOGRAPHS}/" + photographs.file))
    if has_records(workspace.root):
        records = open_records(workspace.root)
        task = select(func.min(Answer.task)).where(Answer.photograph_id == Photograph.id).scalar_subquery()
        who = Photograph.patient, Photograph.scope, Photograph.site, Photograph.basis
        with records.read() as session:
            result = session.execute(
                select(Photograph.id, Photograph.digest, Photograph.file, *who, task.label("task"))
            )
            rows = pd.DataFrame(result.all(), columns=list(result.keys()))
        on_record = rows.digest.map(record.drop_duplicates("digest").set_index("digest").dataset)
        datasets = rows.task.map({name: task.dataset for name, task in config.tasks.items()}).astype(object)
        paths = [str(records.path(file)) if file else "" for file in rows.file.fillna("")]
        tables.append(rows.assign(dataset=datasets.fillna(on_record).fillna(""), site=stated_sites(rows), path=paths))
    served = pd.concat([table[COLUMNS] for table in tables], ignore_index=True)
    return served.astype(dict.fromkeys(COLUMNS, str) | {"id": int})


def delete_served(workspace: Workspace, photographs: Collection[tuple[int, str]]) -> list[str]:
    """Delete photographs with their answers and grades, and return what may be left of them.

    Each has its id and its digest, since a repeated command may be given other records, which number theirs alike.
    """
    if not photographs:
        return []
    records = open_records(workspace.root)
    theirs = select(Photograph).where(tuple_(Photograph.id, Photograph.digest).in_(photographs))
    with records.write() as session:
        delete_photographs(records, session, session.scalars(theirs).all())
    if records.purge():
        return []
    if records.engine.dialect.name == "sqlite":
        return ["The records' write-ahead log, which was in use, until the server is next stopped."]
    return ["PostgreSQL's write-ahead log, until it is reused, and its replicas."]

"""A workspace whose photographs get graded, and a search through every byte that it keeps."""

import io
import secrets
import zipfile
from contextlib import chdir
from pathlib import Path

import pandas as pd
from dvc.repo import Repo
from serving import submit, tiny_model
from support import ocuflow, run_stages

from ocuflow.grading.cases import change_settings
from ocuflow.grading.exposures import ANSWER, note_exposure
from ocuflow.grading.grades import Submission, record_grades
from ocuflow.grading.rules import Reading
from ocuflow.grading.tasks import Settings, read_task
from ocuflow.pipeline.grading import update_cases
from ocuflow.pipeline.workspace import Workspace
from ocuflow.records.store import open_records
from ocuflow.server.service import Service

COMMIT = "git add --all && git -c user.name=test -c user.email= commit --quiet --message=Next"


def post(root, content, task="clinic", name="upload.jpg", **stated):
    """Have a model answer for a file, and return the id of its photograph."""
    workspace = Workspace(root)
    model = tiny_model(root.parent / f"model-{task}", task, workspace.config.tasks[task].spec)
    records = open_records(root)
    answer = submit(Service(records, task, model), name, content, **stated)
    update_cases(records, workspace, task)
    return answer.photograph.id


def grade(root, photograph, labels, task="clinic", grader="Grader ZQA", blind=True):
    """Record a grade, which settles the label unless another grader differs. Without labels, it says ungradable."""
    with open_records(root).write() as session:
        change_settings(session, task, Settings(second_grader=False))
        if not blind:
            note_exposure(session, grader, [photograph], ANSWER)
        reading = Reading(labels or "", gradable=labels is not None)
        submission = Submission(secrets.token_hex(8), photograph, grader, "test", reading)
        record_grades(session, read_task(session, task), [submission])


def lock(root, *stages):
    """Put what the stages have written into dvc.lock and DVC's cache, as `dvc repro` would have."""
    with chdir(root), Repo() as repo:
        for stage in stages or [None]:
            repo.commit(stage, force=True, relink=False)


def prepare(root):
    """Run and lock the stages that come before training, and return what they print."""
    stages = "watch", "annotate", "validate", "preprocess"
    text = run_stages(root, *stages)
    lock(root, *stages)
    return text


def forget(root, *arguments, code=0):
    return ocuflow("data", "forget", *arguments, cwd=root, code=code)


def contents_below(*folders):
    """Yield each file's path and bytes, and again with whatever is compressed in it unpacked."""
    for folder in folders:
        for path in Path(folder).rglob("*"):
            if path.is_file():
                yield path, str(path.relative_to(folder)).encode() + unpacked(path.read_bytes())


def unpacked(content):
    if content.startswith(b"PAR1"):
        cells = pd.read_parquet(io.BytesIO(content)).to_numpy().ravel()
        return content + b" ".join(cell if isinstance(cell, bytes) else str(cell).encode() for cell in cells)
    if content.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return content + b"".join(archive.read(name) for name in archive.namelist())
    return content


def holders(needles, files):
    """Return the files that have any of the needles, each with the name of one."""
    return {str(path): name for path, content in files for name, needle in needles.items() if needle in content}


def middle(content):
    """Return enough of a file or picture to know it by."""
    return bytes(content[len(content) // 2 :][:96])

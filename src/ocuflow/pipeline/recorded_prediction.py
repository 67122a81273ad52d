"""`predict` for the `score` deployment, which also records every answer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from ocuflow.core.console import out, progress
from ocuflow.core.parallel import parallel_map
from ocuflow.core.spellings import counted
from ocuflow.inference.headers import read_header
from ocuflow.inference.model import Model
from ocuflow.inference.patients import find_people
from ocuflow.records import SAMPLE_CLEARED
from ocuflow.records.answers import Graded, Rows, record_answers, rows_by_image
from ocuflow.records.photographs import describe_photograph, set_person
from ocuflow.records.store import Records

BATCH = 16  # files in one transaction, during which the server's own answers wait


def grade_files(model: Model, files: Mapping[str, Path]) -> pd.DataFrame:
    return model.table(list(files), progress(model.read_all(files.values()), "Grading", len(files)))


@dataclass(frozen=True)
class Recorder:
    """A `grade` for `predict`, which gets no table before the answers in it are recorded."""

    records: Records
    sample_cleared: float = SAMPLE_CLEARED
    grade: Callable[[Model, Mapping[str, Path]], pd.DataFrame] = grade_files

    def __call__(self, model: Model, files: Mapping[str, Path]) -> pd.DataFrame:
        table = self.grade(model, files)
        unreadable = set(table.image[table.status == "unreadable"])
        headers = {name: read_header(path) for name, path in files.items()}
        people = find_people(headers, None, model.card.spec, unreadable).to_dict("index")

        def describe(name: str, rows: Rows) -> Graded:
            content = name.encode() if name in unreadable else files[name].read_bytes()  # it may not even open
            photograph = describe_photograph(content, model.card.preprocessing.modality, headers[name])
            set_person(photograph, name, people[name])
            return Graded(photograph, content, rows)

        batches = table.groupby(table.image.factorize()[0] // BATCH)
        for _, batch in progress(batches, "Recording", len(batches)):
            graded = parallel_map(lambda item: describe(*item), rows_by_image(batch).items())
            record_answers(self.records, model, list(graded), "score", self.sample_cleared)
        out.print(f"Recorded {counted(len(files), 'answer')} of {model.name}.")
        return table

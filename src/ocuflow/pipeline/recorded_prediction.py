"""`predict` for the `score` deployment, which also records every answer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from ocuflow.core.console import out, progress
from ocuflow.core.parallel import parallel_map
from ocuflow.core.spellings import counted
from ocuflow.inference.headers import read_header
from ocuflow.inference.model import ImageResult, Model
from ocuflow.inference.patients import find_people
from ocuflow.records import SAMPLE_CLEARED
from ocuflow.records.answers import Graded, record_answers, rows_by_image
from ocuflow.records.photographs import describe_photograph, set_person
from ocuflow.records.store import Records

APPEARANCE = "appearance"  # a column of bytes, which results.csv does not have
BATCH = 16  # files in one transaction, during which the server's own answers wait


def grade_files(model: Model, files: Mapping[str, Path]) -> pd.DataFrame:
    """Return the rows of results.csv, with the column that only the records need."""
    appearances = {}

    def note(name: str, result: ImageResult) -> ImageResult:
        appearance = getattr(result, "appearance", None)
        appearances[name] = b"" if appearance is None else appearance.astype("<f4").tobytes()
        return result

    results = progress(model.read_all(files.values()), "Grading", len(files))
    table = model.table(list(files), map(note, files, results))
    return table.assign(**{APPEARANCE: table.image.astype(object).map(appearances)})


@dataclass(frozen=True)
class Recorder:
    """A `grade` for `predict`, which gets no table before the answers in it are recorded."""

    records: Records
    sample_cleared: float = SAMPLE_CLEARED
    grade: Callable[[Model, Mapping[str, Path]], pd.DataFrame] = grade_files

    def __call__(self, model: Model, files: Mapping[str, Path]) -> pd.DataFrame:
        table = self.grade(model, files)
        positions = table.groupby("image").indices
        unreadable = set(table.image[table.status == "unreadable"])
        headers = {name: read_header(path) for name, path in files.items()}
        people = find_people(headers, None, model.card.spec, unreadable).to_dict("index")

        def record(names: list[str]) -> None:
            rows = rows_by_image(table.iloc[np.concatenate([positions[name] for name in names])])

            def describe(name: str) -> Graded:
                content = name.encode() if name in unreadable else files[name].read_bytes()  # it may not even open
                photograph = describe_photograph(content, model.card.preprocessing.modality, headers[name])
                set_person(photograph, name, people[name])
                appearance = rows[name][0][APPEARANCE]
                return Graded(photograph, content, rows[name], np.frombuffer(appearance, "<f4") if appearance else None)

            record_answers(self.records, model, list(parallel_map(describe, names)), "score", self.sample_cleared)

        names = list(files)
        batches = [names[start : start + BATCH] for start in range(0, len(names), BATCH)]
        for batch in progress(batches, "Recording", len(batches)):
            record(batch)
        out.print(f"Recorded {counted(len(names), 'answer')} of {model.name}.")
        return table.drop(columns=APPEARANCE)

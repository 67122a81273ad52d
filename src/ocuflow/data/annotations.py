"""The record of what graders have said of a dataset's pictures. It names patients and graders, and only grows.

It lies beside the export and never in it, so a new export replaces none of it.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import pandas as pd

from ocuflow.core.frames import write_parquet

PHOTOGRAPHS = "photographs"  # the folder of their files
COLUMNS: dict[str, Mapping[str, Any]] = {
    # `asked` has the labels that the grader chose from, and `labels` those chosen.
    "grades": {
        **dict.fromkeys(["key", "digest", "task", "grader", "kind", "withdraws", "asked", "labels"], str),
        **dict.fromkeys(["gradable", "saw_answer", "saw_grades"], bool),
        **dict.fromkeys(["origin", "graded_at"], str),
    },
    # What a picture's grades have settled on. A row `for_test` counts only blind grades, and any other counts all.
    "labels": {
        **dict.fromkeys(["digest", "task", "asked", "labels", "graded_at"], str),
        **dict.fromkeys(["gradable", "for_test"], bool),
    },
    # Those that came through the service, and so may be in no export.
    "photographs": dict.fromkeys(["digest", "file", "patient", "site", "eye", "age", "sex", "camera"], str),
}


@dataclass(frozen=True)
class Annotations:
    grades: pd.DataFrame
    labels: pd.DataFrame
    photographs: pd.DataFrame

    @classmethod
    def of(cls, **tables: pd.DataFrame) -> Self:
        """Return annotations from any of their tables, with the usual columns and types."""
        typed = {}
        for name, types in COLUMNS.items():
            table = tables.get(name, pd.DataFrame())
            typed[name] = table.reindex(columns=list(types)).astype(types).reset_index(drop=True)
        return cls(**typed)

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Return the annotations in a folder, which need not exist."""
        paths = {name: folder / f"{name}.parquet" for name in COLUMNS}
        return cls.of(**{name: pd.read_parquet(path) for name, path in paths.items() if path.exists()})

    def write(self, folder: Path) -> None:
        """Write the tables that have changed. Labels go last, so that none is without its grades or photograph."""
        stored = self.read(folder)
        for name in "grades", "photographs", "labels":
            table = getattr(self, name)
            if not table.equals(getattr(stored, name)):
                write_parquet(table, folder / f"{name}.parquet")

    def extended(self, newer: Self) -> Self:
        """Return these with the newer ones' grades. Where those have any, their labels and photographs count."""
        grades = pd.concat([self.grades, newer.grades]).drop_duplicates("key")
        is_regraded = _pictures_and_tasks(self.labels).isin(_pictures_and_tasks(newer.grades))
        labels = pd.concat([self.labels[~is_regraded], newer.labels])
        photographs = pd.concat([self.photographs, newer.photographs]).drop_duplicates("digest", keep="last")
        return self.of(
            grades=grades.sort_values(["graded_at", "key"]),
            labels=labels.sort_values(["graded_at", "digest", "task", "for_test"]),
            photographs=photographs.sort_values("digest"),
        )

    def without(self, digests: Collection[str]) -> Self:
        """Return the annotations of all but these files."""
        tables = {field.name: getattr(self, field.name) for field in fields(self)}
        return self.of(**{name: table[~table.digest.isin(digests)] for name, table in tables.items()})


def _pictures_and_tasks(table: pd.DataFrame) -> pd.Series:
    return table.digest + " " + table.task

"""The worklist, by the name under which `predict` calls it."""

from pathlib import Path

import pandas as pd

from ocuflow.explain.explanations import Explanations
from ocuflow.reporting.worklist import build_worklist, write_worklist


def write_clinic_page(
    path: Path, table: pd.DataFrame, people: pd.DataFrame, patients: pd.DataFrame, explained: Explanations
) -> None:
    write_worklist(str(path), build_worklist(explained.explainer.card, table, people, patients), explained.files)

"""A study's results as one table, and that table as Markdown, CSV and LaTeX."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ocuflow.core.frames import write_csv
from ocuflow.evaluation.intervals import Interval
from ocuflow.evaluation.metrics import estimate
from ocuflow.evaluation.predictions import Predictions
from ocuflow.models.cost import count_parameters_and_macs
from ocuflow.reporting.pages import number, write_page
from ocuflow.reporting.predictions_csv import predictions_frame
from ocuflow.studies.cells import Cell
from ocuflow.studies.settings import Study
from ocuflow.studies.significance import format_gain, holm, paired_difference

LATEX_ESCAPES = str.maketrans(
    {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "±": r"$\pm$",
        "λ": r"$\lambda$",
        **{sign: f"\\{sign}" for sign in "&%$#_{}"},
        **{sign: f"${sign}$" for sign in "<>|"},
        **{bracket: f"{{{bracket}}}" for bracket in "[]"},
    }
)


def summarise(study: Study, cells: Sequence[Cell]) -> pd.DataFrame:
    """Return a line for each of a study's rows, with its metrics and its gain over the first row."""
    rows = {name: list(group) for name, group in groupby(cells, lambda cell: cell.row)}
    first = cells[0]
    reference = _predictions_by_seed(rows[first.row])

    records = []
    for name, row_cells in rows.items():
        record = _summarise_row(study, row_cells)
        if is_compared(row_cells[0], first):
            gain, p_value = paired_difference(_predictions_by_seed(row_cells), reference, first.job.data.info.metric)
            record |= {"p": p_value, "gain": gain.value, "gain_low": gain.low, "gain_high": gain.high}
        records.append({"row": name, **record})

    table = pd.DataFrame(records)
    if "p" in table:
        p_values = table.p.dropna()
        table["p_holm"] = pd.Series(holm(p_values), p_values.index)
    return table


def is_compared(cell: Cell, first: Cell) -> bool:
    """Return whether a cell's row is tested against the first, which needs the same findings."""
    return cell.row != first.row and cell.job.data.info.spec == first.job.data.info.spec


def _summarise_row(study: Study, cells: Sequence[Cell]) -> dict[str, Any]:
    """Return the mean and standard deviation of each metric over a row's seeds and folds, and its network's size."""
    job = cells[0].job
    paper = study.rows[cells[0].row].get("paper", {})
    names = list(dict.fromkeys([job.data.info.metric, *study.metrics]))
    metrics = pd.DataFrame(estimate(cell.test_predictions(), names) for cell in cells)

    record: dict[str, Any] = {"runs": len(cells)}
    for name in names:
        record[name] = metrics[name].mean(skipna=False)
        record[f"{name}_sd"] = metrics[name].std(skipna=False)
        if name in paper:
            record[f"{name}_paper"] = paper[name]
    parameters, multiply_adds = count_parameters_and_macs(job.network(), job.size) or (np.nan, np.nan)
    return record | {"parameters": parameters, "multiply_adds": multiply_adds}


def _predictions_by_seed(cells: Sequence[Cell]) -> list[Predictions]:
    """Return a table for each seed. Its folds together predict for every patient once."""
    tables = []
    for _, folds in groupby(cells, lambda cell: cell.seed):
        tables.append(Predictions.concatenate([cell.test_predictions() for cell in folds]))
    return tables


def all_predictions(cells: Sequence[Cell]) -> pd.DataFrame:
    """Return every cell's validation and test predictions, with the study's row as the model."""
    frames = []
    for cell in cells:
        predictions = Predictions.concatenate([cell.val_predictions(), cell.test_predictions()])
        fold = "" if cell.fold is None else cell.fold + 1
        frames.append(predictions_frame(predictions, cell.calibration, cell.row).assign(seed=cell.seed, fold=fold))
    return pd.concat(frames, ignore_index=True)


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """Return the table as text for people."""

    def shown_if_known(column: str, text: pd.Series) -> pd.Series:
        return text.where(table[column].notna(), "")

    columns = {"": table.row}
    metrics = [name.removesuffix("_sd") for name in table if name.endswith("_sd")]
    for metric in metrics:
        spread = shown_if_known(f"{metric}_sd", " ± " + table[f"{metric}_sd"].map(number))
        columns[metric] = table[metric].map(number) + spread
        paper = f"{metric}_paper"
        if paper in table:
            columns[f"paper's {metric}"] = shown_if_known(paper, table[paper].map("{:g}".format))
    columns["parameters (M)"] = shown_if_known("parameters", (table.parameters / 1e6).map(number))
    columns["multiply-adds (G)"] = shown_if_known("multiply_adds", (table.multiply_adds / 1e9).map(number))
    if "p" in table:
        gains = table.apply(lambda row: format_gain(Interval(row.gain, row.gain_low, row.gain_high)), axis=1)
        columns["gain"] = shown_if_known("gain", gains)
        columns["p (Holm)"] = shown_if_known("p_holm", table.p_holm.map("{:.2g}".format))
    return pd.DataFrame(columns)


def write_tables(table: pd.DataFrame, notes: list[str], stem: Path) -> list[Path]:
    """Write the table beside `stem` as Markdown, CSV and LaTeX, and return the three paths."""
    markdown, csv, latex = (stem.with_name(f"{stem.name}.{suffix}") for suffix in ("md", "csv", "tex"))
    shown = readable(table)
    lines = [list(shown.columns), *shown.to_numpy().tolist()]
    caption = " ".join(notes)

    write_page(markdown, "study.md", lines=lines, notes=notes)
    write_csv(table.assign(notes=caption), csv)
    latex_lines = [list(map(_escape_latex, line)) for line in lines]
    write_page(latex, "study.tex", lines=latex_lines, caption=_escape_latex(caption))
    return [markdown, csv, latex]


def _escape_latex(text: str) -> str:
    return text.translate(LATEX_ESCAPES)

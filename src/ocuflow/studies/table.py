"""A study's results as one table, and that table as Markdown, CSV and LaTeX."""

import re
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ocuflow.core.frames import write_csv
from ocuflow.evaluation.metrics import estimate
from ocuflow.evaluation.predictions import Predictions
from ocuflow.models.cost import count_parameters_and_macs
from ocuflow.reporting.pages import number, write_page
from ocuflow.studies.cells import Cell
from ocuflow.studies.settings import Study
from ocuflow.studies.significance import holm, paired_difference

LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "±": r"$\pm$",
    "λ": r"$\lambda$",
    **{sign: f"${sign}$" for sign in "<>|"},
    **{bracket: f"{{{bracket}}}" for bracket in "[]"},
}


def summarise(study: Study, cells: Sequence[Cell]) -> pd.DataFrame:
    """A row's mean and standard deviation are over its seeds and folds."""
    rows = {name: list(group) for name, group in groupby(cells, lambda cell: cell.row)}
    first, reference, records = cells[0].job.data.info, _by_seed(rows[cells[0].row]), []
    for name, group in rows.items():
        job, paper = group[0].job, study.rows[name].get("paper", {})
        record: dict[str, Any] = {"row": name, "runs": len(group)}
        metrics = list(dict.fromkeys([job.data.info.metric, *study.metrics]))
        figures = pd.DataFrame(estimate(cell.result(), metrics) for cell in group)
        for metric in metrics:
            record |= {metric: figures[metric].mean(skipna=False), f"{metric}_sd": figures[metric].std(skipna=False)}
            record |= {f"{metric}_paper": paper[metric]} if metric in paper else {}
        record["parameters"], record["multiply_adds"] = count_parameters_and_macs(job.network(), job.size) or (
            np.nan,
            np.nan,
        )
        if name != cells[0].row and job.data.info.spec == first.spec:
            gain, record["p"] = paired_difference(_by_seed(group), reference, first.metric)
            record |= {"gain": gain.value, "gain_low": gain.low, "gain_high": gain.high}
        records.append(record)
    table = pd.DataFrame(records)
    if "p" in table:
        table["p_holm"] = pd.Series(holm(table.p.dropna()), table.p.dropna().index)
    return table


def _by_seed(cells: Sequence[Cell]) -> list[Predictions]:
    """A seed's folds together answer for every patient once."""
    joined = []
    for _, folds in groupby(cells, lambda cell: cell.seed):
        joined.append(Predictions.concatenate([cell.result() for cell in folds]))
    return joined


def readable(table: pd.DataFrame) -> pd.DataFrame:
    def text(column: str, shown: pd.Series) -> pd.Series:
        return shown.where(table[column].notna(), "")

    columns = {"": table.row}
    for metric in (name.removesuffix("_sd") for name in table if name.endswith("_sd")):
        columns[metric] = table[metric].map(number) + text(f"{metric}_sd", " ± " + table[f"{metric}_sd"].map(number))
        if (paper := f"{metric}_paper") in table:
            columns[f"paper's {metric}"] = text(paper, table[paper].map("{:g}".format))
    columns["parameters (M)"] = text("parameters", (table.parameters / 1e6).map(number))
    columns["multiply-adds (G)"] = text("multiply_adds", (table.multiply_adds / 1e9).map(number))
    if "p" in table:
        gain, low, high = (table[name].map("{:+.3f}".format) for name in ("gain", "gain_low", "gain_high"))
        columns["gain"] = text("gain", gain + " (" + low + " to " + high + ")")
        columns["p (Holm)"] = text("p_holm", table.p_holm.map("{:.2g}".format))
    return pd.DataFrame(columns)


def write_tables(table: pd.DataFrame, notes: list[str], stem: Path) -> list[Path]:
    def latex(text: str) -> str:
        return re.sub(r"[&%$#_{}\\~^±λ<>|\[\]]", lambda found: LATEX.get(found[0], f"\\{found[0]}"), text)

    paths, shown = [stem.with_name(f"{stem.name}.{suffix}") for suffix in ("md", "csv", "tex")], readable(table)
    lines = [list(shown.columns), *shown.to_numpy().tolist()]
    write_page(paths[0], "study.md", lines=lines, notes=notes)
    write_csv(table.assign(notes=" ".join(notes)), paths[1])
    write_page(paths[2], "study.tex", lines=[list(map(latex, line)) for line in lines], caption=latex(" ".join(notes)))
    return paths

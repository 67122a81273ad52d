"""What `ocuflow calibrate` makes of a site: python benchmarks/site_calibration.py MODEL PATH --map FINDING=LABELS

The export is scored once. Each draw calibrates on some of its patients, and is judged on all the others.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from ocuflow.cli.options import parse_maps
from ocuflow.core.errors import OcuflowError
from ocuflow.data.settings import Layout
from ocuflow.evaluation.health import diseased_eyes, healthy_eyes
from ocuflow.evaluation.metrics import estimate
from ocuflow.evaluation.predictions import Predictions
from ocuflow.evaluation.site_calibration import fit_site
from ocuflow.evaluation.site_plan import plan_site
from ocuflow.evaluation.within_sources import confounds_in, within_sources
from ocuflow.inference.calibration import Calibration, Promises
from ocuflow.inference.decisions import CLEAR, DECISIONS, REFER
from ocuflow.pipeline.datasets.exports import Export
from ocuflow.pipeline.external import predict_export
from ocuflow.pipeline.loading import load_model
from ocuflow.pipeline.workspace import Workspace

WANTED = 0.85  # of sensitivity and of specificity


def rates(predictions: Predictions) -> dict[str, float]:
    """Return sensitivity and specificity by two readings of the decisions, and each decision's share."""
    diseased = diseased_eyes(predictions.spec, predictions.y_true)
    healthy = healthy_eyes(predictions.spec, predictions.y_true)
    found = {}
    readings = {"refer": predictions.decision == REFER, "not clear": predictions.decision != CLEAR}
    for reading, is_called in readings.items():
        sensitivity = is_called[diseased].mean()
        specificity = 1 - is_called[healthy].mean()
        found[f"{reading}: sensitivity"] = sensitivity
        found[f"{reading}: specificity"] = specificity
        found[f"{reading}: both reach {WANTED}"] = float(min(sensitivity, specificity) >= WANTED)
    for decision in DECISIONS:
        found[f"share: {decision}"] = np.mean(predictions.decision == decision)
    return found | estimate(predictions, ["auc", "brier"])


def draws(
    everyone: Predictions, original: Calibration, promises: Promises, labelled: tuple[str, ...], size: int, count: int
) -> pd.DataFrame:
    """Return the rates on the other patients, for each draw that has enough patients to calibrate on."""
    rng = np.random.default_rng(0)
    rows = []
    for _ in range(count):
        is_drawn = np.isin(everyone.patients, rng.choice(np.unique(everyone.patients), size, replace=False))
        site = within_sources(everyone[is_drawn], confounds_in(everyone[is_drawn]))
        try:
            plan = plan_site(site, original, promises, labelled)
        except OcuflowError:
            continue
        rows.append(rates(everyone[~is_drawn].with_calibration(fit_site(site, original, plan))))
    return pd.DataFrame(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("path", type=Path)
    parser.add_argument("--format", default="table")
    parser.add_argument("--map", action="append", default=[])
    parser.add_argument("--patients", type=int, default=75)
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--max-false-alarms", type=float, nargs="+", default=[0.1])
    options = parser.parse_args()

    model = load_model(options.model)
    original = model.card.calibration
    export = Export.at(options.path, options.format, Layout(), None)
    everyone, cohort = predict_export(model, export, parse_maps(options.map), Workspace.find())
    table = {"before": pd.Series(rates(everyone))}
    for share in options.max_false_alarms:
        promises = replace(original.promises or Promises(), max_false_alarms=share, sensitivity=None)
        found = draws(everyone, original, promises, cohort.findings, options.patients, options.draws)
        print(f"At {share:g}, {len(found)} of {options.draws} draws had enough patients.")
        table[f"{share:g}: mean"] = found.mean()
        table[f"{share:g}: 5%"] = found.quantile(0.05)
        table[f"{share:g}: 95%"] = found.quantile(0.95)
    print(f"{len(everyone)} images of {len(set(everyone.patients))} patients")
    print(pd.DataFrame(table).round(3).to_string())


if __name__ == "__main__":
    main()

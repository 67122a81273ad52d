"""How long commands keep a user waiting: python benchmarks/waiting.py WORKSPACE MODEL, after `dvc repro` there."""

import re
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from timing import command, link_photographs, ocuflow, print_seconds, time_in_turns

from ocuflow.core.task_spec import ODIR_FINDINGS, TaskSpec
from ocuflow.evaluation.calibration import uncalibrated
from ocuflow.evaluation.intervals import intervals
from ocuflow.evaluation.predictions import Predictions
from ocuflow.inference.calibration import Promises

ROUNDS = 3


def random_predictions(count: int) -> Predictions:
    rng = np.random.default_rng(0)
    y_true = (rng.random((count, len(ODIR_FINDINGS))) < 0.2).astype(np.int8)
    logits = y_true + rng.normal(-2, 1, y_true.shape)
    spec = TaskSpec("multilabel", ODIR_FINDINGS, "normal")
    images = pd.DataFrame({"group": np.arange(count) // 2})
    calibration = replace(uncalibrated(spec), thresholds=(0.5,) * 8, unjudged=(), promises=Promises(), clear_below=0.3)
    return Predictions.from_logits(spec, calibration, images, y_true, logits)


def main() -> None:
    workspace = Path(sys.argv[1])
    model = sys.argv[2]
    task = re.split("[@/]", model)[0]
    with tempfile.TemporaryDirectory() as folder:
        [image] = link_photographs(None, 1, (4288, 2848), Path(folder) / "one")
        predict = "predict", model, image, f"--out={folder}/results.csv"
        repeated = {
            "ocuflow --help": ocuflow("--help"),
            f"predict {model}, one full-size image": ocuflow(*predict, cwd=workspace),
            "the same with --heatmaps": ocuflow(*predict, f"--heatmaps={folder}", cwd=workspace),
            "dvc repro, nothing changed": command("dvc", "repro", cwd=workspace),
            "ocuflow report": ocuflow("report", "--no-open", cwd=workspace),
            "ocuflow compare": ocuflow("compare", task, cwd=workspace),
            "all intervals, 800 images": lambda: intervals(random_predictions(800)),
            "all intervals, 8,000 images": lambda: intervals(random_predictions(8000)),
        }
        print_seconds("Waiting", time_in_turns(repeated, ROUNDS))

        sample = Path(folder) / "sample"
        ocuflow("init", sample)()
        once = {
            "ocuflow flow, nothing changed": ocuflow("flow", cwd=workspace),
            "dvc repro on a new sample, as in make run": command("dvc", "repro", cwd=sample),
        }
        print_seconds("Waiting, once", time_in_turns(once, 1))


if __name__ == "__main__":
    main()

"""How long commands keep a user waiting: python benchmarks/waiting.py WORKSPACE MODEL, after `dvc repro` there."""

import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from timing import command, ocuflow, photographs, show, take_turns

from ocuflow.core.task_spec import ODIR_FINDINGS, TaskSpec
from ocuflow.evaluation.bootstrap import intervals
from ocuflow.evaluation.predictions import Predictions


def answers(images: int) -> Predictions:
    rng = np.random.default_rng(0)
    targets = (rng.random((images, 8)) < 0.2).astype(np.int8)
    probabilities = (targets + 2 * rng.random(targets.shape)) / 3
    spec = TaskSpec("multilabel", ODIR_FINDINGS, "normal")
    rows = pd.DataFrame({"group": np.arange(images) // 2})
    return Predictions(spec, rows, np.full(images, "ok"), probabilities, targets, probabilities, probabilities > 0.5)


if __name__ == "__main__":
    workspace, model = Path(sys.argv[1]), sys.argv[2]
    with tempfile.TemporaryDirectory() as folder:
        [image], out = photographs(None, 1, (4288, 2848), Path(folder) / "one"), f"--out={folder}/results.csv"
        contenders = {
            "ocuflow --help": ocuflow("--help"),
            f"predict {model}, one full-size image": ocuflow("predict", model, image, out, cwd=workspace),
            "the same with --heatmaps": ocuflow("predict", model, image, out, f"--heatmaps={folder}", cwd=workspace),
            "dvc repro, nothing changed": command("dvc", "repro", cwd=workspace),
            "ocuflow report": ocuflow("report", "--no-open", cwd=workspace),
            "ocuflow compare": ocuflow("compare", re.split("[@/]", model)[0], cwd=workspace),
            **{f"all intervals, {n:,} images": lambda n=n: intervals(answers(n)) for n in (800, 8000)},
        }
        show("Waiting", take_turns(contenders, 3))
        ocuflow("init", sample := Path(folder) / "sample")()
        contenders = {
            "ocuflow flow, nothing changed": ocuflow("flow", cwd=workspace),
            "dvc repro on a new sample, as in make run": command("dvc", "repro", cwd=sample),
        }
        show("Waiting, once", take_turns(contenders, 1))

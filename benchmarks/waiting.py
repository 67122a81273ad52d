"""How long each command keeps a user waiting: python benchmarks/waiting.py WORKSPACE MODEL, after `dvc repro` there.

Commands that would change a workspace's data or models run in a new sample workspace. serving.py times the server.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pydicom
from PIL import Image
from timing import Workload, command, link_photographs, ocuflow, print_seconds, time_in_turns
from typer.main import get_command

from ocuflow.cli import app
from ocuflow.core.task_spec import ODIR_FINDINGS, TaskSpec
from ocuflow.data.sample import generate
from ocuflow.evaluation.calibration import uncalibrated
from ocuflow.evaluation.intervals import intervals
from ocuflow.evaluation.predictions import Predictions
from ocuflow.inference.calibration import Promises

PARTS = ("help", "predict", "workspace", "intervals", "sample", "suspects")
SITE_PATIENTS = 100
SAMPLE_TASK = "sample-exudates"


def random_predictions(count: int) -> Predictions:
    rng = np.random.default_rng(0)
    y_true = (rng.random((count, len(ODIR_FINDINGS))) < 0.2).astype(np.int8)
    logits = y_true + rng.normal(-2, 1, y_true.shape)
    spec = TaskSpec("multilabel", ODIR_FINDINGS, "normal")
    images = pd.DataFrame({"group": np.arange(count) // 2})
    calibration = replace(uncalibrated(spec), thresholds=(0.5,) * 8, unjudged=(), promises=Promises(), clear_below=0.3)
    return Predictions.from_logits(spec, calibration, images, y_true, logits)


def command_names(group: object, *path: str) -> Iterator[tuple[str, ...]]:
    """Yield the words of every command and group of commands that the help lists."""
    yield path
    for name, child in getattr(group, "commands", {}).items():
        if not child.hidden:
            yield from command_names(child, *path, name)


def save_as_dicom(image: Path, path: Path) -> Path:
    dicom = pydicom.Dataset()
    dicom.SOPClassUID = pydicom.uid.OphthalmicPhotography8BitImageStorage
    dicom.set_pixel_data(np.asarray(Image.open(image)), "RGB", 8)
    dicom.save_as(path, enforce_file_format=True)
    return path


def is_up_to_date(workspace: Path) -> bool:
    """Return whether `dvc repro` would run no stage but the one that always runs."""
    command("dvc", "repro", "watch", cwd=workspace)()
    status = subprocess.check_output(["dvc", "status", "--json"], cwd=workspace)
    return json.loads(status).keys() <= {"watch"}


def time_help(rounds: int) -> None:
    each = {" ".join(words): ocuflow(*words, "--help") for words in command_names(get_command(app))}
    times = time_in_turns({"ocuflow --help": ocuflow("--help")}, rounds)
    times[f"--help of each of {len(each)} commands"] = [seconds for [seconds] in time_in_turns(each, 1).values()]
    print_seconds("Help", times)


def time_predict(workspace: Path, model: str, scratch: Path, rounds: int) -> None:
    [image] = link_photographs(None, 1, (4288, 2848), scratch / "one")
    dicom = save_as_dicom(image, scratch / "eye.dcm")
    package = scratch / "package"

    def predict(*arguments: object) -> Workload:
        return ocuflow("predict", *arguments, "--out", scratch / "results.csv", cwd=workspace)

    shutil.rmtree(workspace / "work/cache/versions", ignore_errors=True)  # as a change to the registry outdates it
    once = {
        "predict, after a change to the registry": predict(model, image),
        "export": ocuflow("export", model, "--out", package, cwd=workspace),
    }
    in_python = "import sys, ocuflow; ocuflow.load(sys.argv[1]).predict(sys.argv[2])"
    repeated = {
        "predict": predict(model, image),
        "predict with the exported folder": predict(package, image),
        "predict --per-patient": predict(model, image, "--per-patient", scratch / "patients.csv"),
        "predict --heatmaps": predict(model, image, "--heatmaps", scratch / "heatmaps"),
        "predict --report": predict(model, image, "--report", scratch / "worklist.html"),
        "predict, from DICOM": predict(model, dicom),
        "ocuflow.load().predict(), with imports": command(sys.executable, "-c", in_python, model, image, cwd=workspace),
    }
    print_seconds(f"One full-size photograph, by {model}", time_in_turns(once, 1) | time_in_turns(repeated, rounds))


def time_workspace(workspace: Path, task: str, rounds: int) -> None:
    compare = ocuflow("compare", task, cwd=workspace)
    once = {"compare, the first time": compare}
    repeated = {"compare": compare, "report": ocuflow("report", "--no-open", cwd=workspace)}
    if is_up_to_date(workspace):
        once["flow, nothing changed"] = ocuflow("flow", cwd=workspace)
        repeated["dvc repro, nothing changed"] = command("dvc", "repro", cwd=workspace)
    else:
        print("\nSome stages are out of date, so `dvc repro` and `ocuflow flow` are not timed in the workspace.")
    print_seconds("In the workspace", time_in_turns(once, 1) | time_in_turns(repeated, rounds))


def time_intervals(rounds: int) -> None:
    workloads = {
        "800 images": lambda: intervals(random_predictions(800)),
        "8,000 images": lambda: intervals(random_predictions(8000)),
    }
    print_seconds("Every metric's interval", time_in_turns(workloads, rounds))


def time_sample(scratch: Path, with_suspects: bool) -> None:
    """Take a new sample workspace once through the commands, each on what those before it have left."""
    root = scratch / "sample"
    site = scratch / "site"
    generate(site, SITE_PATIENTS, seed=1)
    images = site, "--format", "table"
    calibrated = scratch / "calibrated"

    def in_sample(*arguments: object) -> Workload:
        return ocuflow(*arguments, cwd=root)

    steps = {
        "init": ocuflow("init", root),
        "dvc repro, as in make run": command("dvc", "repro", cwd=root),
        "dvc repro, nothing changed": command("dvc", "repro", cwd=root),
        "models": ocuflow("models", "pcrnet18"),
        "data check": in_sample("data", "check", *images, "--report", scratch / "audit.html"),
        "evaluate": in_sample("evaluate", SAMPLE_TASK, *images, "--out", scratch / "evaluation"),
        "calibrate": in_sample("calibrate", SAMPLE_TASK, *images, "--out", calibrated),
        "import": in_sample("import", calibrated, "--task", SAMPLE_TASK),
        "promote": in_sample("promote", SAMPLE_TASK, "2", "--force", "--reason", "timing"),
        "rollback": in_sample("rollback", SAMPLE_TASK),
        "accounts add": in_sample("accounts", "add", "grader"),
        "monitor": in_sample("monitor", SAMPLE_TASK),
    }
    if with_suspects:
        steps |= {
            "data suspects, which trains three folds": in_sample("data", "suspects", SAMPLE_TASK),
            "grades export": in_sample("grades", "export", SAMPLE_TASK, "--out", scratch / "grades.csv"),
            "grades agreement": in_sample("grades", "agreement", SAMPLE_TASK),
        }
    steps |= {  # last, since adding data removes the samples
        "data add": in_sample("data", "add", "sample-site", *images),
        "data forget": in_sample("data", "forget", "S00000", "--dataset", "sample-site", "--yes"),
    }
    print_seconds(f"In a new sample workspace, with {2 * SITE_PATIENTS} images of a site", time_in_turns(steps, 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("model")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    workspace = options.workspace.resolve()
    task = re.split("[@/]", options.model)[0]
    with tempfile.TemporaryDirectory() as folder:
        if "help" in options.only:
            time_help(options.rounds)
        if "predict" in options.only:
            time_predict(workspace, options.model, Path(folder), options.rounds)
        if "workspace" in options.only:
            time_workspace(workspace, task, options.rounds)
        if "intervals" in options.only:
            time_intervals(options.rounds)
        if "sample" in options.only or "suspects" in options.only:
            time_sample(Path(folder), "suspects" in options.only)


if __name__ == "__main__":
    main()

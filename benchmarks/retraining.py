"""What retraining costs: python benchmarks/retraining.py ODIR FOLDER [--steps ...] [--target STAGE]

ODIR is an export with full_df.csv. FOLDER gets a workspace, in which each step changes the data and runs `dvc repro`.
The commands are those on the PATH, so another release can be timed in the same way.
"""

import argparse
import re
import shutil
import subprocess
import time
from collections import Counter
from pathlib import Path

import pandas as pd
import psutil
from ruamel.yaml import YAML
from timing import command

HELD_BACK = 21  # one patient in this many comes later, which adds 5%
CORRECTED_LABELS = 50


def write_export(source: Path, table: pd.DataFrame, export: Path) -> None:
    """Write an ODIR export with the rows of `table`, and their images."""
    images = export / "preprocessed_images"
    images.mkdir(parents=True, exist_ok=True)
    table.to_csv(export / "full_df.csv", index=False)
    wanted = set(table.filename)
    for path in source.rglob("*.jpg"):
        if path.name in wanted and not (images / path.name).exists():
            shutil.copyfile(path, images / path.name)


def with_corrections(table: pd.DataFrame) -> pd.DataFrame:
    """Return the table with some left eyes regraded from moderate retinopathy to severe."""
    keywords = table["Left-Diagnostic Keywords"]
    patients = table.ID[keywords == "moderate non proliferative retinopathy"].unique()[:CORRECTED_LABELS]
    corrected = keywords.mask(table.ID.isin(patients), "severe nonproliferative retinopathy")
    return table.assign(**{keywords.name: corrected})


def add_task(params_path: Path) -> None:
    """Add a binary task on the same images, with the default foundation run."""
    yaml = YAML()
    params = yaml.load(params_path)
    params["tasks"]["odir-other"] = {"dataset": "odir", "kind": "binary", "findings": ["other"], "against": "normal"}
    params["runs"]["odir-other-dinov2"] = {**params["runs"]["odir-dinov2"], "task": "odir-other"}
    yaml.dump(params, params_path)


def prepare(step: str, source: Path, folder: Path) -> None:
    """Make the change to the workspace that `step` stands for."""
    workspace = folder / "workspace"
    table = pd.read_csv(source / "full_df.csv")
    if step == "task":
        add_task(workspace / "params.yaml")
        return
    if step == "first":
        command("ocuflow", "init", workspace)()
        table = table[table.ID % HELD_BACK != 0]
    elif step == "labels":
        table = with_corrections(table)
    write_export(source, table, folder / "export")
    command("ocuflow", "data", "add", "odir", folder / "export", "--format", "odir", cwd=workspace)()


def time_repro(workspace: Path, targets: list[str], log: Path) -> None:
    """Run `dvc repro`, and print each stage's seconds, of the clock and of the processor, and the images encoded."""
    seconds: Counter[str] = Counter()
    cpu_seconds: Counter[str] = Counter()
    encoded_before = len(list(workspace.glob("work/cache/features/*/*.npy")))
    stage = "dvc"

    with log.open("w") as file:
        process = psutil.Popen(
            ["dvc", "repro", *targets], cwd=workspace, stdout=subprocess.PIPE, stderr=file, text=True
        )
        start = time.perf_counter()

        def charge(stage: str) -> None:
            seconds[stage] += time.perf_counter() - start - seconds.total()
            cpu_seconds[stage] += sum(process.cpu_times()[:4]) - cpu_seconds.total()

        for line in process.stdout:
            print(line, end="", file=file, flush=True)
            started = re.match(r"Running stage '(.+)':", line)
            if started:
                charge(stage)
                stage = started[1]
        charge(stage)
        if process.wait():
            raise SystemExit(f"{stage} failed; see {log}")

    for stage in seconds:
        print(f"  {stage:42}{seconds[stage]:8.0f} s{cpu_seconds[stage]:8.0f} CPU s")
    encoded = len(list(workspace.glob("work/cache/features/*/*.npy"))) - encoded_before
    print(f"  {'all':42}{seconds.total():8.0f} s{cpu_seconds.total():8.0f} CPU s; {encoded:,} encoded", flush=True)


def main() -> None:
    steps = ["first", "patients", "labels", "task"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("odir", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", nargs="+", choices=steps, default=steps)
    parser.add_argument("--target", nargs="+", default=[], help="stages to stop at; by default, all run")
    options = parser.parse_args()
    folder = options.folder.resolve()
    for step in options.steps:
        prepare(step, options.odir, folder)
        print(f"\n{step}", flush=True)
        time_repro(folder / "workspace", options.target, folder / f"{step}.log")


if __name__ == "__main__":
    main()

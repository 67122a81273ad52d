"""The hidden commands through which flows work in shards, each in a process of its own."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from ocuflow.cli.options import scratch_folder
from ocuflow.cli.serve import SampleCleared
from ocuflow.core.console import private
from ocuflow.records import SAMPLE_CLEARED

app = typer.Typer()


@app.command()
def plan_score(model: str, plan: Path, out: Annotated[str, Option()], per_patient: str | None = None) -> None:
    """Fix the model's version for a batch."""
    from ocuflow.pipeline.prediction import Outputs
    from ocuflow.pipeline.sharded_prediction import plan_prediction

    plan_prediction(model, Outputs(out, per_patient), plan)


@app.command()
def grade(model: str, images: str, batch: str, index: int, count: int) -> None:
    """Grade one shard of a batch."""
    from ocuflow.pipeline.sharded_prediction import grade_shard
    from ocuflow.pipeline.workspace import Workspace

    grade_shard(Workspace.here(any_release=True), model, images, batch, index, count)


@app.command()
def score(
    model: str,
    images: str,
    out: Annotated[str, Option()],
    per_patient: str | None = None,
    batch: Annotated[str | None, Option(help="Take the rows that this batch's shards have left.")] = None,
    records_of: Annotated[Path | None, Option(help="The workspace that keeps the records, if not this one.")] = None,
    sample_cleared: SampleCleared = SAMPLE_CLEARED,
) -> None:
    """Write a batch's tables, and record its answers."""
    from ocuflow.pipeline.prediction import Outputs, predict
    from ocuflow.pipeline.recorded_prediction import Recorder
    from ocuflow.pipeline.workspace import Workspace
    from ocuflow.records.store import open_records

    workspace = Workspace.here(any_release=True)
    outputs = Outputs(out, per_patient)
    recorder = Recorder(open_records(records_of or workspace.root), sample_cleared)
    with scratch_folder() as scratch:
        if batch:
            from ocuflow.pipeline.sharded_prediction import merge_shards

            summary = merge_shards(workspace, model, images, batch, outputs, scratch, recorder)
        else:
            summary = predict(model, [images], outputs, scratch, grade=recorder)
    private.print(*summary, sep="\n")


@app.command()
def plan_encode(stage: str, run: str, plan: Path) -> None:
    """Pull a stage's features, and count those that are missing."""
    from ocuflow.pipeline.encoding import plan_encoding
    from ocuflow.pipeline.workspace import Workspace

    plan_encoding(Workspace.here(), stage, run, plan)


@app.command()
def encode(stage: str, run: str, index: int, count: int) -> None:
    """Encode one shard of a stage's images."""
    from ocuflow.pipeline.encoding import encode_shard
    from ocuflow.pipeline.workspace import Workspace

    encode_shard(Workspace.here(), stage, run, index, count)

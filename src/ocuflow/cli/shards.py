"""The hidden commands through which flows work in shards, each in a process of its own."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from ocuflow.cli.options import scratch_folder
from ocuflow.core.console import private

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
def merge(model: str, images: str, batch: str, out: Annotated[str, Option()], per_patient: str | None = None) -> None:
    """Write a batch's tables from its shards."""
    from ocuflow.pipeline.prediction import Outputs
    from ocuflow.pipeline.sharded_prediction import merge_shards
    from ocuflow.pipeline.workspace import Workspace

    with scratch_folder() as scratch:
        summary = merge_shards(
            Workspace.here(any_release=True), model, images, batch, Outputs(out, per_patient), scratch
        )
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

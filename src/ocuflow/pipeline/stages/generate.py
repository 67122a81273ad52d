"""Generate a sample dataset."""

from ocuflow.core.console import out
from ocuflow.data.sample import generate
from ocuflow.pipeline.workspace import Workspace


def run(workspace: Workspace, name: str) -> None:
    sample = workspace.config.samples[name]
    generate(workspace.root / "data" / name, sample.patients, sample.seed)
    out.print(f"Generated both eyes of {sample.patients} sample patients")

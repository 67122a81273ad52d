"""Draw a sample dataset."""

from ocuflow.data.sample import generate
from ocuflow.terminal import out
from ocuflow.workspace import Workspace


def run(workspace: Workspace, name: str) -> None:
    sample = workspace.config.samples[name]
    generate(workspace.root / "data" / name, sample.patients, sample.seed)
    out.print(f"Generated both eyes of {sample.patients} sample patients")

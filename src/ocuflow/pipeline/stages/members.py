"""Record which packages a blend is made of, so that it is made again when one of them changes."""

from ocuflow.core.storage import read_json, write_json
from ocuflow.pipeline.workspace import Workspace


def run(workspace: Workspace, name: str) -> None:
    runs = workspace.config.blends[name].runs
    write_json(workspace.members(name), {run: read_json(workspace.package_digest(run)) for run in runs})

"""Show DVC the user's own files that a run reads, and let git take its mask."""

from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.allowlist import allow_named_files
from ocuflow.pipeline.workspace.inputs import link_inputs


def run(workspace: Workspace, name: str) -> None:
    link_inputs(workspace, name)
    allow_named_files(workspace.root)

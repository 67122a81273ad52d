"""Write the fingerprints by which DVC knows which stages to run again, and let git take the masks in use."""

from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.allowlist import allow_named_files
from ocuflow.pipeline.workspace.fingerprints import write_fingerprints


def run(workspace: Workspace, name: str = "") -> None:
    write_fingerprints(workspace)
    allow_named_files(workspace.root)

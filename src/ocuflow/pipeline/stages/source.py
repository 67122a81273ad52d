"""Note the state of a further dataset of a task, so that the label stage runs again when that changes."""

from ocuflow.core.storage import file_digest, write_json
from ocuflow.pipeline.workspace import Workspace


def run(workspace: Workspace, name: str) -> None:
    source = workspace.config.sources[name]
    files = {path.name: file_digest(path) for path in sorted(workspace.dataset(source.dataset).iterdir())}
    shards = sorted(path.name for path in workspace.images(source.dataset).iterdir())  # named after their content
    write_json(workspace.source(name), {"settings": source, "files": files, "shards": shards})

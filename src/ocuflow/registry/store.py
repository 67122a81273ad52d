"""The connection to MLflow: a server, or by default SQLite and a folder in the workspace."""

import logging
import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import mlflow
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.exceptions import MlflowException

from ocuflow.errors import OcuflowError, suggest
from ocuflow.storage import atomic
from ocuflow.workspace import Workspace

CHAMPION = "champion"
# The columns in which MLflow keeps absolute paths.
LOCATIONS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "storage_location"),
)

logging.getLogger("mlflow").setLevel(logging.ERROR)
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "4")  # half a minute; the default waits four


class Registry:
    def __init__(self, workspace: Workspace) -> None:
        self.downloads = workspace.cache / "models"
        self.artifacts: str | None = None  # a server chooses its own place
        if uri := workspace.server:
            self.uri, self.client = uri, MlflowClient(uri, uri)
        else:
            (folder := workspace.registry).mkdir(exist_ok=True)
            self.uri, self.artifacts = f"sqlite:///{folder / 'mlflow.db'}", (folder / "artifacts").as_uri()
            with FileLock(folder / ".lock"):  # two processes must not both create the tables
                self.client = MlflowClient(self.uri, self.uri)
                _follow_move(folder, self.artifacts)

    @contextmanager
    def current(self) -> Iterator[None]:
        """For the parts of MLflow that use a global address; a caller's own is put back."""
        tracking, registry, exported = mlflow.get_tracking_uri(), mlflow.get_registry_uri(), dict(os.environ)
        mlflow.set_tracking_uri(self.uri)
        mlflow.set_registry_uri(self.uri)
        try:
            yield
        finally:
            mlflow.set_tracking_uri(tracking)
            mlflow.set_registry_uri(registry)
            for name in {name for name in (*os.environ, *exported) if name.startswith("MLFLOW_")}:
                os.environ.pop(name, None)
                os.environ.update({name: exported[name]} if name in exported else {})

    def experiment(self, name: str) -> str:
        if found := self.client.get_experiment_by_name(name):
            return found.experiment_id
        return self.client.create_experiment(name, self.artifacts and f"{self.artifacts}/{name.replace(' ', '.')}")

    def find(self, task: str) -> RegisteredModel | None:
        try:
            return self.client.get_registered_model(task)
        except MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                return None
            raise

    def model(self, task: str) -> RegisteredModel:
        if (model := self.find(task)) is None:
            names = [model.name for model in self.client.search_registered_models()]
            raise OcuflowError(f"no registered model {task!r} (has `dvc repro` run?); {suggest(task, names)}")
        return model

    def aliases(self, task: str) -> dict[str, int]:
        return {alias: int(version) for alias, version in self.model(task).aliases.items()}

    def champion(self, task: str) -> int | None:
        return self.aliases(task).get(CHAMPION)

    def versions(self, task: str) -> dict[int, ModelVersion]:
        found = self.client.search_model_versions(f"name = '{self.model(task).name}'")
        return dict(sorted((int(version.version), version) for version in found))

    def version(self, task: str, which: str | int) -> ModelVersion:
        """By number or alias."""
        aliases, versions = self.aliases(task), self.versions(task)
        number = int(which) if str(which).isdecimal() else aliases.get(str(which))
        if number in versions:
            return versions[number]
        if which == CHAMPION:
            others = ", ".join(f"{task}@{alias}" for alias in aliases) or f"{task}/1"
            raise OcuflowError(f"{task} has no champion, as no version has passed its gates; name one, as in {others}")
        raise OcuflowError(f"{task} has no version {which}; {suggest(str(which), [*aliases, *map(str, versions)])}")

    def package(self, version: ModelVersion) -> Path:
        """The folder of a version's package, downloaded once if it is not on this machine."""
        uri = self.client.get_model_version_download_uri(version.name, version.version)
        if urlsplit(uri).scheme in ("file", "") and (local := Path(url2pathname(urlsplit(uri).path))).exists():
            return local / "data" / "package"
        return self._downloaded(f"{uri}/data/package", self.downloads / version.tags["identity"])

    def pictures(self, version: ModelVersion) -> Path:
        """A folder with the `figures` and `heatmaps` of a version's run."""
        folder, uri = self.downloads / f"{version.tags['identity']}-pictures", f"runs:/{version.run_id}"
        for name in "figures", "heatmaps":
            self._downloaded(f"{uri}/{name}", folder / name)
        return folder

    def _downloaded(self, uri: str, folder: Path) -> Path:
        if not folder.exists():
            partial = folder.with_suffix(f".{os.getpid()}")
            found = mlflow.artifacts.download_artifacts(uri, dst_path=str(partial), tracking_uri=self.uri)
            if not folder.exists():
                Path(found).rename(folder)
            shutil.rmtree(partial, ignore_errors=True)
        return folder


def _follow_move(folder: Path, artifacts: str) -> None:
    """A workspace that was moved or copied must use its own artifacts, not those at its old place."""
    marker = folder / "location"
    before = marker.read_text() if marker.exists() else ""
    if before and before != artifacts:
        with closing(sqlite3.connect(folder / "mlflow.db")) as database, database:
            for table, column in LOCATIONS:
                database.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (before, artifacts))
    if before != artifacts:
        with atomic(marker) as partial:
            partial.write_text(artifacts)

"""The connection to MLflow: a server, or by default SQLite and a folder in the workspace."""

import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import mlflow
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.exceptions import MlflowException

from ocuflow.core.errors import OcuflowError, suggest
from ocuflow.registry.database import DATABASE, LOCATION, follow_move, recover_misplaced, sqlite_uri

CHAMPION = "champion"

logging.getLogger("mlflow").setLevel(logging.ERROR)
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "4")  # half a minute; the default waits four


class Registry:
    def __init__(self, location: str | Path, downloads: Path) -> None:
        self.downloads = downloads
        self.artifacts: str | None = None  # a server chooses its own place
        if isinstance(location, str):
            self.uri = location
            self.client = MlflowClient(location, location)
        else:
            folder = location
            folder.mkdir(exist_ok=True)
            self.uri = sqlite_uri(folder / DATABASE)
            self.artifacts = (folder / "artifacts").as_uri()
            with FileLock(folder / ".lock"):  # two processes must not both create the tables
                recover_misplaced(folder)
                if not (folder / LOCATION).exists():
                    _create_tables(self.uri, self.artifacts)
                self.client = MlflowClient(self.uri, self.uri)
                follow_move(folder, self.artifacts)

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


def _create_tables(uri: str, artifacts: str) -> None:
    """Left to its client, MLflow would write the current folder's path into SQL, unescaped."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    SqlAlchemyStore(uri, artifacts)

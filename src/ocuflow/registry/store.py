"""The connection to MLflow: a server, or SQLite and a folder of artifacts."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import LifecycleStage
from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.exceptions import MlflowException

from ocuflow.core.errors import OcuflowError, suggest
from ocuflow.core.storage import atomic, fingerprint
from ocuflow.inference.package import REGISTRATION, registration_for
from ocuflow.packaging.exporting import write_registration
from ocuflow.registry.database import DATABASE, last_location, note_location, recover_misplaced, sqlite_uri
from ocuflow.registry.relocation import local_path, relocate

CHAMPION = "champion"
PACKAGE_PATH = "data/package"  # within MLflow's model
FORGOTTEN = "forgotten"  # the tag of a version that has learned from forgotten patients; it has their receipts
NUMBERED = "numbered"  # the tag of a version whose stored package has its version.json

logging.getLogger("mlflow").setLevel(logging.ERROR)
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "4")  # half a minute; the default waits four


class Registry:
    """The registry at `location`, which is a URI or a folder. What lies on a server is downloaded to `downloads`."""

    def __init__(self, location: str | Path, downloads: Path) -> None:
        self.downloads = downloads
        self.artifacts: str | None = None  # a server chooses its own place
        if isinstance(location, str):
            self.uri = location
            self.client = MlflowClient(location, location)
        else:
            self._open_folder(location.resolve())  # reaching it through a link is no move

    def _open_folder(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self.uri = sqlite_uri(folder / DATABASE)
        self.artifacts = (folder / "artifacts").as_uri()
        with FileLock(folder / ".lock"):  # two processes must not both create the tables, or both relocate
            recover_misplaced(folder)
            before = last_location(folder)
            if not before:
                _create_tables(self.uri, self.artifacts)
            self.client = MlflowClient(self.uri, self.uri)
            if before != self.artifacts:
                relocate(self.client, folder / "artifacts")
                note_location(folder, self.artifacts)

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make this the registry of those parts of MLflow that use a global address, and then put the caller's back."""
        tracking_uri = mlflow.get_tracking_uri()
        registry_uri = mlflow.get_registry_uri()
        variables = _mlflow_variables()
        mlflow.set_tracking_uri(self.uri)
        mlflow.set_registry_uri(self.uri)
        try:
            yield
        finally:
            mlflow.set_tracking_uri(tracking_uri)
            mlflow.set_registry_uri(registry_uri)
            for name in _mlflow_variables():
                del os.environ[name]
            os.environ.update(variables)

    def experiment(self, name: str) -> str:
        """Return the ID of an experiment that takes runs. A deleted one is restored, since it keeps its name."""
        found = self.client.get_experiment_by_name(name)
        if found is None:
            location = f"{self.artifacts}/{name.replace(' ', '.')}" if self.artifacts else None
            return self.client.create_experiment(name, location)
        if found.lifecycle_stage == LifecycleStage.DELETED:
            self.client.restore_experiment(found.experiment_id)
        return found.experiment_id

    def find(self, task: str) -> RegisteredModel | None:
        try:
            return self.client.get_registered_model(task)
        except MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                return None
            raise

    def model(self, task: str) -> RegisteredModel:
        model = self.find(task)
        if model is None:
            names = [other.name for other in self.client.search_registered_models()]
            raise OcuflowError(f"no registered model {task!r} (has `dvc repro` run?); {suggest(task, names)}")
        return model

    def aliases(self, task: str) -> dict[str, int]:
        return {alias: int(version) for alias, version in self.model(task).aliases.items()}

    def champion(self, task: str) -> int | None:
        return self.aliases(task).get(CHAMPION)

    def versions(self, task: str) -> dict[int, ModelVersion]:
        """Return a task's versions by number, the oldest first."""
        found = self.client.search_model_versions(f"name = '{self.model(task).name}'")
        by_number = {int(version.version): version for version in found}
        return dict(sorted(by_number.items()))

    def version(self, task: str, which: str | int) -> ModelVersion:
        """Return the version with this number or alias."""
        aliases = self.aliases(task)
        versions = self.versions(task)
        number = int(which) if str(which).isdecimal() else aliases.get(str(which))
        if number in versions:
            return versions[number]
        if which == CHAMPION:
            others = ", ".join(f"{task}@{alias}" for alias in aliases) or f"{task}/1"
            raise OcuflowError(f"{task} has no champion, as no version has passed its gates; name one, as in {others}")
        raise OcuflowError(f"{task} has no version {which}; {suggest(str(which), [*aliases, *map(str, versions)])}")

    def package(self, version: ModelVersion) -> Path:
        """Return the folder of a version's package, which is downloaded once if it is not on this machine."""
        model_folder = self._model_folder(version)
        if model_folder:
            folder = model_folder / PACKAGE_PATH
        else:
            folder = self.downloads / _download_name(version)
            self._download(f"{self._model_uri(version)}/{PACKAGE_PATH}", folder)
        if not (folder / REGISTRATION).exists():  # it is of format 2, or its registration was cut short
            with suppress(OSError):  # those who may only read the registry can still use it
                write_registration(folder, version_name(version))
        return folder

    def number_package(self, version: ModelVersion, package: Path | None = None) -> None:
        """Make sure that a version's stored package has its version.json. A copy at `package` spares a download.

        The number is written only once the registry has given it, into files that are this version's alone. So a kill
        or a second registration can leave it missing until the next call, but never wrong.
        """
        if NUMBERED in version.tags:
            return
        if self._model_folder(version):
            write_registration(self.package(version), version_name(version))
        elif version.source and version.source.startswith("models:/m-"):
            registration = registration_for(package or self.package(version), version_name(version))
            with TemporaryDirectory() as scratch:
                file = Path(scratch) / REGISTRATION
                file.write_text(registration.as_text(), encoding="utf-8")
                self.client.log_model_artifact(version.source.removeprefix("models:/"), str(file), PACKAGE_PATH)
        self.client.set_model_version_tag(version.name, version.version, NUMBERED, "true")

    def pictures(self, version: ModelVersion) -> Path:
        """Return a folder with the `figures` and `heatmaps` of a version's run."""
        run_folder = self._run_folder(version)
        if run_folder:
            return run_folder
        folder = self.downloads / f"{_download_name(version)}-pictures"
        for name in "figures", "heatmaps":
            self._download(f"runs:/{version.run_id}/{name}", folder / name)
        return folder

    def log_text(self, version: ModelVersion, text: str, name: str) -> None:
        """Add a file to a version's run. After a move, MLflow's own call would write it to the old place."""
        run_folder = self._run_folder(version)
        if run_folder:
            with atomic(run_folder / name) as partial:
                partial.write_text(text, encoding="utf-8")
        else:
            self.client.log_text(str(version.run_id), text, name)

    def read_text(self, version: ModelVersion, name: str) -> str:
        """Return a file that `log_text` has added to a version's run."""
        run_folder = self._run_folder(version)
        if run_folder:
            return (run_folder / name).read_text(encoding="utf-8")
        with TemporaryDirectory() as scratch:
            return Path(self.client.download_artifacts(str(version.run_id), name, scratch)).read_text(encoding="utf-8")

    def _model_uri(self, version: ModelVersion) -> str:
        return self.client.get_model_version_download_uri(version.name, version.version)

    def _model_folder(self, version: ModelVersion) -> Path | None:
        """Return the folder of a version's MLflow model, if it is on this machine."""
        folder = local_path(self._model_uri(version))
        return folder if folder and folder.exists() else None

    def _run_folder(self, version: ModelVersion) -> Path | None:
        """Return the artifacts of a version's run, if they lie on this machine in the same experiment's folder."""
        model_folder = self._model_folder(version)
        if model_folder is None:
            return None
        experiment_folder = model_folder.parent.parent.parent
        folder = experiment_folder / str(version.run_id) / "artifacts"
        return folder if folder.is_dir() else None

    def _download(self, uri: str, folder: Path) -> None:
        """Make `folder` a whole copy of `uri`, unless it exists."""
        if folder.exists():
            return
        folder.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder.parent) as scratch:
            found = mlflow.artifacts.download_artifacts(uri, dst_path=scratch, tracking_uri=self.uri)
            try:
                Path(found).rename(folder)
            except OSError:
                if not folder.exists():  # or another process was quicker
                    raise


def version_name(version: ModelVersion) -> str:
    return f"{version.name}/{version.version}"


def _download_name(version: ModelVersion) -> str:
    """Return a folder's name that no other version has, on this server or another."""
    return fingerprint(version_name(version), version.source, version.run_id)


def _mlflow_variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name.startswith("MLFLOW_")}


def _create_tables(uri: str, artifacts: str) -> None:
    """Create the database. Left to its client, MLflow would write the current folder's path into SQL, unescaped."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    SqlAlchemyStore(uri, artifacts)

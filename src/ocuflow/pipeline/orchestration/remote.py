"""Folders of ocuflow's own on the DVC remote, which is the only storage that all workers share."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from dvc.repo import Repo

from ocuflow.core.errors import TransientError
from ocuflow.core.storage import atomic

TRANSFERS = 16  # at once, since the files are small and each waits for the network


class RemoteFolder:
    """A folder at the top of a workspace's remote, by default its default one.

    Names are paths below it, and any error is transient.
    """

    def __init__(self, root: Path, name: str, remote_name: str | None = None) -> None:
        self.name = name
        with self._transient_errors(), Repo(str(root)) as repo:
            remote = repo.cloud.get_remote(remote_name)
            self._filesystem = remote.fs
            self._path = remote.fs.join(remote.path, *name.split("/"))

    def sizes(self) -> dict[str, int]:
        """Return the bytes of each file that is there now, by its name."""
        with self._transient_errors():
            self._filesystem.fs.invalidate_cache()
            return dict(self._walk(self._path, prefix=""))

    def upload(self, folder: Path, names: Iterable[str]) -> None:
        """Copy files from a local folder."""

        def put(name: str) -> None:
            self._filesystem.put_file(str(folder / name), self._locate(name))

        self._for_each(put, names)

    def download(self, folder: Path, names: Iterable[str]) -> None:
        """Copy files into a local folder, each whole or not at all. One that has gone meanwhile is passed over."""

        def get(name: str) -> None:
            with suppress(FileNotFoundError), atomic(folder / name, durable=False) as partial:
                self._filesystem.get_file(self._locate(name), str(partial))

        self._for_each(get, names)

    def remove(self, names: Iterable[str]) -> None:
        def delete(name: str) -> None:
            with suppress(FileNotFoundError):
                self._filesystem.fs.rm_file(self._locate(name))

        self._for_each(delete, names)

    def _locate(self, name: str) -> str:
        return self._filesystem.join(self._path, *name.split("/"))

    def _walk(self, path: str, prefix: str) -> Iterator[tuple[str, int]]:
        with suppress(FileNotFoundError):
            for entry in self._filesystem.ls(path, detail=True):
                name = self._filesystem.name(entry["name"].rstrip("/"))
                if entry["type"] == "directory":
                    yield from self._walk(entry["name"], f"{prefix}{name}/")
                else:
                    yield prefix + name, entry["size"]

    def _for_each(self, transfer: Callable[[str], None], names: Iterable[str]) -> None:
        with self._transient_errors(), ThreadPoolExecutor(TRANSFERS) as pool:
            list(pool.map(transfer, names))

    @contextmanager
    def _transient_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # each kind of remote has its own types
            problem = f"{self.name}/ on the DVC remote could not be used ({type(error).__name__})"
            raise TransientError(problem, private=False) from None

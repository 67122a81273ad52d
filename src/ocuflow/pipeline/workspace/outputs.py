"""Reading what a stage wrote when it last ran. DVC deletes a stage's outputs before it runs the stage again."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any


def is_locked(root: Path, path: Path) -> bool:
    """Return whether dvc.lock names a file of the workspace at `root`, or its folder."""
    name = path.relative_to(root)
    lock = root / "dvc.lock"
    locked = lock.read_text(encoding="utf-8").split() if lock.exists() else []
    return name.as_posix() in locked or name.parent.as_posix() in locked


def last_version(root: Path, path: Path) -> bytes | None:
    """Return a stage's output from the disk or else from DVC, or None if neither has it."""
    if path.exists():
        return path.read_bytes()
    return tracked_version(root, path) if is_locked(root, path) else None


def tracked_version(root: Path, path: Path, commit: str | None = None) -> bytes | None:
    """Return a file as DVC tracks it, now or in a commit, or None if neither its cache nor a remote has it."""
    with _tracked_files(root, commit) as files:
        return files.read_bytes(path.relative_to(root).as_posix())
    return None


def restore_folder(root: Path, folder: Path) -> bool:
    """Bring back a tracked folder that is not on the disk, whole or not at all. Return whether DVC had it."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder.parent, prefix=".", suffix=".partial") as scratch:
        restored = Path(scratch) / folder.name
        with _tracked_files(root) as files:
            files.get(folder.relative_to(root).as_posix(), str(restored), recursive=True)
            if restored.is_dir() and any(restored.iterdir()):
                restored.rename(folder)
                return True
    return False


@contextmanager
def _tracked_files(root: Path, commit: str | None = None) -> Iterator[Any]:
    """Yield DVC's view of a workspace. The block ends quietly at a file, or a folder's listing, that DVC lacks."""
    from dvc.api import DVCFileSystem  # slow to import, and seldom needed
    from dvc.exceptions import DvcException
    from dvc_data.index.index import DataIndexDirError

    with suppress(FileNotFoundError, DvcException, DataIndexDirError):
        yield DVCFileSystem(str(root), rev=commit)

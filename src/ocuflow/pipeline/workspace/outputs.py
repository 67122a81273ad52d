"""Reading what a stage wrote when it last ran. DVC deletes a stage's outputs before it runs the stage again."""

from pathlib import Path
from tempfile import TemporaryDirectory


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
    if not is_locked(root, path):
        return None

    from dvc.api import DVCFileSystem  # slow to import, and seldom needed
    from dvc.exceptions import DvcException

    try:
        return DVCFileSystem(str(root)).read_bytes(path.relative_to(root).as_posix())
    except (FileNotFoundError, DvcException):
        return None


def restore_folder(root: Path, folder: Path) -> bool:
    """Bring back a tracked folder that is not on the disk, whole or not at all. Return whether DVC had it."""
    from dvc.api import DVCFileSystem  # slow to import, and seldom needed
    from dvc.exceptions import DvcException

    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder.parent, prefix=".", suffix=".partial") as scratch:
        restored = Path(scratch) / folder.name
        try:
            DVCFileSystem(str(root)).get(folder.relative_to(root).as_posix(), str(restored), recursive=True)
        except (FileNotFoundError, DvcException):
            return False
        if not restored.is_dir() or not any(restored.iterdir()):
            return False
        restored.rename(folder)
    return True

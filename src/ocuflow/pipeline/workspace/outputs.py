"""Reading what a stage wrote when it last ran. DVC deletes a stage's outputs before it runs the stage again."""

from pathlib import Path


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

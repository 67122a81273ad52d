"""Replacing a dataset's folder whole or not at all, while no other command uses the workspace."""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ocuflow.core.console import out, progress
from ocuflow.core.errors import OcuflowError
from ocuflow.core.storage import atomic

if TYPE_CHECKING:
    from dvc.repo import Repo


@contextmanager
def exclusive(root: Path, log: Callable[[str], None] = out.print) -> Iterator["Repo"]:
    """Hold DVC's own lock on a workspace, after waiting for any `dvc repro` or `data add` in it to end."""
    from dvc.exceptions import DvcException  # slow to import
    from dvc.repo import Repo

    try:
        with Repo(str(root)) as repo, ExitStack() as locks:
            repo.scm_context.quiet = True
            if not _try_lock(repo, locks):
                log("Waiting for another command in the workspace to finish")
                while not _try_lock(repo, locks):
                    time.sleep(1)
            yield repo
    except DvcException as error:
        raise OcuflowError(f"DVC: {error}") from None


def _try_lock(repo: "Repo", locks: ExitStack) -> bool:
    """Add the repository's lock to `locks` and return True, unless it is taken or a stage is running.

    A running `dvc repro` comes to no harm. It waits seconds for the repository's lock, which a failed try holds for an
    instant. It would fail at once on a locked path, but it locks paths only while it has the repository's lock.
    """
    from dvc.lock import LockError
    from dvc.repo import lock_repo
    from dvc.rwlock import rwlock

    uses_hardlinks = repo.config["core"].get("hardlink_lock", False)
    try:
        with ExitStack() as attempt:
            attempt.enter_context(lock_repo(repo))
            # While a stage runs, DVC lets go of that lock and holds one on the stage's paths.
            with rwlock(repo.tmp_dir, repo.fs, "ocuflow", [], [repo.root_dir], uses_hardlinks):
                locks.push(attempt.pop_all())
    except LockError:
        return False
    return True


@dataclass(frozen=True)
class Staging:
    """The next version of a folder, put together beside it and then renamed into its place.

    The file `committed` marks the moment from which `recover` completes the change instead of discarding it.
    """

    target: Path
    params: Path

    @property
    def folder(self) -> Path:
        return self.target.with_name(f".{self.target.name}.partial")  # which git and DVC ignore

    def replace(self, source: Path, copied: list[str], dropped: list[str], params: bytes | None = None) -> None:
        """Give the target the files `copied` from `source`, take away those `dropped`, and write `params` if given."""
        try:
            self._fill(source, copied, dropped)
            with atomic(self.folder / "committed") as partial:
                partial.write_bytes(params or b"")
        finally:
            self.recover()

    def _fill(self, source: Path, copied: list[str], dropped: list[str]) -> None:
        """Put the next version together. Files that do not change are hard links to the present version's."""
        new = self.folder / "new"
        if self.target.exists():
            shutil.copytree(self.target, new, copy_function=_link)
        new.mkdir(parents=True, exist_ok=True)
        for name in *dropped, *copied:
            (new / name).unlink(missing_ok=True)  # writing to a link would change the present version
        for name in progress(copied, "Copying", len(copied)):
            (new / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / name, new / name)

    def recover(self) -> None:
        """Complete a change that was committed, and discard one that was not."""
        committed = self.folder / "committed"
        if committed.exists():
            if (self.folder / "new").exists():
                if self.target.exists():
                    self.target.rename(self.folder / "old")
                (self.folder / "new").rename(self.target)
            params = committed.read_bytes()
            if params:
                with atomic(self.params) as partial:
                    partial.write_bytes(params)
            committed.unlink()
        if self.folder.exists():
            shutil.rmtree(self.folder)


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # some file systems have no hard links
        shutil.copy2(source, target)

"""A worker's own clone of the workspace.

Flows never work in a user's folder or on a user's branch. What they produce (data versions, dvc.lock,
results) is committed to the branch `ocuflow/retrain`, which takes in the user's branch at every run.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ruamel.yaml import YAML

from ocuflow.core.errors import OcuflowError
from ocuflow.core.locks import claim
from ocuflow.core.storage import atomic
from ocuflow.pipeline.orchestration.processes import turn
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.allowlist import stage_listed
from ocuflow.pipeline.workspace.dvc import dvc
from ocuflow.pipeline.workspace.git import ask, git, identity

STATE = "ocuflow/retrain"
SLOTS = 16  # clones per worker, and so flow runs at once


def repository() -> str:
    if not (url := os.environ.get("OCUFLOW_REPOSITORY")):
        raise OcuflowError("set OCUFLOW_REPOSITORY on the worker to the workspace's git URL", private=False)
    return url


@dataclass(frozen=True)
class Clone:
    root: Path

    @property
    def workspace(self) -> Workspace:
        return Workspace(self.root)

    @property
    def home(self) -> Path | None:
        """The user's workspace, if it is on this machine. The clone then shares its DVC cache."""
        return Path(repository()) if (Path(repository()) / "params.yaml").is_file() else None

    @property
    def has_remote(self) -> bool:
        return "(default)" in dvc(self.root, "remote", "list")

    def check_out(self, commit: str) -> None:
        git(self.root, "checkout", "--force", "--detach", commit)
        git(self.root, "clean", "--force", "-d")
        if home := self.home:
            local = self.root / ".dvc" / "config.local"
            local.unlink(missing_ok=True)
            if (home / ".dvc" / "config.local").exists():
                shutil.copyfile(home / ".dvc" / "config.local", local)
            shared = self.root / ".dvc" / "tmp" / "shared-cache"  # a link, since DVC's settings hold ASCII only
            shared.parent.mkdir(exist_ok=True)
            shared.unlink(missing_ok=True)
            cache = Path(dvc(home, "cache", "dir").rstrip("\n"))
            cache.mkdir(parents=True, exist_ok=True)
            shared.symlink_to(cache, target_is_directory=True)
            dvc(self.root, "cache", "dir", "--local", str(shared.relative_to(self.root)))

    def check_out_latest(self) -> None:
        """The user's branch, with what earlier runs produced wherever the user has not changed it since."""
        git(self.root, "remote", "set-head", "origin", os.environ.get("OCUFLOW_BRANCH") or "--auto")
        self.check_out("origin/HEAD")
        if not (base := ask(self.root, "merge-base", "HEAD", f"origin/{STATE}")):
            return
        users, ours = (
            set(git(self.root, "diff", "--name-only", "--no-renames", base, tip).splitlines())
            for tip in ("HEAD", f"origin/{STATE}")
        )
        git(self.root, *identity(self.root), "merge", "--strategy=ours", "--no-ff", "--no-commit", f"origin/{STATE}")
        if kept := sorted(ours - users):
            git(self.root, "restore", f"--source=origin/{STATE}", "--staged", "--worktree", "--", *kept)

    def pull(self, *targets: str) -> None:
        """Bring what dvc.lock and the .dvc files name. Whatever is nowhere to be had is left to be computed."""
        with turn:
            if self.has_remote:
                dvc(self.root, "fetch", *targets)
            dvc(self.root, "checkout", "--force", "--allow-missing", *targets)

    def publish(self, message: str, branch: str = STATE, *targets: str) -> str:
        """Push data first and the commit after, so that no commit names data that cannot be had."""
        with turn:
            if self.has_remote:
                dvc(self.root, "push", *targets)
            stage_listed(self.root)
            staged = git(self.root, "diff", "--cached", "--name-only")
            if staged or ask(self.root, "rev-parse", "--verify", "-q", "MERGE_HEAD"):
                git(self.root, *identity(self.root), "commit", "--allow-empty", f"--message={message}")
            git(self.root, "push", "origin", f"{'' if branch == STATE else '+'}HEAD:refs/heads/{branch}")
            return git(self.root, "rev-parse", "HEAD")

    def adopt(self, branch: str, stages: list[str], paths: list[str]) -> None:
        """Take over stages that another worker has run and published on `branch`."""
        with turn:
            git(self.root, "fetch", "origin", branch)
            yaml = YAML()
            theirs, lock = yaml.load(git(self.root, "show", "FETCH_HEAD:dvc.lock")), yaml.load(self.root / "dvc.lock")
            lock["stages"].update({stage: theirs["stages"][stage] for stage in stages})
            git(self.root, "checkout", "FETCH_HEAD", "--", *paths)
            with atomic(self.root / "dvc.lock") as partial:
                yaml.dump(lock, partial)
            dvc(self.root, "pull", "--force", *stages)


@contextmanager
def open_clone() -> Iterator[Clone]:
    """A clone that no other flow run is using, with everything fetched. It is kept, for its caches."""
    folder = Path(os.environ.get("OCUFLOW_WORKDIR") or Path.home() / "ocuflow-worker")
    with claim(folder, [f"clone-{slot}" for slot in range(SLOTS)]) as [name]:
        root = folder / name
        if not (root / ".git").exists():
            git(folder, "init", name)
        for lock in (root / ".git").glob("*.lock"):  # only a killed run can have left one
            lock.unlink()
        git(root, "config", "remote.origin.url", repository())
        git(root, "config", "remote.origin.fetch", "+refs/heads/*:refs/remotes/origin/*")
        git(root, "fetch", "--prune", "origin")
        yield Clone(root)

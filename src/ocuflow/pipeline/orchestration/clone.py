"""A worker's own clone of the workspace.

Flows never work in a user's folder or on a user's branch. What they produce (data versions, dvc.lock,
results) is committed to the branch `ocuflow/retrain`, which takes in the user's branch at every run.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from dvc.config import Config as DvcConfig
from filelock import FileLock, Timeout
from ruamel.yaml import YAML

from ocuflow.core.errors import OcuflowError
from ocuflow.core.locks import claim
from ocuflow.core.storage import atomic
from ocuflow.pipeline.orchestration.processes import dvc_lock, run_dvc
from ocuflow.pipeline.orchestration.shared_features import FOLDER as FEATURES
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.allowlist import stage_listed
from ocuflow.pipeline.workspace.dvc import drop_dvc_state
from ocuflow.pipeline.workspace.forgotten import LIST_FILE, list_version
from ocuflow.pipeline.workspace.git import git, identity, try_git
from ocuflow.pipeline.workspace.inputs import dvc_files_of
from ocuflow.records.location import FOLDER as RECORDS

RETRAIN_BRANCH = "ocuflow/retrain"
MAX_CLONES = 16  # per worker, and so the most flow runs that it takes at once
CLONE_NAMES = [f"clone-{number}" for number in range(MAX_CLONES)]
NOTED_VERSION = ".git/forgotten"  # of the list of forgotten patients, when a clone was last emptied


def repository_url() -> str:
    url = os.environ.get("OCUFLOW_REPOSITORY")
    if not url:
        raise OcuflowError("set OCUFLOW_REPOSITORY on the worker to the workspace's git URL", private=False)
    return url


@dataclass(frozen=True)
class Clone:
    root: Path

    @property
    def workspace(self) -> Workspace:
        return Workspace(self.root)

    @property
    def local_workspace(self) -> Path | None:
        """The user's workspace, if it is on this machine. The clone then shares its DVC cache."""
        folder = Path(repository_url())
        return folder if (folder / "params.yaml").is_file() else None

    @property
    def has_remote(self) -> bool:
        """Whether DVC has a default remote."""
        return bool(DvcConfig(str(self.root / ".dvc"))["core"].get("remote"))

    @property
    def shares_features(self) -> bool:
        """Whether the feature cache is kept on the DVC remote, as it is when workers share no disk."""
        return self.has_remote and not self.local_workspace

    def training_inputs(self, run: str) -> list[str]:
        """Return the targets that DVC must pull to train a run. The original images are not among them."""
        config = self.workspace.config
        task = config.runs[run].task
        stores = [f"preprocess@{dataset}" for dataset in config.datasets_of(task)]
        return [*stores, f"label@{task}", *dvc_files_of(self.root, config, run)]

    def check_out(self, commit: str) -> None:
        """Check out a commit, discarding whatever an earlier run left uncommitted."""
        git(self.root, "checkout", "--force", "--detach", commit)
        git(self.root, "clean", "--force", "-d")
        self._drop_forgotten()
        if self.local_workspace:
            self._share_dvc_cache(self.local_workspace)
            self._share_feature_cache(Workspace(self.local_workspace))
            self._share_records(self.local_workspace)

    def _drop_forgotten(self) -> None:
        """Start afresh if a patient has been forgotten since the last run, whose data the caches may still have."""
        version = list_version(self.root)
        if version and version != _noted_version(self.root):
            drop_dvc_state(self.root)
            git(self.root, "clean", "--force", "-d", "-x", "--exclude=/.dvc/config.local")
            (self.root / NOTED_VERSION).write_text(version, encoding="utf-8")
            _remove_idle_clones(self.root.parent, version)

    def require_forgetting_committed(self) -> None:
        """Raise an error if the user has forgotten a patient whom this commit still has."""
        if self.local_workspace and list_version(self.local_workspace) not in ("", list_version(self.root)):
            raise OcuflowError("a patient has been forgotten since the workspace's last commit; commit", private=False)

    def _share_records(self, workspace: Path) -> None:
        """Use a workspace's records, so that its grades reach the annotate stage."""
        ours = self.root / RECORDS
        if (workspace / RECORDS).is_dir() and not os.path.lexists(ours):
            ours.symlink_to(os.path.relpath(workspace.resolve() / RECORDS, self.root.resolve()), True)

    def _share_feature_cache(self, workspace: Workspace) -> None:
        """Use a workspace's features, so that no picture is encoded both by hand and on schedule."""
        theirs = workspace.cache / FEATURES
        ours = self.workspace.cache / FEATURES
        theirs.mkdir(parents=True, exist_ok=True)
        if not os.path.lexists(ours):
            ours.parent.mkdir(parents=True, exist_ok=True)
            ours.symlink_to(os.path.relpath(theirs.resolve(), ours.parent.resolve()), target_is_directory=True)

    def _share_dvc_cache(self, workspace: Path) -> None:
        """Use a workspace's DVC cache, and its uncommitted DVC settings."""
        theirs = workspace / ".dvc" / "config.local"
        ours = self.root / ".dvc" / "config.local"
        ours.unlink(missing_ok=True)
        if theirs.exists():
            shutil.copyfile(theirs, ours)

        cache = Path(DvcConfig(str(workspace / ".dvc"))["cache"].get("dir") or workspace / ".dvc" / "cache")
        cache.mkdir(parents=True, exist_ok=True)
        link = self.root / ".dvc" / "tmp" / "shared-cache"  # a link, since DVC's settings hold ASCII only
        link.parent.mkdir(exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(cache, target_is_directory=True)
        run_dvc(self.root, "cache", "dir", "--local", str(link.relative_to(self.root)))

    def check_out_latest(self) -> None:
        """Check out the user's branch, with what earlier runs produced wherever the user has not changed it since."""
        git(self.root, "remote", "set-head", "origin", os.environ.get("OCUFLOW_BRANCH") or "--auto")
        self.check_out("origin/HEAD")
        earlier_runs = f"origin/{RETRAIN_BRANCH}"
        base = try_git(self.root, "merge-base", "HEAD", earlier_runs)
        if not base:
            return
        changed_by_user = self._changed_files(base, "HEAD")
        kept = self._changed_files(base, earlier_runs) - changed_by_user
        if LIST_FILE in changed_by_user:  # DVC no longer has what earlier runs made with the forgotten patient
            kept = set()
        git(self.root, *identity(self.root), "merge", "--strategy=ours", "--no-ff", "--no-commit", earlier_runs)
        if kept:
            git(self.root, "restore", f"--source={earlier_runs}", "--staged", "--worktree", "--", *sorted(kept))

    def _changed_files(self, base: str, tip: str) -> set[str]:
        return set(git(self.root, "diff", "--name-only", "--no-renames", base, tip).splitlines())

    def discard_changes(self, path: str) -> None:
        """Put a file back as it was checked out."""
        try_git(self.root, "checkout", "--", path)

    def pull(self, *targets: str) -> None:
        """Bring what dvc.lock and the .dvc files name. Whatever is nowhere to be had is left to be computed."""
        with dvc_lock:
            if self.has_remote:
                run_dvc(self.root, "fetch", *targets)
            run_dvc(self.root, "checkout", "--force", "--allow-missing", *targets)

    def publish(self, message: str, branch: str = RETRAIN_BRANCH, *targets: str) -> str:
        """Commit and push what has changed, and return the commit.

        Data is pushed first, so that no commit names data that cannot be had.
        """
        with dvc_lock:
            if self.has_remote:
                run_dvc(self.root, "push", *targets)
            stage_listed(self.root)
            has_changes = git(self.root, "diff", "--cached", "--name-only")
            is_merging = try_git(self.root, "rev-parse", "--verify", "-q", "MERGE_HEAD")
            if has_changes or is_merging:
                git(self.root, *identity(self.root), "commit", "--allow-empty", f"--message={message}")
            force = [] if branch == RETRAIN_BRANCH else ["--force"]  # a run's branch holds only its latest result
            git(self.root, "push", *force, "origin", f"HEAD:refs/heads/{branch}")
            return git(self.root, "rev-parse", "HEAD")

    def import_stages(self, branch: str, stages: list[str]) -> None:
        """Take the outputs of stages that another worker has published on `branch`."""
        with dvc_lock:
            git(self.root, "fetch", "origin", branch)
            yaml = YAML()
            theirs = yaml.load(git(self.root, "show", "FETCH_HEAD:dvc.lock"))
            ours = yaml.load(self.root / "dvc.lock")
            for stage in stages:
                ours["stages"][stage] = theirs["stages"][stage]
            with atomic(self.root / "dvc.lock") as partial:
                yaml.dump(ours, partial)
            run_dvc(self.root, "pull", "--force", *stages)


def _noted_version(root: Path) -> str:
    noted = root / NOTED_VERSION
    return noted.read_text(encoding="utf-8") if noted.exists() else ""


def _remove_idle_clones(folder: Path, version: str) -> None:
    """Remove the clones that may still have a forgotten patient. They serve overlapping runs, so may long lie idle."""
    for name in CLONE_NAMES:
        root = folder / name
        if (root / ".dvc").is_dir() and _noted_version(root) != version:
            with suppress(Timeout), FileLock(folder / f"{name}.lock", timeout=0, thread_local=False):
                drop_dvc_state(root)
                shutil.rmtree(root)


@contextmanager
def open_clone() -> Iterator[Clone]:
    """Yield a clone that no other flow run is using, with every branch fetched. It is kept, for its caches."""
    folder = Path(os.environ.get("OCUFLOW_WORKDIR") or Path.home() / "ocuflow-worker")
    with claim(folder, CLONE_NAMES) as [name]:
        root = folder / name
        if not (root / ".git").exists():
            git(folder, "init", name)
        for lock in (root / ".git").glob("*.lock"):  # only a killed run can have left one
            lock.unlink()
        git(root, "config", "remote.origin.url", repository_url())
        git(root, "config", "remote.origin.fetch", "+refs/heads/*:refs/remotes/origin/*")
        git(root, "fetch", "--prune", "origin")
        yield Clone(root)

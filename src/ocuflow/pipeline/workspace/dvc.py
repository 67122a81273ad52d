"""Running DVC."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from ocuflow.core.errors import TransientError
from ocuflow.core.installation import left_out

COMMAND = (sys.executable, "-m", "dvc")


def environment() -> dict[str, str]:
    """Return the environment in which stages find this `ocuflow`, even if its virtual environment is not active."""
    return os.environ | {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])}


def dvc(root: Path, *arguments: str) -> str:
    """Run a DVC command in a workspace, and return its standard output."""
    if not find_spec("dvc"):
        raise left_out("DVC")
    done = subprocess.run([*COMMAND, *arguments], cwd=root, env=environment(), capture_output=True, text=True)
    if done.returncode:
        raise TransientError(f"dvc {arguments[0]}: {' '.join(done.stderr.split())}")
    return done.stdout


def drop_dvc_state(root: Path) -> None:
    """Remove the indexes and hashes that DVC keeps outside a workspace. They name its files, also those now gone."""
    from dvc.repo import Repo  # slow to import

    with Repo(str(root)) as repo:
        folder = repo.site_cache_dir
    shutil.rmtree(folder, ignore_errors=True)

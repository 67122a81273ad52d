"""Running DVC."""

import os
import subprocess
import sys
from pathlib import Path

from ocuflow.core.errors import TransientError

COMMAND = (sys.executable, "-m", "dvc")


def environment() -> dict[str, str]:
    """Stages call `ocuflow`, which must be this one even if its environment was never activated."""
    return os.environ | {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])}


def dvc(root: Path, *arguments: str) -> str:
    done = subprocess.run([*COMMAND, *arguments], cwd=root, env=environment(), capture_output=True, text=True)
    if done.returncode:
        raise TransientError(f"dvc {arguments[0]}: {' '.join(done.stderr.split())}")
    return done.stdout

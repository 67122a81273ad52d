"""Running git."""

import subprocess
from pathlib import Path

from ocuflow.core.errors import TransientError


def git(folder: Path, *arguments: str) -> str:
    """Run a git command in a folder, and return its standard output."""
    done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, text=True, errors="surrogateescape")
    if done.returncode:
        raise TransientError(f"git {arguments[0]} in {folder}: {done.stderr.strip()}")
    return done.stdout.rstrip("\n")


def try_git(folder: Path, *arguments: str) -> str:
    """Return the output of a git command, or an empty string if it fails."""
    try:
        return git(folder, *arguments)
    except TransientError:
        return ""


def identity(folder: Path) -> list[str]:
    """Return the options that let git commit on a machine where it knows no user."""
    if try_git(folder, "config", "user.email"):
        return []
    return ["-c", "user.name=ocuflow", "-c", "user.email="]

"""The few things asked of git."""

import subprocess
from pathlib import Path

from ocuflow.core.errors import TransientError


def git(folder: Path, *arguments: str) -> str:
    done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, text=True, errors="surrogateescape")
    if done.returncode:
        raise TransientError(f"git {arguments[0]} in {folder}: {done.stderr.strip()}")
    return done.stdout.rstrip("\n")


def ask(folder: Path, *arguments: str) -> str:
    """The answer to a query, or nothing where git has none."""
    try:
        return git(folder, *arguments)
    except TransientError:
        return ""


def identity(folder: Path) -> list[str]:
    """Options that let git commit on a machine where nobody has told it their name."""
    return [] if ask(folder, "config", "user.email") else ["-c", "user.name=ocuflow", "-c", "user.email="]

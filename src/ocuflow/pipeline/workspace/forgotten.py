"""Where a workspace keeps its list of forgotten patients. DVC versions it, and git has only its hash."""

from pathlib import Path

LIST_FOLDER = "data/forgotten.list"  # no dataset's name has a dot
LIST_FILE = f"{LIST_FOLDER}.dvc"


def list_version(root: Path) -> str:
    """Return text that changes whenever a patient is forgotten, and is empty until one is."""
    path = root / LIST_FILE
    return path.read_text(encoding="utf-8") if path.exists() else ""

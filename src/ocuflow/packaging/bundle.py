"""The copy of the inference code with which MLflow's loader runs a model where ocuflow is not installed."""

import re
from pathlib import Path

from ocuflow.core.storage import PACKAGE, source_digest

SOURCES = ("core/__init__.py", "core/parallel.py", "core/task_spec.py", "inference/**/*.py")


def bundle_name() -> str:
    """Return a name by content, since Python would run the first of two same-named packages for both models."""
    return f"ocuflow_runtime_{source_digest(*SOURCES)}"


def write_bundle(folder: Path) -> None:
    folder.mkdir(parents=True)
    (folder / "__init__.py").touch()
    for source in (path for pattern in SOURCES for path in PACKAGE.glob(pattern)):
        target = folder / source.relative_to(PACKAGE)
        target.parent.mkdir(parents=True, exist_ok=True)
        code = re.sub(r"\bfrom ocuflow\.", f"from {folder.name}.", source.read_text(encoding="utf-8"))
        target.write_text(code, encoding="utf-8")

"""The copy of the inference code with which MLflow's loader runs a model where ocuflow is not installed."""

import re
from pathlib import Path

from ocuflow.core.storage import PACKAGE, fingerprint

SOURCES = ("core/errors.py", "core/parallel.py", "core/spellings.py", "core/task_spec.py", "inference/**/*.py")
PREFIX = "ocuflow_runtime_"
OWN_IMPORT = re.compile(r"^( *from )ocuflow\b", re.MULTILINE)


def bundle_name() -> str:
    """Return a name by content, since Python would run the first of two same-named packages for both models."""
    return PREFIX + fingerprint(_sources())


def write_bundle(parent: Path) -> Path:
    """Write the bundle as a Python package in `parent`, and return its folder."""
    folder = parent / bundle_name()
    files = {"__init__.py": "", "core/__init__.py": ""} | _sources()
    for name, code in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(OWN_IMPORT.sub(rf"\g<1>{folder.name}", code), encoding="utf-8")
    return folder


def _sources() -> dict[str, str]:
    """Return the code of each bundled file, by its path within ocuflow."""
    sources = {}
    for pattern in SOURCES:
        for path in sorted(PACKAGE.glob(pattern)):
            sources[path.relative_to(PACKAGE).as_posix()] = path.read_text(encoding="utf-8")
    return sources

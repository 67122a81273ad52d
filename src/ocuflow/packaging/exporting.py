"""Giving a package its version's name, and copying it out of the registry."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from ocuflow.core.storage import atomic
from ocuflow.inference.package import REGISTRATION, registration_for


def write_registration(folder: Path, name: str) -> None:
    """Make the package in `folder` answer as `name`, which is `TASK/version`."""
    registration = registration_for(folder, name)
    with atomic(folder / REGISTRATION) as partial:
        partial.write_text(registration.as_text(), encoding="utf-8")


def export_package(package: Path, name: str, target: Path) -> None:
    """Copy a package to the new folder `target`, whole or not at all, and without the code that format 2 held."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".", dir=target.parent) as scratch:
        copy = Path(scratch) / "package"
        copy.mkdir()
        for path in package.iterdir():
            if path.is_file() and not path.name.startswith("."):
                shutil.copyfile(path, copy / path.name)
        write_registration(copy, name)
        copy.rename(target)

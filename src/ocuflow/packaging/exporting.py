"""Giving a package its version's name, and copying it out of the registry."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from ocuflow.core.storage import atomic
from ocuflow.inference.package import FILES, REGISTRATION, registration_for


def write_registration(folder: Path, name: str) -> None:
    """Make the package in `folder` answer as `name`, which is `TASK/version`."""
    registration = registration_for(folder, name)
    with atomic(folder / REGISTRATION) as partial:
        partial.write_text(registration.as_text(), encoding="utf-8")


def export_package(package: Path, name: str | None, target: Path) -> None:
    """Copy a package to the new folder `target`, as the version `name` if it is one. Format 2's code is left behind."""
    with new_folder(target) as copy:
        for file in FILES:
            if (package / file).is_file():
                shutil.copyfile(package / file, copy / file)
        if name:
            write_registration(copy, name)


@contextmanager
def new_folder(target: Path) -> Iterator[Path]:
    """Yield an empty folder that becomes `target` only once it is complete."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".", dir=target.parent) as scratch:
        folder = Path(scratch) / "package"
        folder.mkdir()
        yield folder
        folder.rename(target)

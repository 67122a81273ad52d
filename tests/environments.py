"""Environments with only some of the installed libraries, made in a moment and without a download."""

import sys
from importlib.metadata import distribution

from packaging.requirements import Requirement
from support import shell


def linked_environment(folder, requirements):
    """Make a virtual environment with these requirements and theirs, linked from this one. Return its site-packages."""
    shell(f"{sys.executable} -m venv --without-pip {folder.name}", folder.parent)
    [packages] = folder.glob("lib/*/site-packages")
    todo = list(map(Requirement, requirements))
    done = set()
    while todo:
        wanted = todo.pop()
        installed = distribution(wanted.name)
        assert wanted.specifier.contains(installed.version, prereleases=True), wanted
        key = installed.name, frozenset(wanted.extras)
        if key not in done:
            done.add(key)
            _link(installed, packages)
            todo += _requirements_of(installed, wanted.extras)
    return packages


def _link(installed, packages):
    for top in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
        if not (packages / top).exists():
            (packages / top).symlink_to(installed.locate_file(top))


def _requirements_of(installed, extras):
    def applies(needed):
        return not needed.marker or any(needed.marker.evaluate({"extra": extra}) for extra in extras or [""])

    return filter(applies, map(Requirement, installed.requires or []))

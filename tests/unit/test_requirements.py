"""What the source imports, what pyproject.toml declares and what requirements.lock pins must agree."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from itertools import chain

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support import REPOSITORY

PROJECT = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
REQUIRED = list(map(Requirement, PROJECT["dependencies"]))
OPTIONAL = list(map(Requirement, chain(*PROJECT["optional-dependencies"].values())))
PINNED_BY_THEIR_LIBRARY = {"botocore", "dvc_data", "pydantic_core"}  # parts of boto3, DVC and pydantic


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        if isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module


def test_every_imported_library_is_declared():
    sources = [*REPOSITORY.glob("src/**/*.py"), *REPOSITORY.glob("flows/*.py")]
    imported = {name.partition(".")[0] for path in sources for name in imported_by(path)}
    declared = {canonicalize_name(library.name) for library in REQUIRED}
    provided = {
        module for module, names in packages_distributions().items() if declared & set(map(canonicalize_name, names))
    }
    assert imported - provided - sys.stdlib_module_names - PINNED_BY_THEIR_LIBRARY == {"ocuflow"}


def test_every_library_has_a_lower_bound_and_a_locked_version_within_it():
    locked = list(map(Requirement, (REPOSITORY / "requirements.lock").read_text().splitlines()))
    for library in REQUIRED + OPTIONAL:
        assert {bound.operator for bound in library.specifier} & {">=", "=="}, library
        pins = [pin for entry in locked if entry.name == canonicalize_name(library.name) for pin in entry.specifier]
        assert pins, library
        assert all(library.specifier.contains(pin.version) for pin in pins), library

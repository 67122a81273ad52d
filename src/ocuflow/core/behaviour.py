"""A fingerprint of what code does, by which stages run again and caches expire.

It is read from the source, which is never imported. From the given definitions it follows every name that they use
through this package, to functions, classes, constants and data files. Comments, docstrings, formatting, the types of
arguments and the file in which a definition lives make no difference.

The type of an object is not known, so a method counts if its class is used and its name is used on any object.
"""

import ast
import hashlib
import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from ocuflow.core.storage import PACKAGE, fingerprint
from ocuflow.core.syntax import Definition, Module, decorators, dotted_name, summarise

# Any other decorator, and any other base class from a library, may call a method that our code never names.
PLAIN_DECORATORS = {"property", "cached_property", "classmethod", "staticmethod", "contextmanager", "cache"}
PLAIN_BASES = {"pydantic.BaseModel", "typing.NamedTuple", "typing.Protocol", "typing.Generic", "abc.ABC"}
# Python, pydantic and readers of files call these.
IMPLICIT_METHOD = re.compile(r"__\w+__|model_\w+|read|readinto|readable|seek|seekable|tell|flush|close")


def behaviour(*targets: Callable[..., Any] | str) -> str:
    """Return a fingerprint of some code and all that it uses.

    A target is a function, a method, a class, or the name of one, as in "ocuflow.training.loop:fit". The name of a
    module stands for all that it defines.
    """
    names = [target if isinstance(target, str) else f"{target.__module__}:{target.__qualname__}" for target in targets]
    return _installed_behaviour(*names)


@cache
def _installed_behaviour(*names: str) -> str:
    return _installed_source().behaviour(*names)


@cache
def _installed_source() -> "Source":
    return Source(PACKAGE)


class Source:
    """A package's folder. Each file is read once, when it is first needed."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._modules: dict[str, Module | None] = {}
        self._resolved: dict[tuple[Definition, str], list[Definition | str]] = {}
        self._files: dict[Definition, list[Path]] = {}

    def behaviour(self, *names: str) -> str:
        used = Usage(self)
        for name in names:
            used.add_target(name)
        used.complete()
        code = sorted(self._describe(definition) for definition in used.definitions)
        data = sorted((path.name, hashlib.sha256(_read_data(path)).hexdigest()) for path in used.files)
        return fingerprint(code, data)

    def module(self, name: str) -> Module | None:
        """Return the module of this name, if the package has one."""
        if name not in self._modules:
            package, *parts = name.split(".")
            stem = self.folder.joinpath(*parts)
            paths = [path for path in (stem / "__init__.py", stem.with_suffix(".py")) if path.is_file()]
            self._modules[name] = Module(name, paths[0]) if paths and package == self.folder.name else None
        return self._modules[name]

    def resolve(self, user: Definition, name: str) -> list[Definition | str]:
        """Return what a dotted name means in a definition: definitions of ours, or the name of a library's."""
        if (user, name) not in self._resolved:
            first, dot, rest = name.partition(".")
            found: list[Definition | str] = list(user.module.definitions.get(first, []))
            if first in user.imports:
                found += self.look_up(user.imports[first] + dot + rest)
            self._resolved[user, name] = found
        return self._resolved[user, name]

    def look_up(self, absolute_name: str) -> list[Definition | str]:
        """Return the definitions of an absolute name, or the name itself if it is not in this package."""
        package, *parts = absolute_name.split(".")
        module = self.module(package) if package == self.folder.name else None
        if module is None:
            return [absolute_name]
        for depth, part in enumerate(parts, start=1):
            if part in module.definitions:
                return list(module.definitions[part])
            submodule = self.module(f"{module.name}.{part}")
            if submodule is None and part in module.imports:
                return self.look_up(".".join([module.imports[part], *parts[depth:]]))
            if submodule is None:
                return []
            module = submodule
        return [definition for definitions in module.definitions.values() for definition in definitions]

    def library_bases(self, definition: Definition) -> set[str]:
        """Return the classes from outside this package from which a class derives, at any distance."""
        found = set()
        for base in getattr(definition.node, "bases", []):
            name = dotted_name(base.value if isinstance(base, ast.Subscript) else base)
            for parent in self.resolve(definition, name) or [name]:
                if isinstance(parent, str):
                    found.add(parent)
                elif parent is not definition:
                    found |= self.library_bases(parent)
        return found

    def is_schema(self, definition: Definition | str) -> bool:
        return isinstance(definition, Definition) and "pydantic.BaseModel" in self.library_bases(definition)

    def files_read_by(self, definition: Definition) -> list[Path]:
        """Return the data files that a definition names, or else those in a folder that it finds by `__file__`."""
        if definition not in self._files:
            strings = definition.summary.strings
            patterns = [text.rpartition("/")[2] for text in strings if "." in text and re.search("[a-z]", text)]
            files = [path for path in self.data_files if any(_matches(path.name, pattern) for pattern in patterns)]
            if not files and "__file__" in definition.summary.names:
                files = [path for path in self.data_files if path.parent.name in strings]
            self._files[definition] = files
        return self._files[definition]

    @cached_property
    def data_files(self) -> list[Path]:
        """The files that are not code, less those for a new workspace, which only a wheel has."""
        files = []
        for path in self.folder.rglob("[!.]*.*"):
            is_for_workspaces = path.relative_to(self.folder).parts[0] == "template"
            if path.suffix not in (".py", ".pyc") and not is_for_workspaces and path.is_file():
                files.append(path)
        return files

    def _describe(self, definition: Definition) -> list[str]:
        """Return the digest of a definition, then that of each thing that it names."""
        description = [definition.summary.digest]
        for name in definition.summary.names:
            for target in self.resolve(definition, name):
                if isinstance(target, str):
                    description.append(target)
                elif not isinstance(target.node, ast.ClassDef):  # a class may be named by a field that nothing reads
                    description.append(target.summary.digest)
        return description


class Usage:
    """All that some code uses, directly or not."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.definitions: set[Definition] = set()
        self.files: set[Path] = set()
        self._attributes: set[str] = set()
        self._strings: set[str] = set()  # `getattr` may take any of them for a method's name
        self._pending: list[Definition] = []
        self._unused_methods: list[Definition] = []
        self._unused_sections: list[tuple[str, Definition]] = []  # schemas within schemas, by their field's name

    def add_target(self, name: str) -> None:
        module, _, qualified_name = name.partition(":")
        top_level, _, method_name = qualified_name.partition(".")
        found = self.source.look_up(f"{module}.{top_level}" if top_level else module)
        definitions = [definition for definition in found if isinstance(definition, Definition)]
        methods = [method for definition in definitions for method in definition.methods]
        if method_name:
            methods = [method for method in methods if method.name == method_name]
        if not definitions or (method_name and not methods):
            raise LookupError(f"{name} is not defined in {self.source.folder}")
        self._pending += definitions + methods

    def complete(self) -> None:
        """Follow names until nothing more is found."""
        while self._pending:
            while self._pending:
                self._add(self._pending.pop())
            named = self._attributes | self._strings
            self._pending += [method for method in self._unused_methods if method.name in named]
            self._pending += [section for field, section in self._unused_sections if field in self._attributes]
            self._pending = [definition for definition in self._pending if definition not in self.definitions]

    def _add(self, definition: Definition) -> None:
        if definition in self.definitions:
            return
        self.definitions.add(definition)
        summary = definition.summary
        self._attributes |= summary.attributes
        self._strings |= summary.strings
        self._pending += definition.module.side_effects
        sections = self._sections(definition)
        self._unused_sections += sections
        deferred = {section for _, section in sections}
        for name in {*summary.names, *summary.annotations}:
            targets = self.source.resolve(definition, name)
            self._pending += [target for target in targets if isinstance(target, Definition) and target not in deferred]
        for method in definition.methods:
            if self._is_called_unnamed(definition, method):
                self._pending.append(method)
            else:
                self._unused_methods.append(method)
        for path in self.source.files_read_by(definition):
            self._add_file(path)

    def _add_file(self, path: Path) -> None:
        """Add a template, the attributes that it reads, and the templates that it extends or includes."""
        if path in self.files:
            return
        self.files.add(path)
        text = _read_data(path).decode("latin-1")
        self._strings.update(re.findall(r"\w+", text))
        self._attributes.update(re.findall(r"\.(\w+)", text))
        for other in self.source.data_files:
            if other.name in text:
                self._add_file(other)

    def _sections(self, definition: Definition) -> list[tuple[str, Definition]]:
        """Return the schemas that a schema's fields hold. Training, say, reads the settings but not their gates."""
        if not isinstance(definition.node, ast.ClassDef) or not self.source.is_schema(definition):
            return []
        bases = {dotted_name(base) for base in definition.node.bases}
        sections = []
        for field in definition.node.body:
            if not isinstance(field, ast.AnnAssign):
                continue
            for name in set(summarise(field).names) - bases:
                for target in self.source.resolve(definition, name):
                    if isinstance(target, Definition) and self.source.is_schema(target):
                        sections.append((dotted_name(field.target), target))
        return sections

    def _is_called_unnamed(self, owner: Definition, method: Definition) -> bool:
        if _only_checks(method):
            return False
        if IMPLICIT_METHOD.fullmatch(method.name) or not PLAIN_DECORATORS.issuperset(decorators(method.node)):
            return True
        if any(name.partition(".")[0] == method.name for name in owner.summary.names):  # as in `alias = method`
            return True
        return not PLAIN_BASES.issuperset(self.source.library_bases(owner))


def _only_checks(method: Definition) -> bool:
    """Return whether this is a validator that refuses a frozen schema's values or leaves them as they are."""
    if decorators(method.node) != ["model_validator"] or "__setattr__" in method.summary.attributes:
        return False
    returns = [node for node in ast.walk(method.node) if isinstance(node, ast.Return)]
    return all(node.value and dotted_name(node.value) == "self" for node in returns)


def _matches(name: str, pattern: str) -> bool:
    return fnmatchcase(name, pattern) if "*" in pattern else name == pattern


def _read_data(path: Path) -> bytes:
    return path.read_bytes().replace(b"\r\n", b"\n")  # git may check text out with either

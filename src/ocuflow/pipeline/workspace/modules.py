"""Finding the source files of a user's own network, without running them."""

import ast
import importlib.util
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Module:
    name: str
    path: Path


def find_modules(root: Path, name: str) -> list[Module]:
    """Return a module and all that it imports from the workspace or from its own source tree, sorted by name."""
    source_tree = _source_tree(root, name.partition(".")[0])
    is_library = "site-packages" in source_tree.parts or "dist-packages" in source_tree.parts
    folders = [root] if is_library else [root, source_tree]
    found: dict[str, Module] = {}
    pending = _locate(name, [source_tree])
    while pending:
        module = pending.pop(0)
        if module.name in found:
            continue
        found[module.name] = module
        for imported in _imports(module):
            pending += _locate(imported, folders)
    return [found[key] for key in sorted(found)]


def _source_tree(root: Path, package: str) -> Path:
    """Return the folder from which a top-level module is imported."""
    if not package or _locate(package, [root]):
        return root
    spec = importlib.util.find_spec(package)
    if spec and spec.submodule_search_locations:
        return Path(next(iter(spec.submodule_search_locations))).parent
    if spec and spec.has_location and spec.origin:
        return Path(spec.origin).parent
    return root


def _locate(name: str, folders: list[Path]) -> list[Module]:
    """Return the files that importing a dotted name runs: those of its packages, then its own."""
    parts = name.split(".")
    if parts[0] == "ocuflow":  # the stages' own fingerprints cover that
        return []
    modules = []
    for length in range(1, len(parts) + 1):
        stem = "/".join(parts[:length])
        candidates = []
        for folder in folders:
            candidates += [folder / stem / "__init__.py", folder / f"{stem}.py"]
        existing = [path for path in candidates if path.is_file()]
        if existing:
            modules.append(Module(".".join(parts[:length]), existing[0]))
    return modules


def _imports(module: Module) -> list[str]:
    """Return every absolute name that a module may import, inside functions too."""
    try:
        tree = ast.parse(module.path.read_bytes())
    except SyntaxError:  # training reports it, and mending it changes the file
        return []
    names = []
    for node in ast.walk(tree):
        match node:
            case ast.Import():
                names += [alias.name for alias in node.names]
            case ast.ImportFrom():
                prefix = "." * node.level + (f"{node.module}." if node.module else "")
                names += [prefix + alias.name for alias in node.names]
            case ast.Call(
                func=ast.Name(id="import_module") | ast.Attribute(attr="import_module"),
                args=[ast.Constant(value=str(name)), *_],
            ):
                names.append(name)
    package = module.name if module.path.name == "__init__.py" else module.name.rpartition(".")[0]
    absolute = []
    for name in filter(None, names):
        with suppress(ImportError):  # a relative import outside any package
            absolute.append(importlib.util.resolve_name(name, package))
    return absolute

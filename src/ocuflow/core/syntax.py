"""Reading Python source into definitions, without running it."""

import ast
import hashlib
import importlib.util
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

Function = ast.FunctionDef | ast.AsyncFunctionDef
Import = ast.Import | ast.ImportFrom
# These fields say nothing of what code does.
IGNORED_FIELDS = {"ctx", "kind", "type_comment", "type_params"}


@dataclass
class Summary:
    """A statement in a form that is the same in every version of Python, and the names in it."""

    tokens: list[str] = field(default_factory=list)
    names: list[str] = field(default_factory=list)  # dotted, in order of use
    annotations: list[str] = field(default_factory=list)  # the names in annotations that are never evaluated
    attributes: set[str] = field(default_factory=set)
    strings: set[str] = field(default_factory=set)  # an f-string has * for each of its values
    imports: list[Import] = field(default_factory=list)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(" ".join(self.tokens).encode()).hexdigest()


@dataclass(eq=False)
class Definition:
    """A top-level statement or a method. A class stands for its header and fields, without its methods."""

    module: "Module"
    node: ast.stmt

    @cached_property
    def methods(self) -> list["Definition"]:
        if not isinstance(self.node, ast.ClassDef):
            return []
        return [Definition(self.module, child) for child in self.node.body if isinstance(child, Function)]

    @cached_property
    def summary(self) -> Summary:
        if not isinstance(self.node, ast.ClassDef):
            return summarise(self.node)
        fields = [child for child in self.node.body if not isinstance(child, Function | ast.Pass)]
        return summarise([self.node.name, self.node.decorator_list, self.node.bases, self.node.keywords, fields])

    @cached_property
    def imports(self) -> dict[str, str]:
        """The absolute name of all that is imported here or by the module, by the name that it goes by."""
        return self.module.imports | imported_names(self.summary.imports, self.module.package)

    @property
    def name(self) -> str:
        return getattr(self.node, "name", "")


class Module:
    """A source file's imports and top-level definitions."""

    def __init__(self, name: str, path: Path) -> None:
        self.name = name
        self.path = path
        self.package = name if path.name == "__init__.py" else name.rpartition(".")[0]
        self.imports: dict[str, str] = {}
        self.definitions: dict[str, list[Definition]] = {}
        self.side_effects: list[Definition] = []  # statements that may do more than define a name
        for statement in ast.parse(path.read_bytes(), str(path)).body:
            self._add(statement)

    def _add(self, statement: ast.stmt) -> None:
        if _is_docstring(statement):
            return
        if isinstance(statement, Import):
            self.imports |= imported_names([statement], self.package)
            return
        if isinstance(statement, ast.If) and dotted_name(statement.test) == "TYPE_CHECKING":
            for child in statement.body + statement.orelse:
                self._add(child)
            return
        definition = Definition(self, statement)
        if self._has_side_effects(statement):
            self.side_effects.append(definition)
            self.imports |= imported_names(definition.summary.imports, self.package)
        for name in _defined_names(statement):
            self.definitions.setdefault(name, []).append(definition)

    def _has_side_effects(self, statement: ast.stmt) -> bool:
        if isinstance(statement, Function | ast.ClassDef):  # a decorator of the module's own may fill a registry
            return any(name.partition(".")[0] in self.definitions for name in decorators(statement))
        if isinstance(statement, ast.Assign):
            return not all(isinstance(target, ast.Name | ast.Tuple) for target in statement.targets)
        return not isinstance(statement, ast.AnnAssign)


def summarise(value: Any) -> Summary:
    """Return the summary of a syntax tree, which leaves out docstrings, imports and the types of functions."""
    summary = Summary()
    _visit(value, summary)
    return summary


def dotted_name(node: ast.AST) -> str:
    """Return `a.b.c` for such an expression, and an empty string for any other."""
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute):
        owner = dotted_name(node.value)
        return f"{owner}.{node.attr}" if owner else ""
    return ""


def decorators(node: ast.stmt) -> list[str]:
    """Return the names of a definition's decorators, without their arguments."""
    expressions = getattr(node, "decorator_list", [])
    return [dotted_name(item.func if isinstance(item, ast.Call) else item) for item in expressions]


def imported_names(statements: list[Import], package: str) -> dict[str, str]:
    """Return the absolute name of each thing that is imported, by the name that it is given."""
    names = {}
    for statement in statements:
        for alias in statement.names:
            if isinstance(statement, ast.ImportFrom):
                source = importlib.util.resolve_name("." * statement.level + (statement.module or ""), package)
                names[alias.asname or alias.name] = f"{source}.{alias.name}"
            elif alias.asname:
                names[alias.asname] = alias.name
            else:
                top_level = alias.name.partition(".")[0]
                names[top_level] = top_level
    return names


def _defined_names(node: ast.AST) -> list[str]:
    if isinstance(node, Function | ast.ClassDef):
        return [node.name]
    if isinstance(node, ast.Name):
        return [node.id] if isinstance(node.ctx, ast.Store) else []
    if isinstance(node, ast.comprehension):
        return []
    return [name for child in ast.iter_child_nodes(node) for name in _defined_names(child)]


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _visit(value: Any, summary: Summary) -> None:
    if isinstance(value, list):
        summary.tokens.append("[")
        for item in value:
            _visit(item, summary)
        summary.tokens.append("]")
    elif isinstance(value, ast.AST):
        VISITORS.get(type(value), _visit_fields)(value, summary)
    else:
        summary.tokens.append(ascii(value))


def _visit_fields(node: ast.AST, summary: Summary) -> None:
    summary.tokens += ["(", type(node).__name__]
    for name in node._fields:
        value = getattr(node, name, None)
        if name in IGNORED_FIELDS or value is None:
            continue
        if name == "returns" or (name == "annotation" and isinstance(node, ast.arg)):
            summary.annotations += _annotation_names(value)
        else:
            summary.tokens.append(name)
            _visit(value, summary)
    summary.tokens.append(")")


def _visit_name(node: ast.Name | ast.Attribute, summary: Summary) -> None:
    name = dotted_name(node)
    if name:
        summary.tokens.append(name)
        summary.names.append(name)
        summary.attributes.update(name.split(".")[1:])
    elif isinstance(node, ast.Attribute):
        summary.attributes.add(node.attr)
        _visit_fields(node, summary)


def _visit_constant(node: ast.Constant, summary: Summary) -> None:
    summary.tokens.append(ascii(node.value))
    if isinstance(node.value, str):
        summary.strings.add(node.value)


def _visit_f_string(node: ast.JoinedStr, summary: Summary) -> None:
    """Join the literal parts, which each version of Python cuts up in its own way."""
    text = ""
    values: list[Any] = []
    for part in node.values:
        if isinstance(part, ast.Constant):
            text += str(part.value)
        else:
            values += [len(text), part]
            text += "*"
    summary.strings.add(text)
    _visit(["f-string", text, values], summary)


def _visit_expression(node: ast.Expr, summary: Summary) -> None:
    if not _is_docstring(node):
        _visit_fields(node, summary)


def _visit_import(node: Import, summary: Summary) -> None:
    summary.imports.append(node)


def _visit_class_pattern(node: ast.MatchClass, summary: Summary) -> None:
    summary.attributes.update(node.kwd_attrs)
    _visit_fields(node, summary)


def _visit_annotated(node: ast.AnnAssign, summary: Summary) -> None:
    """Keep the type, by which pydantic converts a field's value, and follow it even if it is in quotes."""
    summary.annotations += _annotation_names(node.annotation)
    _visit_fields(node, summary)


def _annotation_names(node: ast.expr) -> list[str]:
    summary = summarise(node)
    names = summary.names
    for text in summary.strings:
        names += re.findall(r"[\w.]+", text)
    return names


VISITORS: dict[type, Any] = {
    ast.Name: _visit_name,
    ast.Attribute: _visit_name,
    ast.Constant: _visit_constant,
    ast.JoinedStr: _visit_f_string,
    ast.Expr: _visit_expression,
    ast.Import: _visit_import,
    ast.ImportFrom: _visit_import,
    ast.MatchClass: _visit_class_pattern,
    ast.AnnAssign: _visit_annotated,
}

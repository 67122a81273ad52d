"""Rendering templates. Pages are single files that ask nothing of any server."""

import base64
import math
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from ocuflow.storage import atomic


def data_uri(content: bytes, kind: str = "jpeg") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def number(value: float | None) -> str:
    return "n/a" if value is None or math.isnan(value) else f"{value:.3f}"


TEMPLATES = Environment(
    loader=PackageLoader("ocuflow.report"),
    autoescape=select_autoescape(["html"]),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters["number"] = number
TEMPLATES.filters["embed"] = lambda path: data_uri(path.read_bytes(), "png" if path.suffix == ".png" else "jpeg")


def render(template: str, **values: Any) -> str:
    return TEMPLATES.get_template(template).render(values)


def write_page(path: Path, template: str, **values: Any) -> None:
    with atomic(path) as partial:
        partial.write_text(render(template, **values), encoding="utf-8")

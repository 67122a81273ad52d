"""Rendering templates. Pages ask nothing of any server."""

import base64
import hashlib
import math
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from ocuflow.core.spellings import counted
from ocuflow.core.storage import atomic
from ocuflow.evaluation.intervals import Interval
from ocuflow.reporting.wording import explain_verdict, metric_title


def data_uri(content: bytes, kind: str = "jpeg") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def number(value: float | None) -> str:
    return "n/a" if value is None or math.isnan(value) else f"{value:.3f}"


def percent(value: float) -> str:
    """Return a share as a percentage, which is never rounded to a certain 0 or 100."""
    if math.isnan(value):
        return "n/a"
    if 0 < value < 0.001:
        return "<0.1%"
    if 0 < value < 0.1:
        return f"{value:.1%}"
    if 0.99 < value < 1:
        return ">99%"
    return f"{value:.0%}"


def percent_interval(interval: Interval) -> str:
    """Return a rate and its interval as percentages."""
    if math.isnan(interval.value):
        return "n/a"
    return f"{interval.value:.1%} ({interval.low:.1%} to {interval.high:.1%})"


def embed(path: Path) -> str:
    """Return a PNG or JPEG file as a data URI."""
    return data_uri(path.read_bytes(), "png" if path.suffix == ".png" else "jpeg")


def script_hash(script: str) -> str:
    """Return the name by which a content security policy allows a script."""
    return "sha256-" + base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()


TEMPLATES = Environment(
    loader=PackageLoader("ocuflow.reporting"),
    autoescape=select_autoescape(["html"]),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters.update(
    number=number,
    percent=percent,
    percent_interval=percent_interval,
    counted=counted,
    metric=metric_title,
    explain=explain_verdict,
    data_uri=data_uri,
    embed=embed,
    script_hash=script_hash,
)


def render(template: str, **values: Any) -> str:
    return TEMPLATES.get_template(template).render(values)


def write_page(path: Path, template: str, **values: Any) -> None:
    with atomic(path) as partial, partial.open("w", encoding="utf-8") as file:
        file.writelines(TEMPLATES.get_template(template).generate(values))

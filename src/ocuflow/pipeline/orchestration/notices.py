"""Telling people: Prefect artifacts and the webhook. None of it names a patient."""

import json
import os
import re
import urllib.request
from html import escape

from prefect import get_run_logger
from prefect.artifacts import create_image_artifact, create_markdown_artifact

from ocuflow.core.storage import read_json
from ocuflow.pipeline.workspace import Workspace
from ocuflow.reporting.pages import data_uri


def notify(event: str, text: str, **details: object) -> None:
    """A webhook that does not answer fails no run."""
    if not (url := os.environ.get("OCUFLOW_WEBHOOK_URL")):
        return
    body = json.dumps({"event": event, "text": text, **details}).encode()
    try:
        urllib.request.urlopen(
            urllib.request.Request(url, body, {"Content-Type": "application/json"}), timeout=10
        ).close()
    except (OSError, ValueError) as error:
        get_run_logger().warning("The webhook was not delivered (%s)", type(error).__name__)


def publish_table(key: str, text: str, rows: list[dict[str, object]]) -> None:
    def cell(value: object) -> str:
        return re.sub(r"[|\[\]`]", lambda found: f"&#{ord(found[0])};", escape(str(value), quote=False))

    lines = [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)] if rows else []
    table = "\n".join(f"| {' | '.join(map(cell, line))} |" for line in lines)
    create_markdown_artifact(f"{cell(text)}\n\n{table}", key=_key(key))


def announce_verdict(workspace: Workspace, task: str) -> None:
    verdict = read_json(workspace.results("verdicts", f"{task}.json"))
    text = f"{task}: {verdict['summary']} {verdict['caveats']}".strip()
    publish_table(f"verdict-{task}", text, [{"check": name, **check} for name, check in verdict["checks"].items()])
    [run] = [run for run in workspace.config.runs_of(task) if workspace.config.alias(run) == verdict["run"]]
    for sheet in sorted((workspace.model(run) / "heatmaps").glob("*.jpg")):
        create_image_artifact(data_uri(sheet.read_bytes()), key=_key(f"heatmaps-{task}-{sheet.stem}"))
    if verdict["outcome"] in ("promoted", "rejected"):
        notify(verdict["outcome"], text, task=task, version=verdict["version"])


def _key(name: str) -> str:
    return re.sub("[^a-z0-9]+", "-", name.lower())

"""Telling people what a flow run found, through Prefect's artifacts and the webhook. None of it names a patient."""

import html
import re
from collections.abc import Iterable, Sequence
from typing import Any
from uuid import UUID

from prefect import get_client, get_run_logger
from prefect.artifacts import create_image_artifact, create_markdown_artifact
from prefect.client.schemas.filters import ArtifactFilter, ArtifactFilterFlowRunId, ArtifactFilterType

from ocuflow.core.storage import read_json
from ocuflow.pipeline.orchestration.webhook import post_event
from ocuflow.pipeline.workspace import Workspace
from ocuflow.reporting.pages import data_uri

PAGE_SIZE = 100  # artifacts in one request


def notify(event: str, text: str, **details: object) -> None:
    """Post an event to the webhook, if there is one. A webhook that does not answer fails no run."""
    post_event(lambda warning: get_run_logger().warning(warning), event, text, **details)


def report_failure(flow: Any, _run: Any, state: Any) -> None:
    """Tell the webhook that a flow run has failed or crashed. Prefect calls this as a hook."""
    notify("failed", f"{flow.name}: {state.message}")


def publish_summary(key: str, text: str, rows: Sequence[dict[str, object]] = ()) -> None:
    """Make an artifact of a sentence, which `read_summaries` gives back, and of a table of details."""
    lines = [_escape(text)]
    if rows:
        lines += ["", _table_row(rows[0].keys()), _table_row(["---"] * len(rows[0]))]
        lines += [_table_row(row.values()) for row in rows]
    create_markdown_artifact("\n".join(lines), key=_artifact_key(key), description=_escape(text))


def read_summaries(flow_run: UUID) -> list[str]:
    """Return the sentences that a flow run has published, oldest first."""
    wanted = ArtifactFilter(
        flow_run_id=ArtifactFilterFlowRunId(any_=[flow_run]),
        type=ArtifactFilterType(any_=["markdown"]),
    )
    artifacts: list[Any] = []
    with get_client(sync_client=True) as client:
        while page := client.read_artifacts(artifact_filter=wanted, limit=PAGE_SIZE, offset=len(artifacts)):
            artifacts += page
    artifacts.sort(key=lambda artifact: artifact.created)
    return [html.unescape(artifact.description) for artifact in artifacts if artifact.description]


def announce_verdict(workspace: Workspace, task: str) -> None:
    """Publish a task's latest verdict and its run's heatmaps, and tell the webhook of a promotion or rejection."""
    verdict = read_json(workspace.results("verdicts", f"{task}.json"))
    if not verdict:  # a task without runs has no challenger
        return
    text = f"{task}: {verdict['summary']} {verdict['caveats']}".strip()
    rows = [{"check": name, **check} for name, check in verdict["checks"].items()]
    publish_summary(f"verdict-{task}", text, rows)

    config = workspace.config
    [run] = [run for run in config.runs_of(task) if config.alias(run) == verdict["run"]]
    for image in sorted((workspace.model(run) / "heatmaps").glob("*.jpg")):
        create_image_artifact(data_uri(image.read_bytes()), key=_artifact_key(f"heatmaps-{task}-{image.stem}"))

    if verdict["outcome"] in ("promoted", "rejected"):
        notify(verdict["outcome"], text, task=task, version=verdict["version"])


def _table_row(cells: Iterable[object]) -> str:
    return "| " + " | ".join(map(_escape, cells)) + " |"


def _escape(value: object) -> str:
    """Return Markdown that shows the value as text, since a label's name is the user's."""
    text = html.escape(str(value), quote=False)
    return re.sub(r"[|\[\]`]", lambda found: f"&#{ord(found[0])};", text)


def _artifact_key(name: str) -> str:
    return re.sub("[^a-z0-9]+", "-", name.lower())

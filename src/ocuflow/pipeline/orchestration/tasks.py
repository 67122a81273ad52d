"""The Prefect tasks that flows are put together from."""

import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from prefect import get_run_logger, task
from prefect.cache_policies import NO_CACHE

from ocuflow.core.errors import OcuflowError, TransientError
from ocuflow.pipeline.orchestration.notices import announce_verdict, notify
from ocuflow.pipeline.orchestration.processes import run_process
from ocuflow.pipeline.orchestration.stages import run_stage, stage_graph, stale_stages
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.fingerprints import write_fingerprints

RETRY_DELAYS = [float(seconds) for seconds in os.environ.get("OCUFLOW_RETRY_DELAYS", "10,60,300").split(",")]


def _may_pass(_task: Any, _run: Any, state: Any) -> bool:
    return isinstance(state.result(raise_on_failure=False), TransientError | OSError)


def as_task(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` as a task that is retried after passing faults. DVC is the cache, so Prefect's is off."""

    @task(
        name=name,
        task_run_name=name,
        cache_policy=NO_CACHE,
        retries=len(RETRY_DELAYS),
        retry_delay_seconds=RETRY_DELAYS,
        retry_condition_fn=_may_pass,
    )
    def call() -> Any:
        return function(*arguments)

    return call()


def in_parallel(calls: list[Callable[[], None]]) -> None:
    """In threads that know the flow run, so that their tasks belong to it."""
    with ThreadPoolExecutor(max(1, len(calls))) as pool:
        for future in [pool.submit(copy_context().run, call) for call in calls]:
            future.result()


def command(root: Path, *arguments: str) -> None:
    """Run ocuflow in a process of its own."""
    run_process(root, arguments[0], [sys.executable, "-m", "ocuflow", *arguments], get_run_logger().info)


@dataclass
class StageRunner:
    """A walk through the stage graph in which a failure stops only what depends on it."""

    root: Path
    failures: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        write_fingerprints(Workspace(self.root))  # DVC cannot tell what is stale without them
        self.graph = stage_graph(self.root)

    def stages(self, *kinds: str) -> list[str]:
        """Those of these kinds, or all, in order."""
        return [stage for stage in self.graph if not kinds or stage.split("@")[0] in kinds]

    def can_run(self, stage: str) -> bool:
        return not any(name in self.failures for name in (stage, *self.graph[stage]))

    def attempt(self, name: str, function: Callable[..., Any], *arguments: Any, blame: str | None = None) -> Any:
        try:
            return as_task(name, function, *arguments)
        except (OcuflowError, OSError) as error:
            self.failures[blame or name] = f"{name}: {str(error).removeprefix(f'{name}: ')}"
            return None

    def run(self, stages: list[str], env: dict[str, str] | None = None) -> None:
        """DVC takes seconds to start, so it is asked once what is stale, and not again for what cannot be."""
        stale = as_task("status", stale_stages, self.root, *stages) if stages else set()
        for stage in filter(self.can_run, stages):
            self.attempt(stage, self._run, stage, stale, env)

    def _run(self, stage: str, stale: set[str], env: dict[str, str] | None) -> None:
        if stale.isdisjoint({stage, *self.graph[stage]}):
            get_run_logger().info("Up to date.")
        elif run_stage(self.root, stage, get_run_logger().info, env) and stage.startswith("promote@"):
            announce_verdict(Workspace(self.root), stage.partition("@")[2])

    def finish(self) -> None:
        if self.failures:
            raise OcuflowError("; ".join(self.failures.values()), private=False)


def report_failure(flow: Any, _run: Any, state: Any) -> None:
    """A flow's hook."""
    notify("failed", f"{flow.name}: {state.message}")

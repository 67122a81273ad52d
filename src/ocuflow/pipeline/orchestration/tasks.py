"""The Prefect tasks that flows are put together from."""

import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from pathlib import Path
from typing import Any

from prefect import get_run_logger, task
from prefect.cache_policies import NO_CACHE

from ocuflow.core.errors import OcuflowError, TransientError
from ocuflow.pipeline.orchestration.notices import announce_verdict
from ocuflow.pipeline.orchestration.processes import run_process
from ocuflow.pipeline.orchestration.stages import run_stage, split_name, stage_graph, stale_stages
from ocuflow.pipeline.workspace import Workspace

RETRY_DELAYS = [float(seconds) for seconds in os.environ.get("OCUFLOW_RETRY_DELAYS", "10,60,300").split(",")]


def _is_transient(_task: Any, _run: Any, state: Any) -> bool:
    return isinstance(state.result(raise_on_failure=False), TransientError | OSError)


def as_task(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` as a task that is retried after transient errors, and return its result."""

    @task(
        name=name,
        task_run_name=name,
        cache_policy=NO_CACHE,  # DVC is the cache
        retries=len(RETRY_DELAYS),
        retry_delay_seconds=RETRY_DELAYS,
        retry_condition_fn=_is_transient,
    )
    def call() -> Any:
        return function(*arguments)

    return call()


def in_parallel(calls: list[Callable[[], None]]) -> None:
    """Make the calls in threads that know the flow run, so that their tasks belong to it."""
    with ThreadPoolExecutor(max(1, len(calls))) as pool:
        futures = [pool.submit(copy_context().run, call) for call in calls]
        for future in futures:
            future.result()


def run_ocuflow(root: Path, name: str, *arguments: str) -> None:
    """Run an ocuflow command in a process of its own. `name` is for its log file and its errors."""
    run_process(root, name, [sys.executable, "-P", "-m", "ocuflow", *arguments], get_run_logger().info)


class StageRunner:
    """Runs a workspace's stages as tasks. A failure stops only the stages that depend on it."""

    def __init__(self, root: Path) -> None:
        Workspace(root).require_upgraded()
        self.root = root
        self.graph = stage_graph(root)
        self.stale = set(self.graph)  # until `find_stale` knows better
        self.failures: dict[str, str] = {}

    def stages(self, *kinds: str) -> list[str]:
        """Return the stages of these kinds, or of all, in order. Those that `find_stale` runs are left out."""
        names = [name for name, stage in self.graph.items() if not stage.always_changed]
        return [name for name in names if not kinds or split_name(name)[0] in kinds]

    def keys(self, kind: str) -> list[str]:
        """Return the datasets, tasks or runs whose stage of this kind no failure has stopped."""
        return [split_name(stage)[1] for stage in self.stages(kind) if self.can_run(stage)]

    def can_run(self, stage: str) -> bool:
        """Return whether neither the stage nor any upstream of it has failed."""
        return stage not in self.failures and self.graph[stage].upstream.isdisjoint(self.failures.copy())

    def may_be_stale(self, stage: str) -> bool:
        """Return whether `find_stale` found the stage stale, or any upstream of it."""
        return stage in self.stale or not self.graph[stage].upstream.isdisjoint(self.stale)

    def find_stale(self, stages: list[str]) -> None:
        """Run the always-changed stages, which record what the others depend on, and ask DVC which are stale.

        DVC takes seconds to start, so a flow asks once. If there is no answer, each stage finds out for itself.
        """
        for name, stage in self.graph.items():
            if stage.always_changed:
                self.attempt(name, run_stage, self.root, name, get_run_logger().info)
        runnable = [stage for stage in stages if self.can_run(stage)]
        if not runnable:
            self.stale = set()
            return
        try:
            self.stale = as_task("status", stale_stages, self.root, *runnable)
        except (OcuflowError, OSError):
            get_run_logger().warning("DVC could not say which stages are stale, so each will be checked in its turn.")

    def attempt(self, name: str, function: Callable[..., Any], *arguments: Any, blame: str | None = None) -> Any:
        """Call `function` as a task and return its result, or None after noting a failure of `blame` or `name`."""
        try:
            return as_task(name, function, *arguments)
        except (OcuflowError, OSError) as error:
            reason = str(error).removeprefix(f"{name}: ")
            self.failures[blame or name] = f"{name}: {reason}"
            return None

    def run(self, stages: list[str], env: dict[str, str] | None = None) -> None:
        """Bring up to date each of the stages that can run."""
        for stage in stages:
            if self.can_run(stage):
                self.attempt(stage, self._run, stage, env)

    def _run(self, stage: str, env: dict[str, str] | None) -> None:
        log = get_run_logger().info
        kind, key = split_name(stage)
        has_run = self.may_be_stale(stage) and run_stage(self.root, stage, log, env)
        if not has_run:
            log("Up to date.")
        elif kind == "promote":
            announce_verdict(Workspace(self.root), key)

    def raise_failures(self) -> None:
        """Fail the flow run if any task has failed."""
        if self.failures:
            raise OcuflowError("; ".join(self.failures.values()), private=False)

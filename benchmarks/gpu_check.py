"""The tests and benchmarks on a GPU, in under eight minutes: python benchmarks/gpu_check.py [--rehearse] [--out FILE]

It needs only the training core's libraries, and neither a network nor an installed ocuflow. Each part runs in a
process of its own, so one that crashes or hangs costs no other. This process never starts CUDA, so it can fork them.
"""

import argparse
import json
import multiprocessing
import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

REPOSITORY = Path(__file__).resolve().parents[1]
DEADLINE = time.monotonic() + 450  # whatever has not run by then is reported as such
TESTS_SECONDS = 150
PART_SECONDS = 45
REHEARSAL_PATIENCE = 10  # times those limits, for a busy CPU
# By the names under which they are imported.
LIBRARIES = ("torch", "torchvision", "timm", "numpy", "pandas", "scipy", "sklearn", "cv2", "albumentations")
LIBRARIES += ("PIL", "pydantic", "safetensors", "huggingface_hub", "filelock", "rich", "pytest")

Report = dict[str, Any]
Part = Callable[[Callable[[Report], None]], None]  # it is given a function that records what it has found so far


def run_part(part: Part, seconds: float, scratch: Path) -> Report:
    """Return what a part last recorded, with an `error` if it did not finish."""
    if seconds <= 0:
        return {"error": "no time was left"}
    path = scratch / "part.json"
    path.write_text("{}")
    process = multiprocessing.get_context("fork").Process(target=_in_child, args=(part, path))
    process.start()
    try:
        process.join(seconds)
        exit_code = process.exitcode
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # with its loader workers
        process.kill()
    process.join(5)
    report = json.loads(path.read_text())
    if exit_code is None:
        return report | {"error": f"stopped after {seconds:.0f} s"}
    return {"error": f"ended with code {exit_code}"} | report if exit_code else report


def _in_child(part: Part, path: Path) -> None:
    os.setpgrp()

    def record(report: Report) -> None:
        partial_path = path.with_suffix(".partial")
        partial_path.write_text(json.dumps(report))
        partial_path.replace(path)

    try:
        part(record)
    except Exception as error:
        traceback.print_exc()
        record(json.loads(path.read_text()) | {"error": f"{type(error).__name__}: {error}"[:400]})


def describe_machine(record: Callable[[Report], None]) -> None:
    import torch

    from ocuflow.core.parallel import CORES
    from ocuflow.training.hardware import choose_hardware

    versions = {name: sys.modules[name].__version__ for name in ("torch", "torchvision", "timm", "numpy")}
    versions |= {"python": platform.python_version(), "cuda": torch.version.cuda}
    machine = {"driver": _driver(), "cores": CORES, "versions": versions}
    record(machine)
    hardware = choose_hardware()
    torch.ones(1, device=hardware.device).add(1).item()
    record({"card": str(hardware), "gpus": torch.cuda.device_count()} | machine)


def _driver() -> str | None:
    if not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    return subprocess.run(query, capture_output=True, text=True).stdout.partition("\n")[0]


class TestRecorder:
    """A pytest plugin that keeps the tests for one device, and records how each ended."""

    def __init__(self, device: str, record: Callable[[Report], None]) -> None:
        self.device = device
        self.record = record
        self.report: Report = {"passed": 0, "failed": [], "skipped": []}

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        items[:] = [item for item in items if item.callspec.params["device"] == self.device]

    def pytest_runtest_logreport(self, report: Any) -> None:
        if not report.passed:
            self.report[report.outcome].append(report.head_line)
        elif report.when == "call":
            self.report["passed"] += 1
        self.record(self.report)


def run_tests(device: str, scratch: Path, record: Callable[[Report], None]) -> None:
    import pytest

    folder = REPOSITORY / "tests" / "gpu"
    recorder = TestRecorder(device, record)
    # The conftest.py above that folder needs the whole pipeline.
    options = [f"--confcutdir={folder}", f"--basetemp={scratch / 'tests'}", "-p", "no:cacheprovider", "--tb=short"]
    code = pytest.main([str(folder), "-q", *options], [recorder])
    if code or not recorder.report["passed"]:
        record(recorder.report | {"error": f"not all passed; pytest ended with code {int(code)}"})


def measure(create: Callable[[], Any], images: int, seconds: float, record: Callable[[Report], None]) -> None:
    """Record the images a second over whole rounds, after one to warm up."""
    workload = create()
    workload()
    start = time.perf_counter()
    rounds = 0
    while not rounds or time.perf_counter() - start < seconds:
        workload()
        rounds += 1
        record({"images_per_second": round(rounds * images / (time.perf_counter() - start), 1)})


def add_ratios(variants: dict[str, Report]) -> None:
    """Give our own rate as a multiple of each other one."""
    ours = variants["ocuflow"]
    for name, other in variants.items():
        if other is not ours and ours.get("images_per_second") and other.get("images_per_second"):
            ours.setdefault("times", {})[name] = round(ours["images_per_second"] / other["images_per_second"], 2)


def check(is_rehearsal: bool, scratch: Path, result: Report) -> None:
    """Fill `result` part by part."""
    # Should a library look for a GPU as it is imported, this keeps that from starting CUDA.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    import gpu_workloads
    from timing import link_photographs

    del os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"]

    def run(title: str, part: Part, seconds: float) -> Report:
        seconds = seconds * REHEARSAL_PATIENCE if is_rehearsal else min(seconds, DEADLINE - time.monotonic())
        report = run_part(part, seconds, scratch)
        print(f"{title}: {json.dumps(report)}", flush=True)
        if "error" in report:
            result["problems"].append(f"{title}: {report['error']}")
        return report

    result["machine"] = run("machine", describe_machine, PART_SECONDS)
    if result["problems"]:
        return
    result["tests"] = run("tests", partial(run_tests, os.environ["OCUFLOW_DEVICE"], scratch), TESTS_SECONDS)

    scale = gpu_workloads.REHEARSAL if is_rehearsal else gpu_workloads.FULL
    folder = scratch / "photographs"
    # Drawn apart, since OpenCV's threads would not survive the later forks.
    run("photographs", lambda _: link_photographs(None, scale.photographs, (512, 512), folder), PART_SECONDS)
    for title, benchmark in gpu_workloads.benchmarks(scale, folder).items():
        variants = result.setdefault("benchmarks", {}).setdefault(title, {})
        for name, create in benchmark.variants.items():
            part = partial(measure, create, benchmark.images, scale.seconds)
            variants[name] = run(f"{title}, {name}", part, PART_SECONDS)
        add_ratios(variants)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="on the CPU and at a tiny size, to try this script")
    parser.add_argument("--out", type=Path, default=REPOSITORY / "work" / "gpu-check.json")
    options = parser.parse_args()
    missing = [name for name in LIBRARIES if not find_spec(name)]
    if missing:
        sys.exit(f"gpu-check: {sys.executable} lacks {', '.join(missing)}")
    sys.path.insert(0, str(REPOSITORY / "src"))
    device = "cpu" if options.rehearse else "cuda"
    os.environ.update(OCUFLOW_DEVICE=device, HF_HUB_OFFLINE="1", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")

    result: Report = {"rehearsal": options.rehearse, "problems": []}
    start = time.monotonic()
    options.out.parent.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            check(options.rehearse, Path(scratch), result)
    except BaseException as error:
        result["problems"].append(f"the check itself stopped: {error!r}")
        raise
    finally:
        result["seconds"] = round(time.monotonic() - start)
        options.out.write_text(json.dumps(result, indent=2) + "\n")
        print(f"Wrote {options.out}")
    if result["problems"]:
        sys.exit("\n".join(["gpu-check failed:", *result["problems"]]))
    print("The rehearsal passed, which says nothing about a GPU." if options.rehearse else "gpu-check passed.")


if __name__ == "__main__":
    main()

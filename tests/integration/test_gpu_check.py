import os
import sys
import time

import pytest
import torch
from support import REPOSITORY, shell

from ocuflow.core.storage import read_json

ABSENT = ("dvc", "mlflow", "prefect", "great_expectations", "onnx", "onnxruntime", "onnxscript", "pytorch_grad_cam")
ABSENT += ("hypothesis", "playwright", "typer", "ruamel", "jinja2", "sqlalchemy", "fastapi", "matplotlib", "pyarrow")
ABSENT += ("pydicom", "imagecodecs", "tifffile", "python_calamine", "openpyxl", "psutil", "boto3", "s3fs", "pooch")


def gpu_check(folder, options="", code=0):
    """Run the script as on a host that has only the training core's libraries, and return its output and result."""
    (folder / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({ABSENT}))")
    command = f"{sys.executable} benchmarks/gpu_check.py --out {folder / 'result.json'} {options}"
    output = shell(command, REPOSITORY, {"PYTHONPATH": str(folder), "PYTEST_PLUGINS": ""}, code)
    return output, read_json(folder / "result.json")


def test_a_rehearsal_needs_only_the_training_core(tmp_path):
    output, result = gpu_check(tmp_path, "--rehearse")
    assert "says nothing about a GPU" in output.out
    assert result["rehearsal"]
    assert result["machine"]["card"].startswith("cpu")
    assert result["tests"]["passed"] > 3 * len(result["tests"]["skipped"])
    assert [title.split()[0] for title in result["benchmarks"]] == ["training", "encoding", "prediction"]
    assert all(variants["ocuflow"]["times"]["stock"] >= 0 for variants in result["benchmarks"].values())


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_without_a_gpu_the_check_fails(tmp_path):
    output, result = gpu_check(tmp_path, code=1)
    assert "requires device 'cuda'" in output.err
    assert "tests" not in result


def test_a_part_that_hangs_or_crashes_is_reported_with_what_it_had_found(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "benchmarks")
    from gpu_check import run_part

    def crash(record):
        record({"passed": 1})
        os._exit(3)

    assert run_part(crash, 600, tmp_path) == {"passed": 1, "error": "ended with code 3"}
    assert run_part(lambda record: time.sleep(600), 1, tmp_path) == {"error": "stopped after 1 s"}
    assert run_part(crash, -1, tmp_path) == {"error": "no time was left"}

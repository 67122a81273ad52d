import base64
import json
import shutil
import urllib.request
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from environments import linked_environment
from support import Service, free_port, fundus, listening, oct_scan, ocuflow, read_csv, save, shell, wait_for

from ocuflow.inference.network import Network
from ocuflow.models import create_model
from ocuflow.models.inputs import on_pixels
from ocuflow.packaging.graphs import average_onnx, export_onnx
from ocuflow.pipeline.loading import open_registry
from ocuflow.pipeline.workspace import Workspace

pytestmark = pytest.mark.xdist_group("trained")


@pytest.fixture(scope="module")
def outside(trained, tmp_path_factory):
    """A folder away from any workspace, with the champion, images, and `ocuflow predict`'s answers."""
    folder, registry = tmp_path_factory.mktemp("outside"), open_registry(Workspace(trained))
    shutil.copytree(registry.package(registry.version("sample", 1)).parents[1], folder / "model")
    for name, pixels in ("a.png", fundus(0, "exudates")), ("b.png", fundus(1)), ("c.png", oct_scan(0)):
        save(folder / "images" / name, pixels)
    ocuflow("predict", "sample", folder / "images", "--out", folder / "expected.csv", cwd=trained)
    return folder


@pytest.fixture(scope="module")
def bare_python(outside):
    """An environment with the model's requirements and theirs, linked from this one, and nothing else."""
    linked_environment(outside / "env", (outside / "model/requirements.txt").read_text().split())
    return outside / "env/bin/python"


def test_two_versions_load_side_by_side_each_with_its_own_code(outside, bare_python):
    [code] = (outside / "model/code").iterdir()
    other = shutil.copytree(outside / "model", outside / "other")  # as a release that refuses everything would write it
    renamed = (other / "code" / code.name).rename(other / "code/ocuflow_runtime_other")
    (other / "MLmodel").write_text((other / "MLmodel").read_text().replace(code.name, renamed.name))
    for path in renamed.rglob("*.py"):
        path.write_text(path.read_text().replace(code.name, renamed.name))
    with (renamed / "inference/refusal.py").open("a") as file:
        file.write("\ndef assess(*_): return Quality('refused')\n")
    (outside / "use.py").write_text(
        "import importlib.util, mlflow, pandas, pathlib, pkgutil\n"
        "assert not importlib.util.find_spec('ocuflow') and not importlib.util.find_spec('torch')\n"
        "images = pandas.DataFrame({'image': [p.read_bytes() for p in sorted(pathlib.Path('images').iterdir())]})\n"
        "for name, model in [(name, mlflow.pyfunc.load_model(name)) for name in ('other', 'model')]:\n"
        "    model.predict(images).to_csv(f'{name}.csv')\n"
        f"for module in pkgutil.walk_packages(['model/code/{code.name}'], '{code.name}.'):\n"
        "    importlib.import_module(module.name)\n"  # some decoders are imported only when a file needs them
    )
    shell(f"{bare_python} -E use.py", outside)
    assert read_csv(outside / "other.csv").reason.str.startswith("refused").all()
    assert_same(pd.read_csv(outside / "model.csv"), outside)


def assert_same(found, outside):
    expected = pd.read_csv(outside / "expected.csv")
    assert found.status.tolist() == expected.status.tolist() == ["ok", "ok", "ungradable"]
    assert set(found.model) == {"sample/1"}
    assert found.positive[:2].tolist() == expected.positive[:2].tolist() == [True, False]
    assert found.probability.tolist() == pytest.approx(expected.probability.tolist(), abs=1e-6, nan_ok=True)


def test_mlflow_serves_what_predict_gives(outside):
    port = free_port()
    command = ["mlflow", "models", "serve", "-m", outside / "model", "--env-manager", "local", "--port", port]
    images = sorted((outside / "images").iterdir())
    records = [{"name": path.name, "image": base64.b64encode(path.read_bytes()).decode()} for path in images]
    body = json.dumps({"dataframe_records": records}).encode()
    with Service(command, outside / "serve.log", cwd=outside):
        wait_for(lambda: listening(port), what="the model server")
        request = urllib.request.Request(
            f"http://127.0.0.1:{port}/invocations", body, {"Content-Type": "application/json"}
        )
        answer = json.load(urllib.request.urlopen(request), parse_constant=pytest.fail)
    assert [row["image"] for row in answer["predictions"]] == ["a.png", "b.png", "c.png"]
    assert_same(pd.DataFrame(answer["predictions"]), outside)


def test_an_exported_folder_predicts_without_a_workspace(trained, outside, tmp_path):
    ocuflow("export", "sample", "--out", tmp_path / "model", cwd=trained)
    ocuflow("predict", "model", outside / "images", "--out", "results.csv", cwd=tmp_path)
    assert_same(pd.read_csv(tmp_path / "results.csv"), outside)
    assert "## Limits" in (tmp_path / "model/README.md").read_text()
    assert str(Path(torch.__file__).parent).encode() not in (tmp_path / "model/network.onnx").read_bytes()
    assert not list((tmp_path / "model").rglob("*.py"))
    assert not list((outside / "model/data").rglob("*.py"))


def test_a_linear_head_exports_its_class_activation_maps(tmp_path):
    torch.manual_seed(0)
    nn = torch.nn
    network = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 2))
    export_onnx(network, 32, tmp_path / "one.onnx")
    assert onnxruntime.InferenceSession(tmp_path / "one.onnx").get_outputs()[1].name == "evidence"
    average_onnx([tmp_path / "one.onnx"] * 3, tmp_path / "blend.onnx")
    logits, [maps] = Network(tmp_path / "one.onnx")(fundus(0))
    blend_logits, blend_maps = Network(tmp_path / "blend.onnx")(fundus(0))
    assert maps.shape == (2, 16, 16)
    assert np.allclose(blend_logits, logits)
    assert np.array_equal(blend_maps, [maps] * 3)


def test_pcrnet_exports_with_its_percentile_for_any_batch(tmp_path):
    torch.manual_seed(0)
    network = create_model("pcrnet18", 3, 70).eval()
    for name, parameter in network.named_parameters():
        if any(part in name for part in ("pathology", "expert", "bn2.weight")):
            parameter.data.normal_()
    export_onnx(network, 70, tmp_path / "network.onnx")
    pixels = torch.randint(256, (3, 70, 70, 3), dtype=torch.uint8)
    [found] = onnxruntime.InferenceSession(tmp_path / "network.onnx").run(None, {"pixels": pixels.numpy()})
    assert np.allclose(found, on_pixels(network)(pixels).detach(), atol=1e-4)

"""A small PCRNet's heatmaps come from its package's own graph, and are those that PyTorch gives."""

import shutil
import sys

import numpy as np
import onnx
import pytest
import torch
from safetensors.torch import save_file
from support import oct_scan, ocuflow, read_csv, save, shell

from ocuflow.core.task_spec import TaskSpec
from ocuflow.explain.cams import heatmaps
from ocuflow.explain.explainer import Explainer
from ocuflow.inference.calibration import Calibration, Promises
from ocuflow.inference.card import Card
from ocuflow.inference.model import Model
from ocuflow.inference.package import HEATMAPS, NETWORK, WEIGHTS, InvalidPackage
from ocuflow.inference.preprocessing import Preprocessing
from ocuflow.models import create_model
from ocuflow.packaging.assembly import blend_networks, copy_network
from ocuflow.packaging.backward_graph import export_backward_graph, needs_backward_graph

pytestmark = pytest.mark.xdist_group("backward graph")

SIZE = 224
SPEC = TaskSpec("multiclass", ("normal", "oedema", "drusen"), "normal")
CALIBRATION = Calibration((1,) * 3, (0,) * 3, (0.5,) * 3, promises=Promises(), clear_below=0.2)
CARD = Card("oct", "pcr", SPEC, Preprocessing("oct", SIZE), SIZE, (), CALIBRATION, "pcrnet18", {}, (), {})
SCAN = oct_scan(0, lesion=True, size=(480, 288))


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    """A package whose network.onnx gives no maps, as that of a PCRNet of this size does not."""
    folder = tmp_path_factory.mktemp("package")
    torch.manual_seed(0)
    network = create_model("pcrnet18", 3, SIZE).eval()
    for name, parameter in network.named_parameters():
        if any(part in name for part in ("pathology", "expert", "bn2.weight")):
            parameter.data.normal_(0.5, 0.2)
    save_file(network.state_dict(), folder / WEIGHTS)
    export_backward_graph(network, SIZE, folder / HEATMAPS)
    graph = onnx.load(folder / HEATMAPS)
    del graph.graph.output[1:]
    onnx.save(graph, folder / NETWORK)
    CARD.write(folder)
    return folder


@pytest.mark.parametrize(
    ("name", "size", "expected"), [("pcrnet18", 224, True), ("pcrnet18", 384, False), ("standard_cnn", 64, False)]
)
def test_only_a_resnet_with_a_coarse_last_stage_needs_the_graph(name, size, expected):
    assert needs_backward_graph(create_model(name, 2, size), size) == expected


def test_the_graph_gives_pytorchs_heatmaps_also_in_a_blend_and_in_a_copy(package, tmp_path):
    explainer = Explainer(Model(package))
    pixels = explainer.model.network_input(explainer.model.frame(SCAN))
    [expected] = heatmaps(explainer.network, explainer.contrasts, pixels[None], "hirescam")
    assert expected.any(axis=(1, 2)).all()

    blend_networks([package, package], tmp_path / "blend")
    copy_network(tmp_path / "blend", tmp_path / "copy")
    CARD.write(tmp_path / "copy")
    for folder in package, tmp_path / "copy":
        explainer = Explainer(Model(folder))
        assert (explainer.method, explainer.packaged) == ("hirescam", True)
        assert np.allclose(explainer(pixels), expected, atol=1e-3)
    assert not Explainer(Model(package), "grad-cam++").packaged


def test_an_exported_package_draws_heatmaps_without_pytorch(package, tmp_path):
    save(tmp_path / "scan.png", SCAN)
    ocuflow("export", package, "--out", tmp_path / "model")
    without_torch = "import sys; sys.modules['torch'] = None; from ocuflow.cli import main; main()"
    shell(f'{sys.executable} -c "{without_torch}" predict model scan.png --heatmaps maps', tmp_path)
    overlays = read_csv(tmp_path / "results.csv").heatmap
    assert len(overlays) == 3
    assert all((tmp_path / overlay).is_file() for overlay in overlays)


def test_a_damaged_graph_is_named(package, tmp_path):
    for name in NETWORK, "model.json":
        shutil.copyfile(package / name, tmp_path / name)
    (tmp_path / HEATMAPS).write_bytes(b"cut short")
    with pytest.raises(InvalidPackage, match=r"heatmaps\.onnx: expected a whole ONNX network"):
        Explainer(Model(tmp_path))

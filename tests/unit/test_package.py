"""A package is data: whatever a folder holds, it gives answers under its true name, or a clear error."""

import json
import os
import shutil
import sys
import zipfile
from dataclasses import replace

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper
from PIL import Image
from safetensors.torch import save_file
from support import REPOSITORY, fundus, read_csv, save
from support import ocuflow as cli

import ocuflow
from ocuflow.core.errors import OcuflowError
from ocuflow.core.task_spec import TaskSpec
from ocuflow.explain.explainer import Explainer
from ocuflow.inference.calibration import Calibration, Promises
from ocuflow.inference.card import Card
from ocuflow.inference.preprocessing import Preprocessing
from ocuflow.models import create_model
from ocuflow.packaging.exporting import export_package, write_registration

SIDE = 64
CARD = Card(
    task="eyes",
    run="colour",
    spec=TaskSpec("binary", ("red",)),
    preprocessing=Preprocessing("fundus", SIDE),
    image_size=SIDE,
    traits=("round",),
    calibration=Calibration((1.0,), (0.0,), (0.5,), promises=Promises(), clear_below=0.2),
    architecture="standard_cnn",
    options={},
    caveats=(),
    lineage={},
)
USER_MODULE = """
from torch import nn

def tiny(num_classes, image_size, **options):
    return nn.Linear(1, num_classes)
"""


def network(weight=0.01, outputs=2, side=SIDE):
    """Return a graph whose last logit is `weight` times the mean of the red channel."""
    matrix = np.zeros((3, outputs), np.float32)
    matrix[0, -1] = weight
    nodes = [
        helper.make_node("Cast", ["pixels"], ["floats"], to=onnx.TensorProto.FLOAT),
        helper.make_node("ReduceMean", ["floats"], ["colour"], axes=[1, 2], keepdims=0),
        helper.make_node("MatMul", ["colour", "matrix"], ["logits"]),
    ]
    pixels = helper.make_tensor_value_info("pixels", onnx.TensorProto.UINT8, ["images", side, side, 3])
    logits = helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, ["images", outputs])
    graph = helper.make_graph(nodes, "colour", [pixels], [logits], [numpy_helper.from_array(matrix, "matrix")])
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17)])


def make_package(folder):
    folder.mkdir()
    onnx.save(network(), folder / "network.onnx")
    CARD.write(folder)
    return folder


@pytest.fixture
def package(tmp_path):
    return make_package(tmp_path / "model")


def edit(package, key, value):
    content = json.loads((package / "model.json").read_text())
    *parents, last = key.split(".")
    section = content
    for parent in parents:
        section = section[parent]
    section[last] = value
    (package / "model.json").write_text(json.dumps(content))


def first_row(package):
    return ocuflow.load(package).predict(fundus(0)).iloc[0]


def test_a_package_keeps_its_version_wherever_it_goes(package, tmp_path):
    assert Card.read(package) == CARD
    assert first_row(package).model == "eyes@colour"
    export_package(package, "eyes/3", tmp_path / "exported")
    moved = (tmp_path / "exported").rename(tmp_path / "moved")
    edit(moved, "task", "eyes")  # the same content, laid out differently
    assert first_row(moved)[["model", "caveat"]].tolist() == ["eyes/3", ""]


@pytest.mark.parametrize(
    "change",
    [
        lambda package: edit(package, "calibration.thresholds", [0.99]),
        lambda package: onnx.save(network(weight=-0.01), package / "network.onnx"),
        lambda package: replace(CARD, calibration=Calibration((1.0,), (-9.0,), (0.5,))).write(package),
    ],
)
def test_an_edited_package_says_so(package, tmp_path, change):
    write_registration(package, "eyes/3")
    assert first_row(package).positive
    change(package)
    export_package(package, "eyes/3", tmp_path / "exported")
    for folder in package, tmp_path / "exported":
        row = first_row(folder)
        assert not row.positive
        assert row.model == "eyes/3 (edited)"
        assert row.caveat.startswith("Edited: ")


def test_registering_hides_no_earlier_edit(package):
    edit(package, "calibration.thresholds", [0.99])
    assert first_row(package).model == "eyes@colour (edited)"
    write_registration(package, "eyes/3")
    assert first_row(package).model == "eyes/3 (edited)"


@pytest.mark.parametrize("name", ["model.json", "network.onnx", "version.json"])
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_truncated_file_is_named(package, tmp_path, name, share):
    write_registration(package, "eyes/3")
    os.truncate(package / name, int(share * (package / name).stat().st_size))
    image = save(tmp_path / "eye.png", fundus(0))
    message = cli("predict", package, image, cwd=tmp_path, code=1).err
    assert message.startswith(f"Error: {package / name}: ")
    assert "damaged or incomplete" in message


@pytest.mark.parametrize("name", ["model.json", "network.onnx"])
def test_a_file_must_be_a_file_in_the_package(package, tmp_path, name):
    elsewhere = (package / name).rename(tmp_path / name)
    with pytest.raises(OcuflowError, match=f"{name}: no such file"):
        ocuflow.load(package)
    (package / name).symlink_to(elsewhere)
    with pytest.raises(OcuflowError, match="a link that leads out"):
        ocuflow.load(package)
    (package / name).unlink()
    os.mkfifo(package / name)
    with pytest.raises(OcuflowError, match=f"{name}: no such file"):
        ocuflow.load(package)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("format", 4, "has format 4, and this release reads up to 3"),
        ("format", 1, "has format 1"),
        ("image_size", 10**6, "from 1 to 2048 under `image_size`"),
        ("preprocessing.size", 10**6, "under `preprocessing.size`"),
        ("traits", ["square"], "under `traits`"),
        ("question.findings", ["a", "b"], "under `question.findings`"),
        ("calibration.slopes", [], "under `calibration.slopes`"),
        ("calibration.thresholds", [float("nan")], "under `calibration.thresholds`"),
        ("calibration.clear_below", "low", "under `calibration.clear_below`"),
        ("calibration.promises", 0.1, "JSON object for the Promises"),
        ("calibration.promises.max_missed", 10, "under `calibration.promises`"),
        ("calibration.grade_cuts", [0.5], "under `calibration.grade_cuts`"),
        ("calibration.base_rates", [2], "under `calibration.base_rates`"),
        ("calibration.both_eyes", [[1, 0]], "under `calibration.both_eyes`"),
        ("calibration.readout", [[1, 0]] * 3, "expected 3 logits"),
    ],
)
def test_an_impossible_card_is_refused(package, key, value, message):
    edit(package, key, value)
    with pytest.raises(OcuflowError, match=message):
        first_row(package)


def test_any_value_in_a_card_gives_answers_or_a_clear_error(package):
    original = (package / "model.json").read_text()
    keys = []
    for key, value in json.loads(original).items():
        keys += [key, *(f"{key}.{inner}" for inner in value)] if isinstance(value, dict) else [key]
    scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3)
    values = st.recursive(scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(), inner))
    pixels = fundus(0)

    @settings(max_examples=15)
    @given(values)
    def check(value):
        for key in keys:
            (package / "model.json").write_text(original)
            edit(package, key, value)
            try:
                table = ocuflow.load(package).predict(pixels)
            except OcuflowError as error:
                assert str(package) in str(error)  # noqa: PT017
            else:
                assert len(table) == 1

    check()


def test_a_cards_text_steers_neither_the_terminal_nor_the_page(package, tmp_path):
    edit(package, "caveats", ["\x1b[2J<script>alert(1)</script>"])
    image = save(tmp_path / "1_left.png", fundus(0))
    save_file(create_model("standard_cnn", 2, SIDE).state_dict(), package / "weights.safetensors")
    result = cli("predict", package, image, "--report", "page.html", cwd=tmp_path)
    page = (tmp_path / "page.html").read_text()
    assert "\x1b" not in result.err + page + (tmp_path / "results.csv").read_text()
    assert "&lt;script&gt;alert" in page
    assert "Edited: " in page
    assert "Edited: " in result.err


def test_a_network_reads_no_other_file(package, monkeypatch):
    monkeypatch.chdir(package)
    onnx.save(network(), "network.onnx", save_as_external_data=True, location="other.bin", size_threshold=0)
    with pytest.raises(OcuflowError, match="a whole ONNX network in one file"):
        ocuflow.load(package)


def with_custom_operator():
    model = network()
    model.graph.node[-1].domain = "partner"
    model.opset_import.append(helper.make_opsetid("partner", 1))
    return model


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (with_custom_operator(), "a whole ONNX network"),
        (network(side=100_000), "up to 2048 px"),
        (network(outputs=5), "expected 2 logits"),
        (network(weight=np.nan), "not finite"),
    ],
    ids=["operator", "size", "outputs", "nan"],
)
def test_a_network_that_cannot_answer_is_refused(package, model, message):
    onnx.save(model, package / "network.onnx")
    with pytest.raises(OcuflowError, match=message):
        first_row(package)


def test_format_2_runs_with_the_installed_code(tmp_path):
    with zipfile.ZipFile(REPOSITORY / "tests/stored/format-2.zip") as archive:
        archive.extractall(tmp_path, [name for name in archive.namelist() if "/data/package/" in name])
    package = min(tmp_path.rglob("model.json")).parent
    for path in package.rglob("*.py"):
        path.write_text("raise SystemExit")
    image = save(tmp_path / "eye.jp2", fundus(0))  # which its own decoder could not read
    [row] = ocuflow.load(package).predict(image).itertuples()
    assert row.status == "ok"
    assert "edited" not in row.model

    export_package(package, "sample/7", tmp_path / "exported")
    assert not list((tmp_path / "exported").rglob("*.py"))
    [exported] = ocuflow.load(tmp_path / "exported").predict(image).itertuples()
    assert (exported.model, exported.probability) == ("sample/7", row.probability)
    edit(tmp_path / "exported", "calibration.thresholds", [0.99])
    assert ocuflow.load(tmp_path / "exported").name == "sample/7 (edited)"


def rebuilt(package, architecture, options, user_networks=()):
    replace(CARD, architecture=architecture, options=options).write(package)
    return Explainer(ocuflow.load(package), user_networks=user_networks).network


@pytest.fixture
def user_module(package, tmp_path, monkeypatch):
    """The current folder holds a module of the user's, and the package holds its weights."""
    import torch

    (tmp_path / "own_network.py").write_text(USER_MODULE)
    save_file(torch.nn.Linear(1, 2).state_dict(), package / "weights.safetensors")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("own_network", None)


@pytest.mark.usefixtures("user_module")
def test_only_a_module_that_a_run_names_is_imported(package, tmp_path, monkeypatch):
    name = "own_network:tiny"
    member = {"name": name, "image_size": SIDE, "options": {}}
    for architecture, options in (name, {}), ("blend", {"members": [member]}), ("hf-hub:timm/resnet18.a1_in1k", {}):
        with pytest.raises(OcuflowError, match="runs no code that a package names"):
            rebuilt(package, architecture, options, [("other:tiny", {})])
    with pytest.raises(OcuflowError, match="may name a file"):
        rebuilt(package, name, {"start": "model/start.pt"}, [(name, {"start": "mine.pt"})])
    shutil.copy(tmp_path / "own_network.py", package)
    with monkeypatch.context() as inside:
        inside.chdir(package)
        with pytest.raises(OcuflowError, match="runs no code that a package names"):
            rebuilt(package, name, {}, [(name, {})])
    assert "own_network" not in sys.modules
    assert (
        rebuilt(package, name, {"start": "mine.pt", "dropout": 0.5}, [(name, {"start": "mine.pt"})]).out_features == 2
    )


@pytest.mark.parametrize(
    ("architecture", "options"),
    [("test_resnet", {"checkpoint_path": "absent.pt"}), ("pcrnet18", {"prior": "absent.png"})],
)
def test_options_open_no_file(package, architecture, options):
    state = create_model(architecture, 2, SIDE).state_dict()
    save_file(state, package / "weights.safetensors")
    found = rebuilt(package, architecture, options).state_dict()
    assert all(found[key].cpu().equal(value) for key, value in state.items())


def test_weights_that_do_not_fit_are_named(package):
    with pytest.raises(OcuflowError, match=r"weights\.safetensors: no such file"):
        rebuilt(package, "standard_cnn", {})
    (package / "weights.safetensors").write_bytes(b"cut short")
    with pytest.raises(OcuflowError, match="not the weights of the network"):
        rebuilt(package, "standard_cnn", {})
    with pytest.raises(OcuflowError, match="far more parameters"):
        rebuilt(package, "foundation", {"blocks": 1, "width": 500_000})


def test_images_in_memory_are_graded_as_their_files_are(package, tmp_path):
    model = ocuflow.load(package)
    pixels = fundus(0)
    path = save(tmp_path / "eye.png", pixels)
    [expected] = model.predict(path).probability
    with Image.open(path) as image:
        for one in pixels, pixels / 255, pixels[None], image, path.read_bytes(), np.array([str(path)]):
            assert model.predict(one).probability.tolist() == [expected]
        table = model.predict([image, path, pixels.transpose(2, 0, 1), path, image])
        assert image.size == pixels.shape[1::-1]
    assert table.image.tolist() == ["0", str(path), "2", "4"]
    assert table.status.tolist() == ["ok", "ok", "unreadable", "ok"]
    assert "height x width x RGB" in table.reason[2]
    with pytest.raises(OcuflowError, match="found int"):
        model.predict([17])


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="no device that is always full")
def test_a_full_disk_is_called_that(package, tmp_path):
    image = save(tmp_path / "eye.png", fundus(0))
    result = cli("predict", package, image, "--out", "/dev/full", cwd=tmp_path, code=75)
    assert "No space left on device" in result.text


def test_a_workbook_with_macros_is_no_name_for_a_table(package, tmp_path):
    image = save(tmp_path / "eye.png", fundus(0))
    assert "expected a name for a CSV" in cli("predict", package, image, "--out", "a.xlsm", cwd=tmp_path, code=1).err
    cli("predict", package, image, "--out", "a.csv", cwd=tmp_path)
    assert read_csv(tmp_path / "a.csv").model.tolist() == ["eyes@colour"]

"""`ocuflow-serve`: its wheel, in an environment that has what the wheel requires and nothing else."""

import json
import re
import shutil
import sys
import zipfile
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import PathDistribution
from pathlib import Path

import httpx
import pytest
from environments import linked_environment
from serving import photo, photo_pixels, tiny_model
from support import REPOSITORY, Service, free_port, listening, ocuflow, read_csv, save, save_dicom, shell, wait_for

from ocuflow.core.installation import installed_version
from ocuflow.data.sample import generate
from ocuflow.pipeline.workspace import Workspace
from ocuflow.registry.history import move_champion
from ocuflow.registry.store import Registry
from ocuflow.registry.tracking import register

pytestmark = pytest.mark.xdist_group("trained")

TRAINING_LIBRARIES = {"torch", "timm", "dvc", "prefect", "great_expectations", "albumentations", "flask"}


@dataclass(frozen=True)
class Install:
    wheel: Path
    packages: Path
    python: str  # isolated, so that no PYTHONPATH leads to the checkout

    def run(self, arguments, cwd, code=0):
        return shell(f"{self.python} -m ocuflow {arguments}", cwd, code=code)

    @contextmanager
    def serving(self, arguments, cwd, env=None):
        port = free_port()
        command = f"{self.python} -m ocuflow serve {arguments} --port {port}".split()
        with Service(command, cwd / "serve.log", env, cwd=cwd) as server:
            wait_for(lambda: server.process.poll() is not None or listening(port), what="the server")
            assert server.process.poll() is None, server.log.read_text()
            url = f"http://127.0.0.1:{port}"
            with httpx.Client(base_url=url, headers={"X-Grader": "A"}, timeout=60, trust_env=False) as client:
                yield client


def build_wheel(project, folder):
    shell(f"{sys.executable} -m hatchling build --target wheel --directory {folder}", project)
    [wheel] = folder.glob("*.whl")
    return wheel


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    wheel = build_wheel(REPOSITORY / "serve", folder)
    [record] = [path for path in zipfile.Path(wheel).iterdir() if path.name.endswith(".dist-info")]
    packages = linked_environment(folder / "env", PathDistribution(record).requires)
    shutil.unpack_archive(wheel, packages, "zip")
    return Install(wheel, packages, f"{folder}/env/bin/python -I")


def test_it_has_the_whole_package_and_no_training_library(small, tmp_path):
    def contents(wheel):
        with zipfile.ZipFile(wheel) as archive:
            names = [name for name in archive.namelist() if ".dist-info/" not in name or "entry_points" in name]
            return {name.split(".dist-info/")[-1]: archive.read(name) for name in names}

    assert contents(small.wheel) == contents(build_wheel(REPOSITORY, tmp_path))
    assert not TRAINING_LIBRARIES & {path.name for path in small.packages.iterdir()}
    assert small.run("--version", tmp_path).out == f"ocuflow-serve {installed_version()}\n"


def test_it_predicts_what_the_whole_install_does(small, tmp_path):
    tiny_model(tmp_path / "model")
    save(tmp_path / "eyes/1_left.png", photo_pixels(0, "refer"))
    save(tmp_path / "eyes/1_right.tif", photo_pixels(1, "clear"))
    save_dicom(tmp_path / "eyes/IM0001", photo_pixels(2, "review"), PatientID="2", ImageLaterality="L")
    options = "--out {0}.csv --per-patient {0}-patients.csv --report {0}.html --heatmaps {0}"
    small.run(f"predict model eyes {options.format('small')}", tmp_path)
    ocuflow("predict", "model", "eyes", *options.format("whole").split(), cwd=tmp_path)

    found = read_csv(tmp_path / "small.csv")
    assert found.drop_duplicates("image").decision.tolist() == ["refer", "clear", "review"]
    assert found.replace("^small/", "whole/", regex=True).equals(read_csv(tmp_path / "whole.csv"))
    assert read_csv(tmp_path / "small-patients.csv").equals(read_csv(tmp_path / "whole-patients.csv"))
    assert "1_left.png" in (tmp_path / "small.html").read_text()
    assert list((tmp_path / "small").rglob("*glaucoma*"))
    code = "import ocuflow; print(ocuflow.load('model').predict(['eyes/1_left.png']).decision[0])"
    assert shell(f'{small.python} -c "{code}"', tmp_path).out == "refer\n"


def test_it_serves_and_takes_grades(small, tmp_path):
    tiny_model(tmp_path / "model")
    with small.serving("model", tmp_path) as client:
        answer = client.post("/predict", params={"name": "1_left.png"}, content=photo(0)).raise_for_status().json()
        assert answer["images"][0]["decision"] == "refer"
        for page in "/review", "/monitor", "/metrics", "/docs", "/openapi.json":
            client.get(page).raise_for_status()

    (tmp_path / "graded.csv").write_text("image,labels\n1_left.png,cataract\n")
    small.run("grades import eyes graded.csv --grader B --blind", tmp_path)
    small.run("grades export eyes --out grades.csv", tmp_path)
    assert read_csv(tmp_path / "grades.csv").labels.tolist() == ["cataract"]
    assert json.loads(small.run("monitor eyes --json", tmp_path).out)["weeks"]
    assert small.run("accounts add camera --predict-only", tmp_path).out.strip()


def test_it_calibrates_and_evaluates(small, trained, tmp_path):
    small.run(f"export sample --out {tmp_path}/partner", trained)
    generate(tmp_path / "first", 45, seed=7)
    generate(tmp_path / "later", 20, seed=8)
    small.run("calibrate partner first --format table --out ready", tmp_path)
    small.run("evaluate ready later --format table --out judged", tmp_path)
    assert len(read_csv(tmp_path / "judged/predictions.csv")) >= 40
    assert (tmp_path / "judged/report.html").exists()


def test_it_follows_the_champion_on_an_mlflow_server(small, trained, tmp_path):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = ["mlflow", "server", "--port", port, "--workers", 1, "--backend-store-uri", "sqlite:///server.db"]
    with Service(command, tmp_path / "mlflow.log", {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}, cwd=tmp_path):
        assert "MLFLOW_TRACKING_URI" in small.run("init clinic", tmp_path).out
        wait_for(lambda: listening(port), what="MLflow")
        registry = Registry(url, tmp_path / "downloads")
        first = register(registry, shutil.copytree(Workspace(trained).model("sample-cnn"), tmp_path / "run"))
        with small.serving("sample --wait", tmp_path / "clinic", {"MLFLOW_TRACKING_URI": url}) as client:
            assert client.post("/predict", content=photo(0)).status_code == 503
            move_champion(registry, "sample", "promoted", int(first.version), None, "")
            wait_for(lambda: client.get("/health").is_success, what="the champion")
            assert client.post("/predict", content=photo(0)).json()["model"] == "sample/1"


def assert_says_what_is_missing(result):
    assert re.search(r"^Error: .* needs \w+, which ocuflow-serve leaves out; `pip uninstall .*\n\Z", result.text, re.M)
    assert "Traceback" not in result.text


def test_other_commands_say_what_is_missing_and_change_nothing(small, tmp_path):
    root = tmp_path / "workspace"
    ocuflow("init", root)
    generate(tmp_path / "export", 4, seed=7)
    commands = ["models", "flow", "up", "retrain", "data forget 1 --yes", "data add new ../export --format table"]
    for command in commands:
        assert_says_what_is_missing(small.run(command, root, code=1))
    assert not shell("git status --porcelain", root).out


def test_an_import_that_must_run_dvc_says_so(small, workspace, tmp_path):
    ocuflow("export", "sample", "--out", tmp_path / "partner", cwd=workspace)
    shutil.rmtree(Workspace(workspace).task("sample"))
    assert_says_what_is_missing(small.run(f"import {tmp_path}/partner --task sample", workspace, code=1))


def test_heatmaps_that_need_pytorch_are_refused(small, tmp_path):
    tiny_model(tmp_path / "model")
    save(tmp_path / "eye.png", photo_pixels(0))
    assert_says_what_is_missing(small.run("predict model eye.png --heatmaps maps --method score-cam", tmp_path, code=1))
    assert not (tmp_path / "results.csv").exists()

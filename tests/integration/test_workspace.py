"""A workspace's files: how they are written, what git takes of them, and what DVC notices."""

import re
import shlex
import shutil
import sqlite3
import sys
import tarfile
import zipfile
from contextlib import closing
from fnmatch import fnmatch

import numpy as np
import pytest
import torch
from cluster import COMMIT
from dvc.repo import Repo
from networkx import descendants
from safetensors.torch import save_file
from sqlalchemy import make_url
from support import QUICK, REPOSITORY, ocuflow, run_stages, sample_workspace, save, shell

from ocuflow.core.errors import OcuflowError
from ocuflow.core.storage import atomic, read_json
from ocuflow.pipeline.config import read_yaml
from ocuflow.pipeline.loading import open_registry
from ocuflow.pipeline.orchestration.clone import open_clone
from ocuflow.pipeline.orchestration.local import prefect_settings
from ocuflow.pipeline.orchestration.stages import stale_stages
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.fingerprints import write_package_digest
from ocuflow.pipeline.workspace.inputs import dvc_files
from ocuflow.pipeline.workspace.modules import find_modules
from ocuflow.pipeline.workspace.params import editing

AWKWARD = """l'œil "a%20b" #1?x=y"""
FOLDERS = "", "docs/", "src/", "src/ocuflow-notes/", "studies/", "priors/", "flows/", "tests/", "data/", "export/a/"
NAMES = "IM000001", "x.dicom", "x.jfif", "x.jpg", "x.png", "labels.CSV", "a-b.csv", "x.tsv", "x.txt", "x.json"
PRIVATE = [
    *(folder + name for folder in (*FOLDERS, "results/", "results/runs/x/") for name in (*NAMES, "x.htm", "x.html")),
    *("notes.md", "studies/a-b.md", "x.yaml", "results/runs/x/roc2.csv", "data/clinic/x.py", "export/.gitignore"),
]
NEEDED = [
    *("dvc.lock", "data/clinic.dvc", "weights/start.pt.dvc", "mine.py", "nets/blocks.py", "studies/mine.yaml"),
    *("priors/mask.png", "results/datasets/a.json", "results/verdicts/a.json"),
    *("results/runs/x/metrics.json", "results/runs/x/curves.csv", "results/runs/x/roc.csv"),
]
OLD_RULES = """\
/data/?*
!/data/*.dvc
/work/
*.csv
*.html
*.[jJ][pP][gG]
*.[pP][nN][gG]
!/results/runs/*/*.csv
!/studies/*
!/priors/*
!/src/**
!/docs/*
/src/ocuflow
"""


def write(root, names, text=""):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def staged(root):
    return set(shell("git add --all && git diff --cached --name-only", root).out.splitlines())


@pytest.fixture
def checkout(tmp_path):
    """A repository with the files that ocuflow's own tracks, and their names."""
    root, tracked = tmp_path / "checkout", shell("git ls-files", REPOSITORY).out.splitlines()
    for name in tracked:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(REPOSITORY / name, root / name)
    shell("git init", root)
    return root, tracked


def test_two_writers_of_one_path_do_not_collide(tmp_path):
    path = tmp_path / ("n" * 250)
    with atomic(path) as first:
        first.write_text("first")
        with atomic(path) as second:
            second.write_text("second")
        assert path.read_text() == "second"
    assert path.read_text() == "first"
    assert fnmatch(first.name, ".*.partial")
    assert list(tmp_path.iterdir()) == [path]


def test_git_takes_what_a_workspace_needs_and_nothing_else(tmp_path):
    ocuflow("init", tmp_path)
    write(tmp_path, [*PRIVATE, *NEEDED, "docs/notes.md"])
    assert staged(tmp_path) == set(NEEDED)


def test_git_takes_the_masks_in_use_and_the_tables_of_studies(tmp_path):
    root = sample_workspace(tmp_path, options={"prior": "priors/disc [1].png"})
    write(root, ["studies/mine.yaml"], "rows: {Macula: {options: {prior: priors/macula.png}}}")
    own = ["priors/disc [1].png", "priors/macula.png", *(f"studies/mine-sample.{end}" for end in ("csv", "md", "tex"))]
    write(root, [*own, "priors/macula.p", "priors/eye.png", "studies/my-patients.csv"])
    run_stages(root, "watch")
    assert staged(root) == {*own, "params.yaml", "studies/mine.yaml"}


def test_the_checkout_is_as_safe_and_takes_new_source_files(checkout):
    root, tracked = checkout
    new = ["src/ocuflow/new/a.py", "src/ocuflow/report/templates/a.html", "tests/unit/test_a.py", "docs/a.md"]
    write(root, [*PRIVATE, *new, "src/ocuflow/eye.jpg", "src/ocuflow/page.html"])
    before = (root / ".gitignore").read_text()
    assert staged(root) == {*tracked, *new}
    ocuflow("init", root, "--upgrade")
    assert (root / ".gitignore").read_text() == before


def test_a_release_holds_the_whole_package_and_no_patient(checkout):
    root, tracked = checkout
    write(root, [*PRIVATE, "src/ocuflow/eye.jpg", "src/ocuflow/page.html"])
    shutil.rmtree(root / "flows")
    shutil.copytree(REPOSITORY / "flows", root / "flows")
    shell(f"{sys.executable} -m build --no-isolation", root)  # the wheel is built from the source archive
    with tarfile.open(next(root.glob("dist/*.tar.gz"))) as archive:
        assert {name.partition("/")[2] for name in archive.getnames()} - set(tracked) == {"PKG-INFO"}
    names = zipfile.ZipFile(next(root.glob("dist/*.whl"))).namelist()
    package = {f"src/{name}" for name in names if name.startswith("ocuflow/") and "/template/" not in name}
    assert package == {name for name in tracked if name.startswith("src/")}


def test_an_upgrade_closes_old_holes_keeps_own_rules_and_names_what_is_tracked(tmp_path):
    ocuflow("init", tmp_path)
    (tmp_path / ".gitignore").write_text(f"scratch.py\n{OLD_RULES}!/NOTES.rst\n")
    write(tmp_path, ["IM000002"])
    shell(COMMIT, tmp_path)
    write(tmp_path, [*PRIVATE, *NEEDED, "scratch.py", "NOTES.rst"])
    result = ocuflow("init", tmp_path, "--upgrade")
    assert re.findall(r"^  '(.+)'", result.err, re.MULTILINE) == ["IM000002"]
    assert "IM000002" not in result.out
    assert staged(tmp_path) == {*NEEDED, "NOTES.rst", ".gitignore"}
    once = (tmp_path / ".gitignore").read_text()
    ocuflow("init", tmp_path, "--upgrade")
    assert (tmp_path / ".gitignore").read_text() == once


def test_a_worker_commits_by_the_list_whatever_the_workspace_ignores(tmp_path, monkeypatch):
    ocuflow("init", root := tmp_path / "workspace")
    (root / ".gitignore").write_text(OLD_RULES)
    shell(COMMIT, root)
    monkeypatch.setenv("OCUFLOW_REPOSITORY", str(root))
    monkeypatch.setenv("OCUFLOW_WORKDIR", str(tmp_path / "worker"))
    with open_clone() as clone:
        clone.check_out_latest()
        write(clone.root, PRIVATE)
        assert clone.publish("Nothing") == shell("git rev-parse main", root).out.strip()
        write(clone.root, NEEDED)
        clone.publish("Results")
    assert set(shell("git diff --name-only main ocuflow/retrain", root).out.splitlines()) == set(NEEDED)


def test_a_model_follows_its_workspace_to_any_path(workspace, tmp_path):
    root = workspace.rename(tmp_path / AWKWARD)
    ocuflow("predict", "sample", "data/sample/images/S00000_left.jpg", cwd=root)
    registry = open_registry(Workspace(root))
    version = registry.version("sample", 1)
    assert registry.package(version).is_relative_to(root / "registry")
    assert list((registry.pictures(version) / "figures").iterdir())
    hint = run_stages(root, "report").partition("Registry:")[2]
    assert shlex.split(hint)[-1] == registry.uri
    assert list(tmp_path.iterdir()) == [root]


def test_a_registry_starts_at_any_path(tmp_path, monkeypatch):
    ocuflow("init", root := tmp_path / AWKWARD)
    monkeypatch.chdir(root)
    registry = open_registry(Workspace(root))
    run = registry.client.create_run(registry.experiment("a task"))
    registry.client.log_text(run.info.run_id, "text", "note.txt")
    assert len(list(root.glob("registry/artifacts/**/note.txt"))) == 1
    assert (root / "registry/mlflow.db").stat().st_size
    assert list(tmp_path.iterdir()) == [root]


def test_prefects_database_is_in_the_workspace(tmp_path):
    root = tmp_path / AWKWARD
    code = "import prefect.settings as s; print(s.PREFECT_API_DATABASE_CONNECTION_URL.value())"
    url = shell(f'python -c "{code}"', tmp_path, prefect_settings(Workspace(root))).out.rstrip("\n")
    assert make_url(url).database == str(root / "registry/prefect/prefect.db")
    assert (root / "registry/prefect").is_dir()


@pytest.mark.parametrize(("name", "misplaced"), [("a%20b", "a b/registry/mlflow.db"), ("what?", "what")])
def test_a_database_that_was_misplaced_is_recovered_or_missed_aloud(workspace, tmp_path, name, misplaced):
    root = workspace.rename(tmp_path / name)
    open_registry(Workspace(root))
    kept = (root / "registry/mlflow.db").rename(tmp_path / "kept")
    with pytest.raises(OcuflowError, match="its database is neither there nor at"):
        open_registry(Workspace(root))
    (tmp_path / misplaced).parent.mkdir(parents=True, exist_ok=True)
    kept.rename(tmp_path / misplaced)
    root = root.rename(tmp_path / "moved")
    assert open_registry(Workspace(root)).champion("sample") == 1
    with closing(sqlite3.connect(root / "registry/mlflow.db")) as database:
        [(location,)] = database.execute("SELECT storage_location FROM model_versions")
    assert location.startswith(root.as_uri())


def test_a_networks_imports_are_followed_through_the_workspace_only(tmp_path):
    sources = {
        "nets/__init__.py": "",
        "nets/big.py": "import torch, ocuflow.models\nfrom . import blocks\ndef f():\n    from helpers import g",
        "nets/blocks.py": "from .big import f\nimport importlib\nimportlib.import_module('loose.late')",
        "nets/other.py": "",
        "helpers.py": "from . import nowhere",
        "loose/late.py": "def (",
    }
    for name, text in sources.items():
        write(tmp_path, [name], text)
    found = [module.name for module in find_modules(tmp_path, "nets.big")]
    assert found == ["helpers", "loose.late", "nets", "nets.big", "nets.blocks"]
    assert [module.name for module in find_modules(tmp_path, "torch.nn")] == ["torch", "torch.nn"]


def test_a_blend_of_any_number_of_runs_depends_on_their_packages_alone(tmp_path):
    root = sample_workspace(tmp_path)
    with editing(root / "params.yaml") as params:
        params["runs"] = {name: {"task": "sample", **QUICK, "augment": {}} for name in "abcd"}
        params["blends"] = {"mean": {"task": "sample", "runs": ["a", "b", "c"]}}
    with Repo(str(root)) as repo:
        [blend] = [stage for stage in repo.index.stages if stage.name == "blend@mean"]
        assert {"evaluate@a", "evaluate@c"} <= {stage.name for stage in descendants(repo.index.graph, blend)}
        assert "work/members/mean.json" in [dependency.def_path for dependency in blend.deps]

    def members_after_packaging(runs, content):
        for run in runs:
            write(Workspace(root).model(run), ["package/model.json"], content)
            write_package_digest(Workspace(root), run)
        run_stages(root, "members")
        return (root / "work/members/mean.json").read_text()

    first = members_after_packaging("abcd", "first")
    assert members_after_packaging("d", "second") == first
    assert members_after_packaging("c", "second") != first


def test_every_stage_depends_on_the_fingerprint_that_watch_writes_for_it(tmp_path):
    root = sample_workspace(tmp_path)
    write(root, ["work/fingerprints/runs/removed.json"])
    run_stages(root, "watch")
    stages = read_yaml(root / "dvc.yaml")["stages"]
    del stages["watch"]
    for name, stage in stages.items():
        assert f"work/fingerprints/{name}.json" in stage.get("do", stage)["deps"]
    assert {path.stem for path in root.glob("work/fingerprints/**/*.json")} == {*stages, "sample", "sample-cnn"}


NETWORK = """\
from torch import nn
from {helper} import WIDTH

def tiny(num_classes, image_size, prior=None):
    layers = nn.Conv2d(3, WIDTH, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(WIDTH, num_classes)
    return nn.Sequential(*layers)
"""


def test_a_run_trains_again_when_its_own_files_change_and_only_then(tmp_path, monkeypatch):
    root = sample_workspace(tmp_path / AWKWARD, patients=60)

    def write_weights(value):
        shapes = {"0.weight": (4, 3, 3, 3), "0.bias": (4,), "3.weight": (2, 4), "3.bias": (2,)}
        (root / "weights/start").mkdir(parents=True, exist_ok=True)
        tensors = {key: torch.full(shape, value) for key, shape in shapes.items()}
        save_file(tensors, root / "weights/start/model.safetensors")

    def write_mask(rows):
        save(root / "priors/macula.png", np.uint8(255) * (np.mgrid[:8, :8][0] < rows).astype(np.uint8))

    def trained(command="dvc repro train"):
        return re.findall(r"Running stage 'train@(.+)'", shell(command, root).out)

    def stale_runs(folder=root):
        ocuflow("step", "watch", cwd=folder)
        return {stage for stage in stale_stages(folder, "train", "watch") if stage.startswith("train@")}

    write(root, ["mine.py"], NETWORK.format(helper="helper"))
    write(root, ["helper.py"], "WIDTH = 4")
    write_weights(0.1)
    write_mask(2)
    with editing(root / "params.yaml") as params:
        quick = {"task": "sample", **QUICK, "epochs": 1}
        own = {"model": "mine:tiny", "weights": "weights/start", "options": {"prior": "priors/macula.png"}}
        params["runs"] = {"plain": quick, "own": quick | own}
    shell("dvc add weights/start", root)
    assert sorted(trained()) == ["own", "plain"]
    assert stale_stages(root, "train") == set()

    for change, before, after in (write_weights, 0.1, 0.2), (write_mask, 2, 3):
        change(after)
        assert stale_runs() == {"train@own"}
        change(before)
    assert stale_runs() == set()

    first = read_json(root / "work/weights/own/training.json")
    write(root, ["helper.py"], "WIDTH = 2 + 2")
    result = shell("dvc repro train", root)
    assert re.findall(r"Running stage 'train@(.+)'", result.out) == ["own"]
    assert "Resuming" not in result.out
    write(root, ["helper.py"], "WIDTH = 4")
    assert trained() == []  # the run cache has it
    assert read_json(root / "work/weights/own/training.json") == first

    shell(COMMIT, root)
    monkeypatch.setenv("OCUFLOW_REPOSITORY", str(root))
    monkeypatch.setenv("OCUFLOW_WORKDIR", str(root / "work/cache/worker"))
    with open_clone() as clone:
        clone.check_out_latest()
        clone.pull("label@sample", *dvc_files(clone.root, clone.workspace.config.runs["own"]), "train")
        assert stale_runs(clone.root) == set()

    (root / "helper.py").rename(root / "sizes.py")
    write(root, ["mine.py"], NETWORK.format(helper="sizes"))
    write(root, ["IM000001", "results/x.json"])
    shell("git add --all && git config user.name t && git config user.email t@example.org", root)
    assert trained("dvc exp run train") == ["own"]
    committed = shell("git log --all --name-only --format=", root).out
    assert "sizes.py" in committed
    assert not re.search("IM000001|x.json|^work/|^src/", committed, re.MULTILINE)
    assert list(tmp_path.iterdir()) == [root]

import subprocess
import sys
import tomllib
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from ruamel.yaml import YAML
from support import REPOSITORY, ocuflow, sample_workspace

from ocuflow.core.errors import OcuflowError
from ocuflow.core.schema import parse
from ocuflow.pipeline.config import Config
from ocuflow.pipeline.workspace import Workspace


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("runs.sample-cnn.epoch", 3, "runs.sample-cnn: unknown key 'epoch'; did you mean 'epochs'?"),
        ("taks", {}, "unknown key 'taks'; did you mean 'tasks'?"),
        ("runs.sample-cnn.lr", -1, "runs.sample-cnn.lr: Input should be greater than 0, found -1"),
        ("runs.sample-cnn.task", "smaple", "runs.sample-cnn.task: unknown name 'smaple'; did you mean 'sample'?"),
        ("runs.sample-cnn.image_size", 512, "at most its dataset's preprocess.size, 48"),
        ("runs.champion", {"task": "sample", "model": "pcrnet18", "recipe": "scratch"}, "sample@champion is taken"),
        ("runs.x; rm -r", {"task": "sample", "model": "pcrnet18", "recipe": "scratch"}, "should match pattern"),
        ("tasks.sample.gates", {"floors": [{"metric": "acu", "min": 1}]}, "did you mean 'auc'?"),
        ("tasks.sample.gates", {"floors": [{"metric": "auc"}]}, "expected either min or max"),
        ("tasks.sample.gates", {"metric": "brier"}, "gates.metric: unknown name 'brier'"),
        ("tasks.sample.findings", ["a", "b"], "a binary task has one finding"),
        ("blends.mean", {"task": "sample", "runs": ["sample-cnn"]}, "expected two or more different runs"),
        ("blends.mean", {"task": "sample", "runs": ["sample-cnn", "sample-cnn"]}, "two or more different runs"),
        ("runs.v2", {"task": "sample", "model": "pcrnet18", "recipe": "scratch"}, "sample@v2 is taken"),
        ("datasets.sample.split", {"val": 0.5, "test": 0.5}, "less than 1"),
        ("runs.sample-cnn.teacher", "sample-cnn", "teacher: expected a run of its task that has no teacher itself"),
        ("tasks.sample.auxiliary", ["exudates"], "auxiliary: expected each once, and none of the findings"),
        ("sources.more", {"task": "sample", "dataset": "sample"}, "sources.more: sample draws on sample already"),
        ("sources.more", {"task": "sample", "dataset": "smaple"}, "sources.more.dataset: unknown name 'smaple'"),
    ],
)
def test_a_mistake_in_params_is_one_line(tmp_path, key, value, message):
    path = sample_workspace(tmp_path) / "params.yaml"
    section = params = YAML().load(path)
    *parents, last = key.split(".")
    for parent in parents:
        section = section[parent]
    section[last] = value
    YAML().dump(params, path)
    [line] = ocuflow("compare", "sample", cwd=tmp_path, code=1).text.splitlines()
    assert line.startswith("Error: params.yaml: ")
    assert message in line


@pytest.mark.parametrize(
    ("modality", "outside", "message"),
    [
        ("oct", {}, "expected fundus images as in main, found oct"),
        ("fundus", {"more": []}, "in the task's gates.outside"),
    ],
)
def test_a_source_is_of_the_tasks_modality_and_not_its_external_test(modality, outside, message):
    dataset = {"format": "table", "path": "eyes", "modality": "fundus"}
    params = {
        "datasets": {"main": dataset, "more": dataset | {"modality": modality}},
        "tasks": {"eyes": {"dataset": "main", "kind": "binary", "findings": ["amd"], "gates": {"outside": outside}}},
        "sources": {"eyes-more": {"task": "eyes", "dataset": "more"}},
    }
    with pytest.raises(OcuflowError, match=message):
        parse(Config, params)


def test_a_run_overrides_its_recipe(tmp_path):
    recipe = Workspace(sample_workspace(tmp_path, balance=False)).config.recipe_of("sample-cnn")
    assert (recipe.optimizer, recipe.balance, recipe.lr) == ("adam", False, 0.002)


def test_init_overwrites_nothing(tmp_path):
    params = (sample_workspace(tmp_path / "ours") / "params.yaml").read_text()
    (tmp_path / "ours/prefect.yaml").unlink()
    ocuflow("init", tmp_path / "ours")
    assert (tmp_path / "ours/params.yaml").read_text() == params
    assert (tmp_path / "ours/prefect.yaml").is_file()
    (tmp_path / "dvc.yaml").write_text("theirs")
    assert "has its own dvc.yaml" in ocuflow("init", tmp_path, code=1).err
    assert "not in a workspace" in ocuflow("report", cwd=tmp_path, code=1).err


def test_outside_a_workspace_a_mistyped_model_is_said_to_be_no_folder(tmp_path):
    refused = ocuflow("export", "partner", "--out", "copy", cwd=tmp_path, code=1)
    assert "'partner' is not a model's folder" in refused.err


def test_the_command_line_imports_nothing_heavy():
    heavy = "{'torch', 'mlflow', 'pandas', 'prefect', 'dvc', 'cv2'}"
    code = f"import sys, ocuflow.cli; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_the_version_and_whole_summaries_in_the_help():
    assert ocuflow("--version").out == f"ocuflow {metadata.version('ocuflow')}\n"
    assert "..." not in ocuflow("--help").out.partition("Commands:")[2]


def test_pip_meets_aiobotocore_before_boto3():
    """The other way round, `pip install` of the wheel does not finish."""
    required = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["dependencies"]
    names = [Requirement(line).name for line in required]
    assert names.index("aiobotocore") < names.index("boto3")

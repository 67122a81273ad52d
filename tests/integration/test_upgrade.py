"""What `ocuflow init . --upgrade` does to a workspace's files."""

import shutil

import pandas as pd
import pytest
from stored_workspaces import workspace_of_0_2_1
from support import ocuflow, shell

from ocuflow.core.storage import TEMPLATE
from ocuflow.data.settings import SplitRule
from ocuflow.pipeline.config import read_yaml
from ocuflow.pipeline.datasets.records import read_dataset, read_identities
from ocuflow.pipeline.loading import open_registry
from ocuflow.pipeline.workspace import Workspace
from ocuflow.registry.history import move_champion

UPGRADE = "`ocuflow init . --upgrade`"
OWN_STAGE = "  notify:\n    cmd: python notify.py\n    deps: [results]\n"
OWN_DEPLOYMENTS = """
  - name: weekly
    entrypoint: flows/retrain.py:retrain
    work_pool: {name: cpu}
  - name: mine
    entrypoint: flows/mine.py:mine
    work_pool: {name: cpu}
"""


@pytest.fixture
def root(tmp_path):
    return workspace_of_0_2_1(tmp_path)


def upgrade(root):
    return ocuflow("init", ".", "--upgrade", cwd=root)


def append(path, text):
    path.write_text(path.read_text() + text)


def test_the_link_and_the_flows_go_and_no_setting_names_our_code(root):
    upgrade(root)
    assert not (root / "src").exists()
    assert not (root / "flows").exists()
    assert not (root / "work/before-upgrade").exists()  # git has them all
    assert (root / "dvc.yaml").read_text() == (TEMPLATE / "dvc.yaml").read_text()
    assert shell(r"git grep -E 'src/|flows/|ocuflow\.' -- '*.yaml' .gitignore", root, code=1).out == ""
    assert (TEMPLATE / "flows" / "retrain.py").exists()


def test_schedules_pools_and_parameters_stay(root):
    before = read_yaml(root / "prefect.yaml")["deployments"]
    upgrade(root)
    for deployment in before:
        del deployment["entrypoint"]
    monitor = [one for one in read_yaml(TEMPLATE / "prefect.yaml")["deployments"] if one["name"] == "monitor"]
    assert read_yaml(root / "prefect.yaml") == {"name": "ocuflow", "deployments": before + monitor}
    assert before[0]["schedules"][0]["cron"] == "30 3 * * 0"
    assert "waits its turn" in (root / "prefect.yaml").read_text()


def test_a_users_edits_are_kept_or_copied(root):
    append(root / "flows/retrain.py", "# Not committed.\n")
    append(root / "dvc.yaml", OWN_STAGE)
    append(root / "prefect.yaml", OWN_DEPLOYMENTS)
    (root / "flows/mine.py").write_text("def mine(): ...\n")
    edited = {(root / name).read_text() for name in ("flows/retrain.py", "dvc.yaml")}
    said = upgrade(root).out

    copies = [path for path in (root / "work/before-upgrade").rglob("*") if path.is_file()]
    assert {path.read_text() for path in copies} == edited
    assert all(str(path.relative_to(root)) in said for path in copies)
    assert [path.name for path in (root / "flows").iterdir()] == ["mine.py"]
    expected = read_yaml(TEMPLATE / "dvc.yaml")
    expected["stages"] |= read_yaml(OWN_STAGE)
    assert read_yaml(root / "dvc.yaml") == expected
    *_, weekly, mine = [one for one in read_yaml(root / "prefect.yaml")["deployments"] if one["name"] != "monitor"]
    assert weekly == {"name": "weekly", "flow_name": "retrain", "work_pool": {"name": "cpu"}}
    assert mine["entrypoint"] == "flows/mine.py:mine"
    assert "'mine' now needs a `pull` step" in said

    once = shell("git diff", root).out
    assert upgrade(root).out.startswith("Workspace ready")
    assert shell("git diff", root).out == once


def test_splits_are_recorded_even_if_dvc_has_no_copy_of_the_manifest(root):
    path = root / "work/datasets/anonymous/manifest.parquet"
    manifest = pd.read_parquet(path)
    manifest["split"] = manifest.split.replace({"val": "test", "test": "val"})  # which no rule would give again
    path.unlink()
    manifest.to_parquet(path)
    upgrade(root)
    shutil.rmtree(root / "work/datasets")  # as DVC does before it runs `validate`
    shutil.rmtree(root / ".dvc/cache")
    now = read_dataset(Workspace(root), "anonymous").manifest
    assert dict(zip(now.image, now.split, strict=True)) == dict(zip(manifest.image, manifest.split, strict=True))


def test_splits_are_recorded_from_dvcs_copy_if_a_failed_repro_deleted_the_manifest(root):
    manifest = pd.read_parquet(root / "work/datasets/anonymous/manifest.parquet")
    shutil.rmtree(root / "work/datasets")
    upgrade(root)
    shutil.rmtree(root / ".dvc/cache")
    recorded = read_identities(Workspace(root), "anonymous", SplitRule()).own_rows
    assert recorded.split.value_counts().to_dict() == manifest.split.value_counts().to_dict()


def test_a_champion_can_be_rolled_back_before_the_upgrade(root):
    registry = open_registry(Workspace(root))
    move_champion(registry, "sample", "forced", 2, 1, "A second trial")
    ocuflow("rollback", "sample", cwd=root)
    assert registry.champion("sample") == 1


@pytest.mark.parametrize(
    "command",
    [
        "step validate anonymous",
        "data add more data/anonymous --format folder",
        "compare sample",
        "promote sample 2",
        "report --no-open",
        "flow",
        "init .",
    ],
)
def test_a_command_that_needs_the_upgrade_says_so_and_changes_nothing(root, command):
    assert UPGRADE in ocuflow(*command.split(), cwd=root, code=1).out
    assert shell("git status --porcelain", root).out == ""


def test_a_workspace_of_a_later_release_is_left_alone(tmp_path):
    ocuflow("init", tmp_path)
    later = (tmp_path / "dvc.yaml").read_text().replace("workspace_format: ", "workspace_format: 9")
    (tmp_path / "dvc.yaml").write_text(later)
    assert "later release" in ocuflow("step", "watch", cwd=tmp_path, code=1).out
    assert "later release" in ocuflow("init", tmp_path, "--upgrade", code=1).out
    assert (tmp_path / "dvc.yaml").read_text() == later
